"""Rules for the output of a job that has failed."""
