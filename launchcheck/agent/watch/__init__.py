"""What stays beside a job that runs, and what looks at one from outside."""
