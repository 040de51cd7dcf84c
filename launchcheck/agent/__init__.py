"""The agent: reads a host, and starts and reaps ranks. Runs on Python 3.7."""
