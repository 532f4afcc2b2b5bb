"""The Python side of the programs in bin/, which start it as "mig-resolve --hook=NAME"."""

import os
import sys

# The others, such as LD_LIBRARY_PATH, never reach us or a program that we start.
_WANTED = (b"SLURM", b"CUDA_", b"MIG_RESOLVE_", b"PATH=")


def take_variables() -> None:
    """A hook starts Python in an empty environment, and writes the output of "env -0" to its input."""
    for variable in sys.stdin.buffer.read().split(b"\0"):
        if variable.startswith(_WANTED):
            name, _, value = variable.partition(b"=")
            os.environb[name] = value
