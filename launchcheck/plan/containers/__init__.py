"""The commands that run the job in a container. Each file reads one runtime's options."""
