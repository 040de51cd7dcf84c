"""A snapshot or nvidia-smi's XML → NodeFacts."""
