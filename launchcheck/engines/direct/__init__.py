"""Agents behind pipes: a subprocess, ssh or srun."""
