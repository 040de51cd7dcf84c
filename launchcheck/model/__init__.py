"""Plain data and its JSON. Runs on Python 3.7."""
