"""Results to standard output and messages to standard error. Others' text is escaped on the way."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from collections.abc import Sequence
from enum import Enum

from ..errors import one_line


def say(message: str) -> None:
    print(f"mig-resolve: {_printable(message)}", file=sys.stderr)


def show(line: str = "") -> None:
    print(_printable(line))


def show_wrapped(text: str, label: str = "", indent: int = 0) -> None:
    """A terminal gets lines that end at a space or a comma, beside their label. A pipe gets one line."""
    line = label
    # "2 x 3g.40gb" counts as one word. textwrap cannot break the value of Gres= at its commas.
    for word in re.findall(r"(?:[0-9]+ x )?[^ ,]*,? *", _printable(text)):
        if word and line[len(label) :].strip() and len(line + word.rstrip()) > _columns():
            show(line.rstrip())
            line = " " * (len(label) + indent)
        line += word
    show(line)


def show_styled(*pieces: tuple[str, str]) -> None:
    """(text, style) pieces as one paragraph for a terminal, wrapped between words."""
    from rich.console import Console
    from rich.text import Text

    plain = bool(os.environ.get("NO_COLOR"))
    Console().print(Text.assemble(*((_printable(text), "" if plain else style) for text, style in pieces)))


def show_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def show_table(headers: Sequence[str], rows: Sequence[Sequence[object]], spare: Sequence[str] = ()) -> None:
    """A pipe gets the whole table. A narrow terminal loses the `spare` columns, first to last."""
    cells = [list(headers), *([_cell_text(cell) for cell in row] for row in rows)]
    widths = {column: max(len(row[column]) for row in cells) for column in range(len(headers))}
    for header in spare:
        if sum(widths.values()) + 2 * (len(widths) - 1) > _columns():
            del widths[headers.index(header)]
    heading, *lines = (
        "  ".join(row[column].ljust(width) for column, width in widths.items()).rstrip() for row in cells
    )
    if sys.stdout.isatty():
        show_styled((heading, "bold"))
    else:
        print(heading)
    for line in lines:
        print(line)


def _columns() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize


def _cell_text(cell: object) -> str:
    if isinstance(cell, Enum):
        cell = cell.value
    return "-" if cell in (None, "") else _printable(str(cell))


def _printable(text: str) -> str:
    encoding = sys.stdout.encoding or "ascii"
    return one_line(text).encode(encoding, "backslashreplace").decode(encoding)
