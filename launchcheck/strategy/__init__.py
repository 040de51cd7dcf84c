"""Which trial comes next. Pure functions of the evidence."""
