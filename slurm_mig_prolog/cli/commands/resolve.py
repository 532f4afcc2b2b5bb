"""mig-resolve without a command: the UUIDs of this task, or of some GRES indices."""

from __future__ import annotations

import argparse

from ...binding.decision import bind_even_without_mig, decide
from ...binding.model import Rule
from ...errors import Problem, WrongCall
from ...nodemap.model import Row, uuids_of
from ...nodemap.survey import Survey
from ...slurm.task import parse_indices
from ..output import show, show_json
from ..render.rows import row_json


def run(arguments: argparse.Namespace, survey: Survey) -> int:
    if arguments.indices is None:
        rows, uuids = _own_devices(survey)
    else:
        rows = rows_at(arguments.indices, survey)
        uuids = uuids_of(rows)
    if arguments.json:
        show_json({"uuids": uuids, "devices": [row_json(row) for row in rows]})
    else:
        show(",".join(uuids))
    return 0


def rows_at(text: str, survey: Survey) -> tuple[Row, ...]:
    try:
        indices = parse_indices(text)
    except Problem as problem:
        raise WrongCall(problem.cause, problem.cure) from None
    return survey.node_map.at(indices)


def _own_devices(survey: Survey) -> tuple[tuple[Row, ...], list[str]]:
    decision = decide(survey)
    binding = decision.binding
    if binding.rule is Rule.NO_MIG and decision.task.gpu_count:
        binding = bind_even_without_mig(survey, decision.task)
    if binding.refusal:
        raise binding.refusal
    if not binding.rows:
        if decision.task.gpu_count:
            raise Problem(f"{binding.reason}, by number", "use CUDA_VISIBLE_DEVICES as it is")
        raise Problem(
            f"not in a task with GPUs ({binding.reason})", 'run this inside a job, or see "mig-resolve list"'
        )
    return binding.rows, uuids_of(binding.rows)
