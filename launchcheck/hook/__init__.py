"""Lets bash run a script, and steps in at each launch. docs/scripts.md says how."""
