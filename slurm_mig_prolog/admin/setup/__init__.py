"""Taking a new node from bare GPUs to ready for Slurm. docs/first-node.md walks through it."""
