"""One file for each thing that a user can ask. What they share is in steps/."""
