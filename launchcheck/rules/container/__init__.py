"""Rules for a job that runs in a container."""
