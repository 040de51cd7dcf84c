"""Puts an agent on the host and carries its messages."""
