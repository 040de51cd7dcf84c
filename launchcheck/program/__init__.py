"""Reads the job's source. Nothing of it is executed."""
