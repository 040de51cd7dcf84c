"""Rules for the command line."""
