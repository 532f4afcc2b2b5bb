"""Waiting for something to happen, and making signals wait."""

from __future__ import annotations

import contextlib
import signal
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

Result = TypeVar("Result")

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def wait_for(condition: Callable[[], object], seconds: float) -> bool:
    deadline, pause = time.monotonic() + seconds, 0.01
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause)
        pause = min(pause * 1.3, 0.5)
    return True


def retried(work: Callable[[], Result], error: type[Exception], seconds: float, pause: float = 1) -> Result:
    """Try again while the work raises this error. After that many seconds, the error is passed on."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return work()
        except error:
            if time.monotonic() >= deadline:
                raise
            time.sleep(pause)


@contextlib.contextmanager
def noted_signals() -> Iterator[list[int]]:
    """The signals that would have ended us meanwhile. With handlers, as children would inherit a mask."""
    caught: list[int] = []
    before = {
        number: signal.signal(number, lambda number, _: caught.append(number))
        for number in _SIGNALS
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
