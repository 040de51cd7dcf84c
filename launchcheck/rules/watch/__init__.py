"""A job that is running, or that has just failed."""
