"""What the Prolog does for a job that cannot run here now: drain the node, and send the job back."""

from __future__ import annotations

import contextlib

from ..errors import Problem
from ..nodemap import store
from ..nodemap.in_force import Reordered
from ..nodemap.survey import Survey
from ..settings import Settings
from ..slurm import drain
from ..slurm.from_prolog import drain_node, requeue_job, warn
from ..slurm.grants import job_grant
from ..slurm.installation import Installation
from ..slurm.node_record import read_node
from ..slurm.queue import listed_jobs
from ..system.markers import Marker
from .faults import Fault

# The ids of the jobs whose devices slurmd has moved to other indices. bin/mig-prolog looks for this file.
_REORDERED = Marker("reordered")
_UNTIL_THEY_END = "it returns by itself when they have ended"


def drains(settings: Settings) -> bool:
    return (settings.mode, settings.on_broken_device) == ("enforce", "drain")


def for_fault(survey: Survey, job_id: int, fault: Fault) -> bool:
    """Returns whether the job is turned away. One that holds only working devices runs."""
    drain_node(survey.slurm, survey.node, fault.cause, fault.cure)
    if fault.rows and all(row.index is not None for row in fault.rows):
        with contextlib.suppress(Problem):
            grant = job_grant(survey.slurm, job_id, survey.node)
            if not any(row.index in grant for row in fault.rows):
                return False
    _turn_away(survey, job_id, Problem(fault.cause, "the node is drained, so try again"))
    return True


def for_new_order(survey: Survey, job_id: int, reordered: Reordered) -> None:
    if drains(survey.settings):
        with contextlib.suppress(OSError):
            _REORDERED.write(" ".join(map(str, reordered.job_ids)))
        drain_node(survey.slurm, survey.node, reordered.cause, _UNTIL_THEY_END)
    _turn_away(survey, job_id, reordered)
    lift_after_new_order(survey)  # They may have ended meanwhile.


def waits_for_older_jobs(slurm: Installation, node: str) -> bool:
    older = (_REORDERED.read() or "").split()
    jobs = listed_jobs(slurm, node) if older else []
    return any(str(job.id) in older and job.state != "COMPLETING" for job in jobs)


def lift_after_new_order(survey: Survey) -> None:
    try:
        if _REORDERED.exists() and not waits_for_older_jobs(survey.slurm, survey.node):
            node = read_node(survey.slurm, survey.node)
            if drain.is_drained_for_fault(node) and node.reason.endswith(_UNTIL_THEY_END):
                drain.lift(survey.slurm, node)
            _REORDERED.remove()
    except Problem as problem:
        warn(f"{survey.node} stays drained: {problem.cause}")


def requeue(survey: Survey, job_id: int, cause: str) -> None:
    """The job's tasks are left to work the map out themselves, if Slurm cannot requeue it."""
    if drains(survey.settings) and requeue_job(survey.slurm, job_id, survey.node, cause, only_with_gpus=True):
        _refuse(job_id, Problem(cause, "the job is back in the queue"))


def _turn_away(survey: Survey, job_id: int, refusal: Problem) -> None:
    _refuse(job_id, refusal)
    requeue(survey, job_id, refusal.cause)


def _refuse(job_id: int, refusal: Problem) -> None:
    """A requeue takes a moment, in which the batch script could start. The refusal stops that too."""
    with contextlib.suppress(OSError):
        store.write_refusal(job_id, refusal)
