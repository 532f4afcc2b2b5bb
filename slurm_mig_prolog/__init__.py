"""Bind Slurm tasks to their NVIDIA MIG slices.

Every module here is private and may change in any release. The public interface is
the three commands, their exit statuses, their JSON and the settings file.
"""

__version__ = "0.3.0"
