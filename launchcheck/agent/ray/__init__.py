"""Agents as Ray actors. This runs in whichever Python has the right Ray: launchcheck's, the job's, or a cluster's."""
