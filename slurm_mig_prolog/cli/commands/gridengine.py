"""Print this host's GPUs and slices as a Grid Engine resource map.

The first part goes into "qconf -mc", once for the cluster; the second into
"qconf -me HOST". Run it outside any job, and again after changing slices.
"""

from __future__ import annotations

import argparse
import re
from collections import Counter

from ...admin.live_devices import all_devices, left_out
from ...binding.gridengine import device_id, host_map, size_word
from ...errors import Problem, WrongCall, quoted
from ...nodemap.model import Row
from ...nodemap.survey import Survey
from ..output import say, show, show_json
from ..render.rows import row_json


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["rsmap"], help="print the complex and the host's complex_values")
    parser.add_argument("--complex", metavar="NAME", default="gpu", help="the complex's name (default: gpu)")
    parser.add_argument(
        "--per-size", action="store_true", help="one complex for each slice size, such as gpu_1g10gb"
    )
    parser.add_argument(
        "--plain", action="store_true", help="bare ids, without Altair's [device=...,uuid=...]"
    )


def record(survey: Survey) -> None:
    host_map(survey)


def run(arguments: argparse.Namespace, survey: Survey) -> int:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", arguments.complex):
        raise WrongCall(
            f"--complex {quoted(arguments.complex)} cannot be part of a variable's name",
            "use a letter, then letters, digits and underscores",
        )
    host = survey.machine.hostname()
    complexes: dict[str, dict[str, Row]] = {}
    for name, row in _devices(survey).items():
        size = f"_{size_word(row)}" if arguments.per_size and row.is_slice else ""
        complexes.setdefault(arguments.complex + size, {})[name] = row
    values = {
        name: f"{name}={len(rows)}({' '.join(_entry(*pair, arguments.plain) for pair in rows.items())})"
        for name, rows in complexes.items()
    }
    if arguments.json:
        described = [
            {
                "name": name,
                "definition": _definition(name),
                "value": values[name],
                "devices": [{"id": key, **row_json(row)} for key, row in rows.items()],
            }
            for name, rows in complexes.items()
        ]
        show_json({"host": host, "complexes": described, "complex_values": ",".join(values.values())})
        return 0
    show("# For qconf -mc: name shortcut type relop requestable consumable default urgency")
    for name in complexes:
        show(_definition(name))
    show()
    show(f"# For qconf -me {host}")
    # Grid Engine reads a backslash and a line break as a blank.
    lines = ", ".join(values.values()).replace(" ", " \\\n    ")
    for line in f"complex_values {lines}".split("\n"):
        show(line)
    return 0


def _devices(survey: Survey) -> dict[str, Row]:
    """By id."""
    rows = all_devices(survey)
    for remark in left_out(survey):
        say(remark)
    ids = [device_id(row, survey) for row in rows]
    name, uses = Counter(ids).most_common(1)[0]
    if uses > 1:
        raise Problem(
            f"{uses} devices would have the id {name}", 'use the UUIDs of "mig-resolve list" as ids'
        )
    return dict(zip(ids, rows))


def _definition(name: str) -> str:
    return f"{name} {name} RSMAP <= YES HOST 0 0"


def _entry(name: str, row: Row, plain: bool) -> str:
    # The last file is the one that no other device needs: a slice's CI cap, or a whole GPU's own.
    return name if plain else f"{name}[device={row.files[-1]},uuid={row.uuid}]"
