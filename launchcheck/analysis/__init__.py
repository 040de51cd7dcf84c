"""What follows from the evidence: placement, interfaces, culprits. Pure functions, which judge nothing."""
