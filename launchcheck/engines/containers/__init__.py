"""The direct engine, with its agents in containers like the job's."""
