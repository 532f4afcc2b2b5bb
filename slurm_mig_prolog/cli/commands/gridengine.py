"""Print this host's GPUs and slices as a Grid Engine resource map.

The first part goes into "qconf -mc", once for the cluster; the second into
"qconf -me HOST". Run it outside any job, and again after changing slices.
"""

from __future__ import annotations

import argparse
import re

from ...admin.devices import left_out
from ...admin.gridengine.resource_maps import resource_maps
from ...binding.gridengine import host_map
from ...dynamic.survey import dynamic_minors
from ...errors import WrongCall, quoted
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
        "--plain", action="store_true", help="only the ids, without Altair's [device=...,uuid=...]"
    )


def record(survey: Survey) -> None:
    host_map(survey.machine, survey.hardware)


def run(arguments: argparse.Namespace, survey: Survey) -> int:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", arguments.complex):
        raise WrongCall(
            f"--complex {quoted(arguments.complex)} cannot be part of a variable's name",
            "use a letter, then letters, digits and underscores",
        )
    host = survey.machine.hostname()
    maps = resource_maps(survey.hardware, survey.inventory, arguments.complex, arguments.per_size)
    values = [rsmap.value(arguments.plain) for rsmap in maps]
    for remark in left_out(survey.inventory, dynamic_minors(survey.machine)):
        say(remark)
    if arguments.json:
        complexes = [
            {
                "name": rsmap.name,
                "definition": rsmap.definition,
                "value": value,
                "devices": [{"id": key, **row_json(row)} for key, row in rsmap.devices.items()],
            }
            for rsmap, value in zip(maps, values)
        ]
        show_json({"host": host, "complexes": complexes, "complex_values": ",".join(values)})
        return 0
    show("# For qconf -mc: name shortcut type relop requestable consumable default urgency")
    for rsmap in maps:
        show(rsmap.definition)
    show()
    show(f"# For qconf -me {host}")
    # Grid Engine reads a backslash and a line break as a space.
    lines = ", ".join(values).replace(" ", " \\\n    ")
    for line in f"complex_values {lines}".split("\n"):
        show(line)
    return 0
