"""The seam between us and the machine.

Every fact passes through Machine.ask, so a subclass can record it or replay it.
This module runs before every task: it uses posix, because importing os costs a millisecond.
"""

from __future__ import annotations

import posix

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    Fact = TypeVar("Fact")

MAX_FILE_BYTES = 64 << 20

# What probing a device file can show.
REACHED = "reached"
DENIED = "denied"
MISSING = "missing"
UNREADABLE = "unreadable"
NOT_A_DEVICE = "not a device"

_EPERM, _EFBIG = 1, 27
_TYPE_BITS, _DEVICE_TYPES = 0o170000, (0o020000, 0o060000)


class Machine:
    """The live machine."""

    def ask(self, kind: str, subject: str, reader: Callable[[], Fact], shape: object) -> Fact:
        """One fact. The reader returns plain JSON data, or raises OSError or Problem.

        The shape lets a replay vet the data: a type, None, [item], {key: item}, or a tuple of choices.
        """
        return reader()

    def getenv(self, name: str) -> str | None:
        return self.ask("variable", name, lambda: _getenv(name), (str, None))

    def variables(self, prefix: str) -> list[str]:
        """The names of the variables that start with a prefix."""
        return self.ask(
            "variables",
            prefix,
            lambda: sorted(name for name in map(decode, posix.environ) if name.startswith(prefix)),
            [str],
        )

    def hostname(self) -> str:
        return self.ask("hostname", "", lambda: posix.uname().nodename, str)

    def read(self, path: str, kind: str = "file") -> str:
        """A file's text. The kind tells a snapshot what to leave out of it."""
        return self.ask(kind, path, lambda: read_text(path), str)

    def read_trusted(self, path: str) -> str:
        """The text of a file that only root can have written."""
        return self.ask("file", path, lambda: read_text(path, only_roots=True), str)

    def listdir(self, path: str) -> list[str]:
        """A folder's entries; none where it cannot be listed."""
        try:
            return self.ask("folder", path, lambda: sorted(posix.listdir(path)), [str])
        except OSError:
            return []

    def changed(self, path: str) -> int | None:
        """A file's change time in nanoseconds, or None where there is no such file."""
        try:
            return self.ask("changed", path, lambda: posix.stat(path).st_ctime_ns, int)
        except OSError:
            return None

    def exists(self, path: str) -> bool:
        return self.changed(path) is not None

    def device_number(self, path: str) -> int | None:
        """A device file's st_rdev, or None for any other file. Raises OSError where stat does."""
        return self.ask("device", path, lambda: _device_number(path), (int, None))

    def probe(self, path: str) -> str:
        """Whether this process may read a device file. Never opens it: that can start a GPU."""
        try:
            return self.ask("probe", path, lambda: _probe(path), str)
        except (FileNotFoundError, NotADirectoryError):
            return MISSING
        except OSError:
            return UNREADABLE

    def reads_all(self, paths: set[str], name: str) -> bool:
        """True where no probe of this named set would be denied. It is far quicker than they are."""
        try:
            return self.ask("readable", name, lambda: all(posix.access(p, posix.R_OK) for p in paths), bool)
        except OSError:
            return False


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def read_text(path: str, only_roots: bool = False) -> str:
    """Read a file without ever waiting on a pipe, and refuse one past the size limit."""
    fd = posix.open(path, posix.O_RDONLY | posix.O_NONBLOCK | (posix.O_NOFOLLOW if only_roots else 0))
    try:
        if only_roots:
            status = posix.fstat(fd)
            if status.st_uid != 0 or status.st_mode & 0o022:
                raise OSError(_EPERM, "Not root's alone")
        data = bytearray()
        while chunk := posix.read(fd, 1 << 16):
            data += chunk
            if len(data) > MAX_FILE_BYTES:
                raise OSError(_EFBIG, f"Larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        return decode(bytes(data))
    finally:
        posix.close(fd)


def _getenv(name: str) -> str | None:
    value = posix.environ.get(name.encode("utf-8", "surrogateescape"))
    return None if value is None else decode(value)


def _device_number(path: str) -> int | None:
    status = posix.stat(path)
    return status.st_rdev if status.st_mode & _TYPE_BITS in _DEVICE_TYPES else None


def _probe(path: str) -> str:
    # access() hides errno, so a cgroup's denial is told from the file's own mode by stat, which no
    # cgroup stops. Under cgroup v2 even access(F_OK) fails.
    status = posix.stat(path)
    if status.st_mode & _TYPE_BITS not in _DEVICE_TYPES:
        return NOT_A_DEVICE
    if posix.access(path, posix.R_OK):
        return REACHED
    return DENIED if _mode_allows_reading(status) else UNREADABLE


def _mode_allows_reading(status: posix.stat_result) -> bool:
    if status.st_mode & 0o444 == 0o444 or posix.getuid() == 0:
        return True
    if status.st_uid == posix.getuid():
        return bool(status.st_mode & 0o400)
    in_group = status.st_gid == posix.getgid() or status.st_gid in posix.getgroups()
    return bool(status.st_mode & (0o040 if in_group else 0o004))
