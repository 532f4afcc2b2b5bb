"""Who can change a file. Root asks this before it runs a program, or lets one read a configuration."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator

from .files import with_parents

NOBODY = 65534


def other_writers(path: str) -> set[int]:
    """The users besides root who can change or replace a file. NOBODY stands for a group, or for everyone."""
    users = set()
    try:
        os.stat(path)  # It fails on a loop of links.
        for step in _steps(path):
            status = os.lstat(step)
            users.add(status.st_uid)
            is_sticky_directory = stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX
            if status.st_mode & 0o022 and not (is_sticky_directory or stat.S_ISLNK(status.st_mode)):
                users.add(NOBODY)
    except OSError:
        users.add(NOBODY)
    return users - {0}


def _steps(path: str) -> Iterator[str]:
    """Every directory and link on the way to a file, and the file."""
    for step in with_parents(path):
        yield step
        if os.path.islink(step):
            yield from _steps(os.path.join(os.path.realpath(os.path.dirname(step)), os.readlink(step)))
