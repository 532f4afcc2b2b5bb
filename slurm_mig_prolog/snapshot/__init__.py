"""A node as one JSON document: every fact that passed Machine.ask. docs/commands.md describes it."""

FORMAT = "slurm-mig-prolog snapshot"
VERSION = 1
