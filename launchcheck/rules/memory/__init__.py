"""Rules for memory and for limits."""
