"""Slurm's allocations, partitions and batch scripts."""
