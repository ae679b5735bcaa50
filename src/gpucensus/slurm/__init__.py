"""Pure: writing and checking Slurm's configuration."""
