"""mig-resolve without a command: the UUIDs or the memory of this task's devices, or of some GRES indices."""

from __future__ import annotations

import argparse

from ...admin.devices import own_devices
from ...errors import Problem, WrongCall
from ...nodemap.model import Row, uuids_of
from ...nodemap.store import map_in_force
from ...nodemap.survey import Survey
from ...slurm.task import parse_indices
from ..output import show, show_json
from ..render.rows import row_json


def run(arguments: argparse.Namespace, survey: Survey) -> int:
    rows = own_devices(survey) if arguments.indices is None else rows_at(arguments.indices, survey)
    uuids = uuids_of(rows)
    if arguments.json:
        show_json({"uuids": uuids, "devices": [row_json(row) for row in rows]})
    elif arguments.memory:
        show(",".join(str(_memory_mib(row)) for row in rows))
    else:
        show(",".join(uuids))
    return 0


def _memory_mib(row: Row) -> int:
    if row.memory_mib is None:
        raise Problem(f"the driver does not tell the memory of {row.uuid}", 'try "nvidia-smi"')
    return row.memory_mib


def rows_at(text: str, survey: Survey) -> tuple[Row, ...]:
    try:
        indices = parse_indices(text)
    except Problem as problem:
        raise WrongCall(problem.cause, problem.cure) from None
    return map_in_force(survey).at(indices)
