"""Puts agents on the job's hosts, and carries messages to them. engine.py has the interface, and fallback.py the choice."""
