"""What the Prolog does for a job that cannot run here now: drain the node, and send the job back."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from ..errors import Problem
from ..nodemap import store
from ..nodemap.in_force import Reordered
from ..nodemap.survey import Survey
from ..slurm import drain
from ..slurm.grants import job_grant
from ..slurm.node_record import read_node
from ..slurm.queue import listed_jobs
from ..slurm.requeue import requeue_unstarted
from ..system.markers import Marker
from .faults import Fault

Warn = Callable[[str], None]

# The ids of the jobs whose devices slurmd has moved to other indices. bin/mig-prolog looks for this file.
_REORDERED = Marker("reordered")
_UNTIL_THEY_END = "it returns by itself when they have ended"


def drains(survey: Survey) -> bool:
    return (survey.settings.mode, survey.settings.on_broken_device) == ("enforce", "drain")


def for_fault(survey: Survey, job_id: int, fault: Fault, warn: Warn) -> bool:
    """Returns whether the job is turned away. One that holds only working devices runs."""
    _drain(survey, fault.cause, fault.cure, warn)
    if fault.rows and all(row.index is not None for row in fault.rows):
        with contextlib.suppress(Problem):
            grant = job_grant(survey.machine, survey.slurm, job_id, survey.node)
            if not any(row.index in grant for row in fault.rows):
                return False
    _turn_away(survey, job_id, Problem(fault.cause, "the node is drained, so try again"), warn)
    return True


def for_new_order(survey: Survey, job_id: int, reordered: Reordered, warn: Warn) -> None:
    if drains(survey):
        with contextlib.suppress(OSError):
            _REORDERED.write(" ".join(map(str, reordered.job_ids)))
        _drain(survey, reordered.cause, _UNTIL_THEY_END, warn)
    _turn_away(survey, job_id, reordered, warn)
    lift_after_new_order(survey, warn)  # They may have ended meanwhile.


def waits_for_older_jobs(survey: Survey) -> bool:
    older = (_REORDERED.read() or "").split()
    jobs = listed_jobs(survey.slurm, survey.node) if older else []
    return any(str(job.id) in older and job.state != "COMPLETING" for job in jobs)


def lift_after_new_order(survey: Survey, warn: Warn) -> None:
    try:
        if _REORDERED.exists() and not waits_for_older_jobs(survey):
            node = read_node(survey.slurm, survey.node)
            if drain.is_drained_for_fault(node) and node.reason.endswith(_UNTIL_THEY_END):
                drain.lift(survey.slurm, node)
            _REORDERED.remove()
    except Problem as problem:
        warn(f"{survey.node} stays drained: {problem.cause}")


def requeue(survey: Survey, job_id: int, cause: str, warn: Warn) -> None:
    """The job's tasks are left to work the map out themselves, if Slurm cannot requeue it."""
    try:
        if (
            drains(survey)
            and _holds_gpus(survey, job_id)
            and requeue_unstarted(survey.slurm, job_id, survey.node)
        ):
            warn(f"job={job_id} is requeued: {cause}")
            _refuse(job_id, Problem(cause, "the job is back in the queue"))
    except Problem as problem:
        warn(f"job={job_id} is not requeued: {problem.cause}")


def _holds_gpus(survey: Survey, job_id: int) -> bool:
    machine = survey.machine
    return bool(machine.getenv("SLURM_JOB_GPUS") or job_grant(machine, survey.slurm, job_id, survey.node))


def _turn_away(survey: Survey, job_id: int, refusal: Problem, warn: Warn) -> None:
    _refuse(job_id, refusal)
    requeue(survey, job_id, refusal.cause, warn)


def _refuse(job_id: int, refusal: Problem) -> None:
    """A requeue takes a moment, in which the batch script could start. The refusal stops that too."""
    with contextlib.suppress(OSError):
        store.write_refusal(job_id, refusal)


def _drain(survey: Survey, cause: str, cure: str, warn: Warn) -> None:
    try:
        if drain.drain(survey.slurm, survey.node, drain.PROLOG, cause, cure):
            warn(f"drained {survey.node}: {cause}")
    except Problem as problem:
        warn(f"{survey.node} is not drained, though {cause}: {problem.cause}")
