"""Reads a shell script as far as that can be done without running it."""
