"""Writing files safely: in one step, and as root only in directories that no user can change."""

from __future__ import annotations

import contextlib
import os
import stat

from ..errors import Problem

# All that we keep between two runs is here, so a reboot removes it.
RUN_DIR = "/run/slurm-mig-prolog"


def write_atomically(
    path: str, text: str, mode: int = 0o644, durable: bool = True, mtime_ns: int | None = None
) -> None:
    """Readers see the old file or the new one. A kill can leave only ".NAME.PID.tmp". Raises OSError."""
    directory, name = os.path.split(path)
    temporary = os.path.join(directory, f".{name}.{os.getpid()}.tmp")
    remove(temporary)
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(text.encode("utf-8", "surrogateescape"))
            file.flush()
            os.fchmod(file.fileno(), mode)
            if mtime_ns is not None:
                os.utime(file.fileno(), ns=(mtime_ns, mtime_ns))
            if durable:
                os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        remove(temporary)


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def with_parents(path: str) -> list[str]:
    """A path and the directories above it, up to "/". Tasks load this module, and pathlib is slow to load."""
    paths = [path if os.path.isabs(path) else os.path.join(os.getcwd(), path)]
    while (parent := os.path.dirname(paths[-1])) != paths[-1]:
        paths.append(parent)
    return paths


def ensure_root_owned_dir(directory: str) -> None:
    """Make a directory if it is missing. Raises a Problem if a user could replace it or write in it."""
    for path in reversed(with_parents(directory)):
        try:
            os.mkdir(path, 0o755)
            os.chmod(path, 0o755)  # Whatever the umask: tasks must be able to read it.
        except FileExistsError:
            pass
        _require_root_owned(path, directory, may_be_sticky=True)
    real = os.path.realpath(directory)
    for path in with_parents(real):
        _require_root_owned(path, directory, may_be_sticky=path != real)
    if not os.path.isdir(real):
        raise Problem(f"{directory} is not a directory", "remove it")


def _require_root_owned(path: str, directory: str, may_be_sticky: bool) -> None:
    status = os.lstat(path)
    mode_is_harmless = stat.S_ISLNK(status.st_mode) or (may_be_sticky and status.st_mode & stat.S_ISVTX)
    if status.st_uid != 0 or (status.st_mode & 0o022 and not mode_is_harmless):
        raise Problem(
            f"a user other than root can change {directory}",
            f"give {path} to root, and let no one else write to it",
        )
