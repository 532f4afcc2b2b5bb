"""Show each of Slurm's GRES indices on this node, and the device behind it.

Above the table, each GPU is drawn as a bar of its slices. Dots are space that
no slice has. A device that gres.conf does not list has no index. GPU is the N
of /dev/nvidiaN. Inside a confined job, it shows only the job's own devices.
Below a dynamic GPU are the slices that jobs have on it now.
"""

from __future__ import annotations

import argparse
import re

from ...admin.devices import files_have_changed, hidden_notice, is_hidden
from ...admin.layout.live import read_working_gpus
from ...dynamic.view import held_slices, size_names
from ...errors import Problem
from ...nodemap.model import NO_SLURM, NodeMap, Row
from ...nodemap.store import map_in_force
from ...nodemap.survey import Survey
from ...nvidia.inventory import Gpu, Inventory
from ...system.machine import Machine
from ..output import say, show, show_json, show_table, show_wrapped
from ..render.bars import Bar, Segment, show_bars
from ..render.rows import memory_text, profile_text, row_json

_GI_PROFILE = re.compile(r"([0-9]{1,2})g\..*")  # the end of a name such as "1c.3g.40gb"
_MAX_UNITS = 64


def run(arguments: argparse.Namespace, survey: Survey) -> int:
    node_map = map_in_force(survey)
    unlisted = node_map.unlisted
    job_slices = [held.row for held in held_slices(survey, node_map.rows)]
    sizes = size_names(survey.machine)
    if arguments.json:
        show_json(
            {
                "node": node_map.node,
                "driver_version": survey.inventory["version"],
                "detection": node_map.detection or None,
                "devices": [row_json(row) for row in node_map.rows],
                "unlisted": [row_json(row) for row in unlisted],
                "job_slices": [row_json(row) for row in job_slices],
                "dynamic_sizes": sizes,
            }
        )
        return _report_shortfall(node_map)
    everything: list[Row] = []
    for row in node_map.rows + unlisted:
        everything += [row, *(piece for piece in job_slices if row.is_dynamic and piece.minor == row.minor)]
    rows = [row for row in everything if not is_hidden(survey.machine, row)]
    # To a job, the other slices of its GPU would look like free space.
    if len(rows) == len(everything) and survey.inventory["gpus"]:
        gpus = sorted(survey.inventory["gpus"], key=lambda gpu: gpu["minor"])
        starts = _placements(survey.machine, survey.inventory, survey.settings.timeout)
        show_bars([_bar(gpu, job_slices, starts) for gpu in gpus])
        show()
    show_table(
        ["INDEX", "TYPE", "GPU", "GI", "CI", "PROFILE", "MEMORY", "UUID"],
        [
            [row.index, row.type, row.minor, row.gi, row.ci, profile_text(row), memory_text(row), row.uuid]
            for row in rows
        ],
        spare=["CI", "PROFILE" if any(row.type for row in rows) else "TYPE", "GI", "GPU"],
    )
    if sizes:
        show()
        show_wrapped(", ".join(sizes), "Dynamic sizes: ")
    for row in rows:
        if row.fault and row in node_map.rows:
            say(f"{row.name} {row.fault}")
    if len(rows) < len(everything):
        say(hidden_notice(len(everything) - len(rows), len(everything)))
    if files_have_changed(survey.listing_if_readable, node_map):
        say("Slurm's files now say something else; these are the indices that the running jobs use")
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


def _placements(machine: Machine, inventory: Inventory, timeout: float) -> dict[tuple[int, int | None], int]:
    """(GPU minor, GI) -> its start, so that the bars are in the order of "layout show". Only root may ask."""
    is_mixed = any(len({piece["profile"] for piece in gpu["slices"]}) > 1 for gpu in inventory["gpus"])
    if not is_mixed or inventory["faults"]:
        return {}
    try:
        gpus, _ = read_working_gpus(machine, timeout)
    except Problem:
        return {}
    return {(gpu.minor, instance.id): instance.start or 0 for gpu in gpus for instance in gpu.instances}


def _bar(gpu: Gpu, job_slices: list[Row], starts: dict[tuple[int, int | None], int]) -> Bar:
    title = f"GPU {gpu['minor']}"
    if not gpu["mig"]:
        return Bar(title, 7, [Segment("whole GPU", 7)])
    profiles = {piece["gi"]: _GI_PROFILE.search(piece["profile"]) for piece in gpu["slices"]}
    profiles |= {
        row.gi or 0: _GI_PROFILE.search(row.profile) for row in job_slices if row.minor == gpu["minor"]
    }
    in_order = [profiles[gi] for gi in sorted(profiles, key=lambda gi: starts.get((gpu["minor"], gi), gi))]
    pieces = [Segment(found[0], int(found[1])) if found else Segment("?", 1) for found in in_order]
    return Bar(title, min(gpu["max_slices"], _MAX_UNITS), pieces)
