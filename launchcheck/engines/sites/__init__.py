"""Where an agent runs: here, over ssh, under srun or in a container. Each site is reached by way of another, so they chain."""
