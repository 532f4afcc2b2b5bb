"""What users can ask for, and what is free, from slurmctld alone."""
