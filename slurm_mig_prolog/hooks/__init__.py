"""The Python side of the programs in bin/, which start it as "mig-resolve --hook=NAME"."""

import importlib
import os
import sys

# The job's other variables, such as LD_LIBRARY_PATH, never reach us or a program that we start.
_WANTED = (b"SLURM", b"CUDA_", b"MIG_RESOLVE_", b"PATH=")
_MODULES = {"prolog": ".prolog", "task-prolog": ".task_prolog"}


def main(name: str) -> int:
    """Standard input is the output of "env -0" in the hook's environment."""
    for variable in sys.stdin.buffer.read().split(b"\0"):
        if variable.startswith(_WANTED):
            key, _, value = variable.partition(b"=")
            os.environb[key] = value
    status: int = importlib.import_module(_MODULES[name], __name__).main()
    return status
