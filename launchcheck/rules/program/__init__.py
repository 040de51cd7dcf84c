"""Rules for the job's program: its source, imports and data, and its first steps."""
