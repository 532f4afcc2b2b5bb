"""Taking a running Slurm node to another layout. docs/layouts.md has the steps."""
