"""The pipeline: gather evidence, then judge it."""
