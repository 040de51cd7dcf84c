"""Reads this host: its GPUs, memory, network and files."""
