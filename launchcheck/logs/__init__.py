"""Reads program output."""
