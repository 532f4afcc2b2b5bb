"""Writing a file that the admin names."""

from __future__ import annotations

import contextlib
import itertools
import os
import stat
import time
from collections.abc import Iterator

from ..errors import Problem, trying_to
from ..system.files import write_atomically
from ..system.machine import read_text

_MAX_LINKS = 40


def write_file(path: str, text: str) -> None:
    """For a file that is written often, and that nobody edits."""
    with _writing(path) as target:
        write_atomically(target, text, durable=False)


def replace_file(path: str, text: str) -> str | None:
    """Return where the old text is kept; None if there was none, or the same."""
    with _writing(path) as target:
        if not os.path.exists(target):
            write_atomically(target, text)
            return None
        status, old = os.stat(target), read_text(target)
        if old == text:
            return None
        stem = f"{target}.{time.strftime('%Y%m%d-%H%M%S')}"
        names = (stem + (f".{number}" if number else "") for number in itertools.count())
        kept = next(name for name in names if not os.path.lexists(name))
        for name, content in ((kept, old), (target, text)):
            write_atomically(name, content, stat.S_IMODE(status.st_mode))
            if not os.geteuid():
                os.chown(name, status.st_uid, status.st_gid, follow_symlinks=False)
        return kept


@contextlib.contextmanager
def _writing(path: str) -> Iterator[str]:
    """The file behind a path. Another user's link, as in node_exporter's directory, must not steer root."""
    target = path
    with trying_to(f"write {path}", "fix that and run the command again"):
        for _ in range(_MAX_LINKS):
            if not os.path.islink(target):
                break
            if os.lstat(target).st_uid not in (0, os.geteuid()):
                raise Problem(f"{target} is another user's symbolic link", "remove it, or name another file")
            target = os.path.join(os.path.dirname(target), os.readlink(target))
        if os.path.lexists(target) and not os.path.isfile(target):
            raise Problem(f"{path} is not a plain file", "name another")
        yield target
