"""Becoming another command, with the binding's variables in its environment."""

from __future__ import annotations

import os
import signal
from collections.abc import Mapping
from typing import NoReturn


def execute(words: list[str], exports: Mapping[str, str]) -> NoReturn:
    """Raises OSError if the command cannot start."""
    try:
        # In the C locale Python adds LC_CTYPE to its own environment; the kernel still has the original.
        environment = environment_at_start("self")
    except OSError:
        environment = dict(os.environ)
    # Python ignores these two, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(words[0], words, {**environment, **exports})


def environment_at_start(pid: int | str) -> dict[str, str]:
    with open(f"/proc/{pid}/environ", "rb") as file:
        entries = [entry.partition("=") for entry in os.fsdecode(file.read()).split("\0")]
    return {name: value for name, equals, value in entries if name and equals}
