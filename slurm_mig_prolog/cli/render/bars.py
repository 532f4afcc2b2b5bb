"""GPUs drawn as bars of their slices, with dots for what is unused.

GPU 0  [    3g.40gb    |2g.20gb|.......]
"""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Sequence
from typing import NamedTuple

from ...errors import one_line

_PIPE_COLUMNS = 80
_MAX_UNIT_COLUMNS = 12
_COLOURS = (36, 32, 33, 35, 34)  # by size; red would read as a fault


class Segment(NamedTuple):
    label: str
    size: int
    start: int | None = None  # None: straight after the segment before it


class Bar(NamedTuple):
    title: str
    total: int
    segments: Sequence[Segment]


def show_bars(bars: Sequence[Bar]) -> None:
    """One line for each bar, all equally long where their totals allow it."""
    terminal = sys.stdout.isatty()
    colour = terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    indent = max((len(_plain(bar.title)) for bar in bars), default=0) + 2
    room = (shutil.get_terminal_size().columns if terminal else _PIPE_COLUMNS) - indent
    width = min(room, max((bar.total for bar in bars), default=0) * _MAX_UNIT_COLUMNS + 1)
    for bar in bars:
        print(_plain(bar.title).ljust(indent) + draw(bar.total, bar.segments, width, colour))


def draw(total: int, segments: Sequence[Segment], width: int, colour: bool = False) -> str:
    """A bar of at most `width` columns, or of two for each unit where that is more."""
    spans = _spans(total, segments)
    unit = max(2, (width - 1) // sum(size for _, size in spans))
    labels = [label and _plain(label) for label, _ in spans]
    rooms = _widened([size * unit - 1 for _, size in spans], [len(label or "") for label in labels], width)
    cells = []
    for label, (_, size), room in zip(labels, spans, rooms):
        cell = "." * room if label is None else _fitted(label, room).center(room)
        if colour and label is not None:
            cell = f"\x1b[7;{_COLOURS[(size - 1) % len(_COLOURS)]}m{cell}\x1b[0m"
        cells.append(cell)
    return f"[{'|'.join(cells)}]"


def _spans(total: int, segments: Sequence[Segment]) -> list[tuple[str | None, int]]:
    """(label, size) from left to right; a gap has no label."""
    placed, end = [], 0
    for label, size, start in segments:
        start = end if start is None else start
        placed.append((start, max(size, 1), label))
        end = start + max(size, 1)
    spans: list[tuple[str | None, int]] = []
    end = 0
    for start, size, label in sorted(placed):
        spans += [(None, start - end)] if start > end else []
        spans.append((label, size))
        end = max(start, end) + size
    return [*spans, (None, max(total - end, 1))] if end < total or not spans else spans


def _widened(rooms: list[int], needs: list[int], width: int) -> list[int]:
    """Make room for every label if that is possible: first from other cells, then from the unused width."""
    needs = [max(need, 1) for need in needs]
    available = width - len(rooms) - 1
    if sum(needs) > available:
        return rooms
    widened = [max(room, need) for room, need in zip(rooms, needs)]
    while sum(widened) > min(available, max(sum(rooms), sum(needs))):
        roomiest = max(range(len(widened)), key=lambda cell: widened[cell] - needs[cell])
        widened[roomiest] -= 1
    return widened


def _fitted(label: str, room: int) -> str:
    """A label that is too long loses its memory size. "1g.1" or "1g.10gb" would name another profile."""
    choices = (label, re.sub(r"\.[0-9]+gb", "", label), label.partition(".")[0], label.partition(" ")[0])
    return next((choice for choice in choices if len(choice) <= room), label[:room])


def _plain(text: str) -> str:
    return one_line(text).encode("ascii", "backslashreplace").decode()
