"""One run at a time. The kernel frees the lock however its holder ends."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator

from ..errors import Problem
from .waiting import wait_for


@contextlib.contextmanager
def only_one(command: str, patience: float, say: Callable[[str], None]) -> Iterator[None]:
    """A child that is still changing a GPU inherits the lock, and keeps it if we are killed."""
    if os.geteuid():
        raise Problem(f"{command} changes the node", "run it as root")
    # Not in /run/lock, and not readable: any user could then hold it.
    fd = os.open(f"/run/mig-resolve-{command.replace(' ', '-')}.lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        if patience and not _take(fd):
            say(f"waiting for another {command} to end")
        if not wait_for(lambda: _take(fd), patience):
            raise Problem(f"another {command} is running on this node", "try again when it has ended")
        yield
    finally:
        os.close(fd)


def _take(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
