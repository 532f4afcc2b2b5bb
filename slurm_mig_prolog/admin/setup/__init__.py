"""Day one: from bare GPUs to a node that is ready for Slurm. docs/first-node.md walks through it."""
