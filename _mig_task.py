"""The start of mig-task-prolog: load, in one pass, all the code that runs before a task whose job has a map.

Python's import machinery would cost such a task more than all our own work, so we read the bytecode that
the installer compiled. This only saves time: what it cannot load is left to the usual import.
"""

import _imp
import gc
import marshal
import posix
import sys

# Each needs only those above it, so this is also the order to read them in.
MODULES = (
    "slurm_mig_prolog",
    "slurm_mig_prolog.errors",
    "slurm_mig_prolog.system",
    "slurm_mig_prolog.system.machine",
    "slurm_mig_prolog.system.syslog",
    "slurm_mig_prolog.slurm",
    "slurm_mig_prolog.slurm.syntax",
    "slurm_mig_prolog.slurm.task",
    "slurm_mig_prolog.settings",
    "slurm_mig_prolog.nodemap",
    "slurm_mig_prolog.nodemap.model",
    "slurm_mig_prolog.nodemap.store",
    "slurm_mig_prolog.binding",
    "slurm_mig_prolog.binding.rules",
    "slurm_mig_prolog.binding.decision",
    "slurm_mig_prolog.hooks",
    "slurm_mig_prolog.hooks.task_prolog",
)
# Their __init__.py holds nothing that the hook needs.
_PACKAGES = {name.rpartition(".")[0] for name in MODULES}


def main() -> int:
    gc.disable()  # We end within moments.
    # "from __future__ import annotations" did its work when it was compiled, and now only binds that name.
    sys.modules["__future__"] = future = type(sys)("__future__")
    vars(future)["annotations"] = None
    for name in MODULES:
        if not _load(name):
            break
    del sys.modules["__future__"]

    from slurm_mig_prolog.hooks.task_prolog import main

    return main()


def _load(name: str) -> bool:
    path = f"{__file__.rpartition('/')[0]}/{name.replace('.', '/')}"
    try:
        code = None if name in _PACKAGES else marshal.loads(_bytecode(path))
    except (OSError, EOFError, ValueError):
        return False
    module = sys.modules[name] = type(sys)(name)
    module.__spec__ = type(__spec__)(name, None, is_package=not code)
    if code:
        exec(code, vars(module))
    else:
        module.__path__ = [path]
    return True


def _bytecode(path: str) -> bytes:
    """As Python does, we take it only if it matches the source, by time and size or by hash (PEP 552)."""
    folder, _, stem = path.rpartition("/")
    data = _read(f"{folder}/__pycache__/{stem}.{sys.implementation.cache_tag}.pyc")
    if data[4:8] == bytes(4):
        source = posix.stat(f"{path}.py")
        stamp = (source.st_size << 32 | source.st_mtime_ns // 10**9 % 2**32).to_bytes(8, "little")
    else:
        stamp = _imp.source_hash(int.from_bytes(data[:4], "little"), _read(f"{path}.py"))
    if data[8:16] != stamp:
        raise ValueError("stale")
    return data[16:]


def _read(path: str) -> bytes:
    fd = posix.open(path, posix.O_RDONLY)
    data = posix.read(fd, 1 << 16)
    posix.close(fd)
    return data
