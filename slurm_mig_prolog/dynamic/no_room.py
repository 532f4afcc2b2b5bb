"""What keeps jobs safe while a pad cannot start, and Slurm hands out shards that have no place.

The first job that finds no room goes back to the queue, and its Epilog submits the pad again. That is
enough if the pad only came too late. If another job finds no room before the pad runs, or if slurmctld
refuses the pad, we drain the node. So no job comes back to the same hole. We lift the drain ourselves
as soon as the node needs no pad, which is at the latest when its jobs have ended.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection

from ..errors import Problem
from ..nodemap.survey import Survey
from ..slurm import drain
from ..slurm.from_prolog import drain_node, requeue_job
from ..slurm.installation import Installation
from ..slurm.node_record import NodeRecord, read_node
from ..system.files import RUN_DIR, remove, write_atomically
from .pads import present_pads

# Exists from the first sign that a pad is missing. It holds the id of the job that found no room, if any.
PAD_IS_MISSING = f"{RUN_DIR}/dynamic-no-room"

_DRAIN_CAUSE = "a pad cannot start"
_DRAIN_CURE = 'the drain ends when no pad is needed, or see "mig-resolve check"'


def step_aside(survey: Survey, job_id: int, jobs_on_node: Collection[int], cause: str) -> None:
    """For a job that has found no room. Call it under the lock."""
    first = survey.machine.read(PAD_IS_MISSING) if survey.machine.exists(PAD_IS_MISSING) else ""
    started_together = first in {str(other) for other in jobs_on_node if other != job_id}
    if not first:
        write_atomically(PAD_IS_MISSING, str(job_id), durable=False)
    elif not started_together:
        with contextlib.suppress(Problem):
            pads = present_pads(survey.slurm, survey.node)
            reasons = (pad.reason for pad in pads if pad.state == "PENDING")
            drain_until_no_pad_is_needed(survey, next(reasons, "there is none"))
    requeue_job(survey.slurm, job_id, survey.node, cause)


def drain_until_no_pad_is_needed(survey: Survey, why: str) -> None:
    if survey.settings.on_broken_device != "drain":
        return
    if not survey.machine.exists(PAD_IS_MISSING):
        write_atomically(PAD_IS_MISSING, "", durable=False)
    drain_node(survey.slurm, survey.node, f"{_DRAIN_CAUSE} ({why})", _DRAIN_CURE)


def no_pad_is_missing(slurm: Installation, name: str) -> None:
    """Every pad that the node needs is running, or it needs none."""
    if slurm.machine.exists(PAD_IS_MISSING):
        node = read_node(slurm, name)
        if is_drained_for_a_pad(node):
            drain.lift(slurm, node)
        remove(PAD_IS_MISSING)


def is_drained_for_a_pad(node: NodeRecord) -> bool:
    return drain.is_drained_for_fault(node) and node.reason.startswith(f"{drain.PROLOG}: {_DRAIN_CAUSE}")
