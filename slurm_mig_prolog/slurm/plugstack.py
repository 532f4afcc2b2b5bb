"""plugstack.conf with its includes, read as Slurm's spank.c reads it."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from ..errors import Problem
from ..system.machine import read_text

MAX_INCLUDE_DEPTH = 16
MAX_FILES = 1000


@dataclass(frozen=True)
class PlugstackLine:
    path: str
    line: int
    words: list[str]

    @property
    def is_valid(self) -> bool:
        """Slurm ignores any other line, with a complaint."""
        return len(self.words) > 1 and self.words[0] in ("required", "optional")


def read_plugstack(path: str) -> list[PlugstackLine]:
    """In the order in which Slurm calls the plugins. A missing file is an empty one."""
    return list(_lines(path, 0, []))


def _lines(path: str, depth: int, read_so_far: list[str]) -> Iterator[PlugstackLine]:
    read_so_far.append(path)
    if depth > MAX_INCLUDE_DEPTH or len(read_so_far) > MAX_FILES:
        raise Problem(
            f"{path}: the includes nest more than {MAX_INCLUDE_DEPTH} deep, or exceed {MAX_FILES} files",
            "look for a file that includes itself",
        )
    try:
        text = read_text(path)
    except (FileNotFoundError, IsADirectoryError):
        return
    except OSError as error:
        raise Problem(f"cannot read {path}: {error.strerror}", "it must be readable by every user") from None
    for number, line in enumerate(text.split("\n"), 1):
        # A carriage return is no space to Slurm, so it stays in the last word.
        words = re.findall(r"[^ \t]+", re.split("[#\0]", line, maxsplit=1)[0])
        if len(words) > 1 and words[0] == "include":
            pattern = os.path.join(os.path.dirname(path), words[1])
            for included in sorted(glob.glob(pattern)):
                yield from _lines(included, depth + 1, read_so_far)
        elif words:
            yield PlugstackLine(path, number, words)
