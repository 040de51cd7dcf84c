"""Rules for ranks that crashed or hung, and for what caused that."""
