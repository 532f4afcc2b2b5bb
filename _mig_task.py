"""The start of mig-task-prolog."""

from slurm_mig_prolog.hooks.task_prolog import main

__all__ = ["main"]
