"""Starts processes so that nothing of them is left."""
