"""Slurm's files, its daemons' messages, and the state that a health check keeps between runs."""
