"""Which jobs and processes are on each device."""
