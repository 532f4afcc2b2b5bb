"""The start of mig-resolve: find the libraries that were installed with it, and prefer them.

Python does not look where "pip install --prefix" or our .deb and RPM put them, and in a job it looks
in the user's PYTHONPATH and home first. So this file is installed beside the command, where Python
does look, and again as a module, for users who set PYTHONSAFEPATH.
"""

import atexit
import gc
import importlib
import os
import sys

# Relative to the directory above bin.
_PYTHON = "python{}.{}".format(*sys.version_info)
_DIRECTORIES = (
    "lib/slurm-mig-prolog",
    f"lib/{_PYTHON}/site-packages",
    f"lib64/{_PYTHON}/site-packages",
    f"lib/{_PYTHON}/dist-packages",
)
# Private: this is how the programs in bin/ start Python.
_HOOKS = {
    "--hook=task-prolog": "hooks.task_prolog",
    "--hook=prolog": "hooks.prolog",
    "--hook=health-check": "admin.health_check",
}


def main() -> int:
    prefix = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    directories = [os.path.join(prefix, directory) for directory in _DIRECTORIES]
    if any(os.path.isdir(f"{directory}/slurm_mig_prolog") for directory in directories):
        # The standard library stays ahead: a shared directory may hold an ancient argparse or typing.
        sys.path[:0] = [os.path.dirname(os.__file__), *filter(os.path.isdir, directories)]

    # A hook's Python side loads none of the command line's modules.
    module = _HOOKS.get(" ".join(sys.argv[1:]), "cli.main")
    if module.startswith("hooks."):
        # It lives for a moment, and makes little garbage. Looking for that costs a tenth of its time.
        gc.disable()
        atexit.register(gc.freeze)
    status: int = importlib.import_module(f"slurm_mig_prolog.{module}").main()
    return status


if __name__ == "__main__":
    sys.exit(main())
