"""Rules for what lies between hosts."""
