"""Rules for the GPUs."""
