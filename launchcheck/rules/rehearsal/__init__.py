"""Rules for what the real program did in its first steps, under --rehearse."""
