"""One question to slurmctld for all the tasks of a job on this node.

The first task asks, and leaves the answer for the others. The file is the user's own: root never reads it.
"""

from __future__ import annotations

import contextlib
import json
import os
import stat
import time
from collections.abc import Callable
from io import FileIO

from ..errors import Problem
from ..system.locks import try_lock
from ..system.waiting import wait_for


def path_for(job_id: int) -> str:
    return f"/dev/shm/slurm-mig-prolog.{job_id}.grant"


def ask_once(job_id: int, prolog_time: int, timeout: float, ask: Callable[[], list[int]]) -> list[int]:
    """`prolog_time` tells the runs of a requeued job apart. The Epilog removes the file."""
    waiting_since = time.monotonic()
    try:
        file = _open_own(path_for(job_id))
    except OSError:
        return ask()
    with file:
        if not wait_for(lambda: try_lock(file.fileno()), timeout + 5):
            raise Problem(f"slurmctld had no answer within {timeout:g} s", "try again when it is up")
        with contextlib.suppress(ValueError, KeyError, TypeError):
            answer = json.loads(file.readall())
            if answer["prolog_time"] == prolog_time and "indices" in answer:
                return list(map(int, answer["indices"]))
            # Tasks that waited for a failed question share its failure. A later step asks again.
            if answer["failed_at"] > waiting_since:
                raise Problem(answer["cause"], answer["cure"])
        try:
            indices = ask()
        except Problem as problem:
            failure = {"failed_at": time.monotonic(), "cause": problem.cause, "cure": problem.cure}
            _leave(file, {"prolog_time": prolog_time, **failure})
            raise
        _leave(file, {"prolog_time": prolog_time, "indices": indices})
        return indices


def _open_own(path: str) -> FileIO:
    """Any user can make a file of this name first, so we take only our own."""
    file = FileIO(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600), "r+")
    status = os.fstat(file.fileno())
    if status.st_uid != os.getuid() or status.st_mode != stat.S_IFREG | 0o600 or status.st_nlink != 1:
        file.close()
        raise PermissionError(path)
    return file


def _leave(file: FileIO, answer: dict[str, object]) -> None:
    with contextlib.suppress(OSError):  # If /dev/shm is full, each task asks for itself.
        file.truncate(0)
        os.pwrite(file.fileno(), json.dumps(answer).encode(), 0)
