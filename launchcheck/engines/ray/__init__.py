"""Agents as Ray actors.

Ray is never imported in launchcheck's own process, which later becomes the job. A relay process is Ray's driver.
"""
