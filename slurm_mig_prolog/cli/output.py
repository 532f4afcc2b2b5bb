"""Results to standard output and messages to standard error. Others' text is escaped on the way."""

from __future__ import annotations

import json
import os
import shutil
import sys
import textwrap
from collections.abc import Sequence
from enum import Enum

from ..errors import one_line


def say(message: str) -> None:
    print(f"mig-resolve: {_printable(message)}", file=sys.stderr)


def show(line: str = "") -> None:
    print(_printable(line))


def show_wrapped(text: str, label: str = "") -> None:
    """On a terminal, break the text between words and keep it beside its label. A pipe gets one line."""
    if not sys.stdout.isatty():
        show(label + text)
        return
    lines = textwrap.wrap(
        _printable(text),
        shutil.get_terminal_size().columns,
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_long_words=False,
        break_on_hyphens=False,
    )
    for line in lines:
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
    """A table, plain and whole in a pipe. A narrow terminal loses the `spare` columns, first to last."""
    cells = [
        list(headers),
        *([_cell_text(cell) for cell in row] for row in rows),
    ]
    widths = {column: max(len(row[column]) for row in cells) for column in range(len(headers))}
    if not sys.stdout.isatty():
        for row in cells:
            print("  ".join(row[column].ljust(width) for column, width in widths.items()).rstrip())
        return

    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    for header in spare:
        if sum(widths.values()) + 2 * (len(widths) - 1) > shutil.get_terminal_size().columns:
            del widths[headers.index(header)]
    table = Table(box=None, pad_edge=False, header_style="none" if os.environ.get("NO_COLOR") else "bold")
    for column, width in widths.items():
        table.add_column(headers[column], overflow="fold", no_wrap=width < max(widths.values()))
    for row in cells[1:]:
        table.add_row(*(Text(row[column]) for column in widths))
    Console(highlight=False).print(table)


def _cell_text(cell: object) -> str:
    if isinstance(cell, Enum):
        cell = cell.value
    return "-" if cell in (None, "") else _printable(str(cell))


def _printable(text: str) -> str:
    encoding = sys.stdout.encoding or "ascii"
    return one_line(text).encode(encoding, "backslashreplace").decode(encoding)
