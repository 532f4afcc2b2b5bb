"""Work that may hang, done in a child that we can abandon.

Slurm gives a TaskProlog no time limit, and a call into a wedged driver ignores even SIGKILL.
"""

from __future__ import annotations

import marshal
import os
import select
import signal
import time
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from ..errors import Problem

Result = TypeVar("Result")


class ChildDied(Problem):
    """It ended without an answer, as after a signal."""


def in_child(work: Callable[[], Result], timeout: float, name: str) -> Result:
    """Return the plain data that work() returns, or raise a Problem about `name`."""
    deadline = time.monotonic() + timeout
    reader, writer = os.pipe()
    pid = os.fork()
    if pid == 0:
        _serve(work, writer)
    os.close(writer)
    try:
        answer = _read_until(reader, deadline)
        _wait_until(pid, deadline)
    except BaseException:
        os.kill(pid, signal.SIGKILL)
        raise
    finally:
        os.close(reader)
    try:
        result: Result
        result, problem = marshal.loads(answer)
    except (EOFError, ValueError):
        if time.monotonic() < deadline:
            raise ChildDied(f"{name} crashed the process that called it") from None
        raise Problem(f"{name} did not answer within {timeout:g} s") from None
    if problem:
        raise Problem(*problem)
    return result


def _serve(work: Callable[[], Any], writer: int) -> NoReturn:
    try:
        # Slurm reads a hook's output until it closes, so an abandoned child must not hold it.
        null = os.open(os.devnull, os.O_RDWR)
        for fd in {0, 1, 2} - {writer}:
            os.dup2(null, fd)
        try:
            answer = marshal.dumps((work(), None))
        except Problem as problem:
            answer = marshal.dumps((None, (problem.cause, problem.cure if problem.has_own_cure else None)))
        except Exception as error:
            answer = marshal.dumps((None, (f"{type(error).__name__}: {error}",)))
        with open(writer, "wb") as pipe:
            pipe.write(answer)
    finally:
        os._exit(0)


def _read_until(reader: int, deadline: float) -> bytes:
    poller = select.poll()
    poller.register(reader, select.POLLIN)
    chunks = []
    while poller.poll(max(0.0, deadline - time.monotonic()) * 1000) and (chunk := os.read(reader, 1 << 16)):
        chunks.append(chunk)
    return b"".join(chunks)


def _wait_until(pid: int, deadline: float) -> None:
    pause = 0.0001
    try:
        while os.waitpid(pid, os.WNOHANG) == (0, 0):
            if time.monotonic() >= deadline:
                os.kill(pid, signal.SIGKILL)
                return
            time.sleep(pause)
            pause = min(pause * 1.5, 0.05)
    except ChildProcessError:
        pass  # Our parent left SIGCHLD ignored, so the kernel reaped the child.
