"""The parts of the man page and the completions that are written from the argument parser.

Each stands between two marking lines in a file that is otherwise written by hand.
scripts/update-references brings them up to date.
"""

import re
from pathlib import Path

from . import manual, shells

CHECKOUT = Path(__file__).parents[2]
PARTS = {
    "packaging/completions/mig-resolve": {"table": shells.bash},
    "packaging/completions/_mig-resolve": {"common options": shells.zsh_common, "table": shells.zsh},
    "docs/man/mig-resolve.1": {"options": manual.roff_options, "commands": manual.roff_commands},
}


def updated(name):
    """The text of a file of PARTS, as it should be."""
    text = (CHECKOUT / name).read_text()
    for part, write in PARTS[name].items():
        marks = rf"Written by scripts/update-references: {part}\b.*\n((?s:.*?))^.*End of {part}\b"
        start, end = re.search(marks, text, re.MULTILINE).span(1)
        text = text[:start] + "".join(f"{line}\n" for line in write()) + text[end:]
    return text
