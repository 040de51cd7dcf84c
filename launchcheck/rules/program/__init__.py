"""Rules for the job's program: its source, arguments, imports and data."""
