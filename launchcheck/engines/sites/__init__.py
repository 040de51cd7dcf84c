"""Where an agent runs: here, over ssh or under srun. Each site is reached by way of another, so they chain."""
