"""Reads the job's source by abstract interpretation. Nothing of it is executed.

`reader.read_program` is the entry point. It starts a `Walk`, which follows the program in the order that it would run.
The walk is built in layers, each a subclass of the one before: certainty, access, expressions, statements, functions,
imports and walk. It hands each call of external code to the `Observer`, which records the devices, paths, variables
and process groups that are used. `summary` turns those into the facts of a `Program`.
"""
