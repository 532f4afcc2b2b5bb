"""Everything that we read from the machine passes through Machine.ask, so a snapshot can replay it."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable
from typing import Optional, TypeVar

from ..errors import Problem

Fact = TypeVar("Fact")

MAX_FILE_BYTES = 64 << 20

# What probing a device file can show.
REACHED = "reached"
DENIED = "denied"  # by the device cgroup
MISSING = "missing"
UNREADABLE = "unreadable"  # by its own mode
NOT_A_DEVICE = "not a device"


class Machine:
    """The live machine."""

    def ask(self, kind: str, subject: str, reader: Callable[[], Fact], schema: object) -> Fact:
        """One fact. The reader returns plain JSON data, or raises OSError or Problem.

        The schema is the fact's type, such as list[int]. A replay checks the snapshot's data against it.
        """
        return reader()

    def ask_or(
        self, default: Fact, kind: str, subject: str, reader: Callable[[], Fact], schema: object
    ) -> Fact:
        """For a fact that we can do without: a daemon may be down, and an older snapshot may lack it."""
        try:
            return self.ask(kind, subject, reader, schema)
        except Problem:
            return default

    def getenv(self, name: str) -> str | None:
        return self.ask("variable", name, lambda: os.environ.get(name), Optional[str])

    def variables(self, prefix: str) -> list[str]:
        """The names of the variables that start with a prefix."""
        return self.ask(
            "variables", prefix, lambda: sorted(n for n in os.environ if n.startswith(prefix)), list[str]
        )

    def hostname(self) -> str:
        return self.ask("hostname", "", lambda: os.uname().nodename, str)

    def read(self, path: str, kind: str = "file") -> str:
        """A file's text. The kind tells a snapshot what to leave out of it."""
        return self.ask(kind, path, lambda: read_text(path), str)

    def read_trusted(self, path: str) -> str:
        """The text of a file that only root can have written."""
        return self.ask("file", path, lambda: read_text(path, root_owned=True), str)

    def listdir(self, path: str) -> list[str]:
        """A directory's entries; none if it cannot be listed."""
        try:
            # Stored snapshots have this fact under the name "folder".
            return self.ask("folder", path, lambda: sorted(os.listdir(path)), list[str])
        except OSError:
            return []

    def ctime_ns(self, path: str) -> int | None:
        """A file's change time, or None if there is no such file."""
        try:
            return self.ask("changed", path, lambda: os.stat(path).st_ctime_ns, int)
        except OSError:
            return None

    def exists(self, path: str) -> bool:
        return self.ctime_ns(path) is not None

    def device_number(self, path: str) -> int | None:
        """A device file's st_rdev, or None for any other file. Raises OSError where stat does."""
        return self.ask("device", path, lambda: _device_number(path), Optional[int])

    def probe(self, path: str) -> str:
        """Whether this process may read a device file. Never opens it: that can start a GPU."""
        try:
            return self.ask("probe", path, lambda: _probe(path), str)
        except (FileNotFoundError, NotADirectoryError):
            return MISSING
        except OSError:
            return UNREADABLE


def read_text(path: str, root_owned: bool = False) -> str:
    """Read a file without ever waiting on a pipe, and refuse one past the size limit."""
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | (os.O_NOFOLLOW if root_owned else 0))
    try:
        status = os.fstat(fd)
        if root_owned and (status.st_uid != 0 or status.st_mode & 0o022):
            raise OSError(errno.EPERM, "A user other than root can change it")
        data = bytearray()
        while chunk := os.read(fd, 1 << 16):
            data += chunk
            if len(data) > MAX_FILE_BYTES:
                raise OSError(errno.EFBIG, f"Larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        return data.decode("utf-8", "surrogateescape")
    finally:
        os.close(fd)


def read_input(path: str, limit: int = MAX_FILE_BYTES) -> bytes:
    """A file or pipe that the user names, or standard input for "-". One byte more than `limit` at most."""
    with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
        return file.read(limit + 1)


def text_or_empty(path: str) -> str:
    try:
        return read_text(path)
    except OSError:
        return ""


def _is_device(status: os.stat_result) -> bool:
    return stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode)


def _device_number(path: str) -> int | None:
    status = os.stat(path)
    return status.st_rdev if _is_device(status) else None


def _probe(path: str) -> str:
    # os.access hides errno, so stat, which no cgroup stops, tells a cgroup's denial from the file's own mode.
    status = os.stat(path)
    if not _is_device(status):
        return NOT_A_DEVICE
    if os.access(path, os.R_OK):
        return REACHED
    return DENIED if _mode_allows_reading(status) else UNREADABLE


def _mode_allows_reading(status: os.stat_result) -> bool:
    if os.getuid() == 0:
        return True
    if status.st_uid == os.getuid():
        return bool(status.st_mode & stat.S_IRUSR)
    in_group = status.st_gid == os.getgid() or status.st_gid in os.getgroups()
    return bool(status.st_mode & (stat.S_IRGRP if in_group else stat.S_IROTH))
