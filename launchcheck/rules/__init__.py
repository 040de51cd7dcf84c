"""Analysis → diagnoses, a folder a subject, with no I/O. registry.py lists the rules, and judge.py runs them."""
