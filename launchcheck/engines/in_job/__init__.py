"""The copies of launchcheck that a launcher has started, one in each task, as each other's agents."""
