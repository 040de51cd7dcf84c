"""This host's part of a trial."""
