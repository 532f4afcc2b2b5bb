"""Locks between root's processes on one node. The kernel frees a lock however its holder ends."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator

from ..errors import Problem
from .files import RUN_DIR, ensure_root_owned_dir
from .waiting import wait_for


@contextlib.contextmanager
def only_one(task: str, timeout: float, say: Callable[[str], None] | None = None) -> Iterator[None]:
    """Hold the lock of a task, such as "layout apply". If we are killed, our children still hold it."""
    if os.geteuid():
        raise Problem(f"{task} changes the node", "run it as root")
    ensure_root_owned_dir(RUN_DIR)
    # Mode 0600, because anyone who can open a file can lock it.
    fd = os.open(f"{RUN_DIR}/{task.replace(' ', '-')}.lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        if say and timeout and not try_lock(fd):
            say(f"waiting for another {task} to end")
        if not wait_for(lambda: try_lock(fd), timeout):
            raise Problem(f"another {task} is running on this node", "try again when it has ended")
        yield
    finally:
        # A child that hangs in the driver has the file open too, so closing it would not be enough.
        fcntl.flock(fd, fcntl.LOCK_UN)
        os.close(fd)


def try_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
