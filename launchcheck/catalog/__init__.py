"""Knowledge that grows, as tables."""
