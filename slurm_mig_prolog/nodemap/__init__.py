"""The node map: from Slurm's GRES index to a device."""
