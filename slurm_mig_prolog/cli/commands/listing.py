"""Show the node map: each of Slurm's GRES indices, and the device behind it.

Above the table each GPU is a bar of its slices, by compute units; dots are
units that no slice has. A live device that gres.conf does not list has no
index. GPU is the minor, as in /dev/nvidiaN.
"""

from __future__ import annotations

import argparse
import re

from ...nodemap.model import NO_SLURM, NodeMap
from ...nodemap.survey import Survey
from ...nvidia.inventory import Gpu
from ..output import say, show, show_json, show_table
from ..render.bars import Bar, Piece, show_bars
from ..render.rows import memory_text, profile_text, row_json

_GI_PROFILE = re.compile(r"([0-9]{1,2})g\..*")  # the end of a name such as "1c.3g.40gb"
_MAX_UNITS = 64


def configure(parser: argparse.ArgumentParser) -> None:
    pass


def run(arguments: argparse.Namespace, survey: Survey) -> int:
    node_map = survey.node_map
    unlisted = node_map.unlisted
    if arguments.json:
        show_json(
            {
                "node": node_map.node,
                "driver_version": survey.inventory["version"],
                "detection": node_map.detection or None,
                "devices": [row_json(row) for row in node_map.rows],
                "unlisted": [row_json(row) for row in unlisted],
            }
        )
        return _report_shortfall(node_map)
    if gpus := sorted(survey.inventory["gpus"], key=lambda gpu: gpu["minor"]):
        show_bars([_bar(gpu) for gpu in gpus])
        show()
    rows = node_map.rows + unlisted
    show_table(
        ["INDEX", "TYPE", "GPU", "GI", "CI", "PROFILE", "MEMORY", "UUID"],
        [
            [row.index, row.type, row.minor, row.gi, row.ci, profile_text(row), memory_text(row), row.uuid]
            for row in rows
        ],
        spare=["MEMORY", "CI", "PROFILE" if any(row.type for row in rows) else "TYPE", "GI", "GPU"],
    )
    for row in node_map.rows:
        if row.fault:
            say(f"{row.name} {row.fault}")
    if node_map.detection == NO_SLURM:
        say("cannot find slurm.conf, so these are the driver's devices without indices; try --slurm-conf")
    elif node_map.detection:
        say(f"Slurm detects and sorts the devices itself ({node_map.detection}), so we know no indices")
    return _report_shortfall(node_map)


def _report_shortfall(node_map: NodeMap) -> int:
    if not node_map.shortfall:
        return 0
    uncertain = f"indices from {node_map.first_uncertain_index} on are uncertain"
    say(f'{node_map.shortfall}; {uncertain}: run "mig-resolve check"')
    return 1


def _bar(gpu: Gpu) -> Bar:
    """From the profiles' sizes, since only root may ask where an instance lies."""
    title = f"GPU {gpu['minor']}"
    if not gpu["mig"]:
        return Bar(title, 7, [Piece("whole GPU", 7)])
    profiles = {piece["gi"]: _GI_PROFILE.search(piece["profile"]) for piece in gpu["slices"]}
    pieces = [Piece(found[0], int(found[1])) if found else Piece("?", 1) for found in profiles.values()]
    return Bar(title, min(gpu["max_slices"], _MAX_UNITS), pieces)
