"""Rules for where the job writes, and for what it expects to find in a cache."""
