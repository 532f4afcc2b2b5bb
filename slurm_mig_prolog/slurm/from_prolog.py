"""What our Prolog does when a job cannot run here now. Where Slurm does not obey, that is only logged."""

from __future__ import annotations

from ..errors import Problem
from ..system.syslog import WARNING, log
from . import drain
from .grants import job_grant
from .installation import Installation
from .requeue import requeue_unstarted


def warn(message: str) -> None:
    log(drain.PROLOG, WARNING, message)


def drain_node(slurm: Installation, node: str, cause: str, cure: str) -> None:
    try:
        if drain.drain(slurm, node, drain.PROLOG, cause, cure):
            warn(f"drained {node}: {cause}")
    except Problem as problem:
        warn(f"{node} is not drained, though {cause}: {problem.cause}")


def requeue_job(
    slurm: Installation, job_id: int, node: str, cause: str, only_with_gpus: bool = False
) -> bool:
    """Returns whether the job is back in the queue. Slurm can requeue only a batch job."""
    try:
        if only_with_gpus and not holds_gpus(slurm, job_id, node):
            return False
        if requeue_unstarted(slurm, job_id, node):
            warn(f"job={job_id} is requeued: {cause}")
            return True
    except Problem as problem:
        warn(f"job={job_id} is not requeued: {problem.cause}")
    return False


def holds_gpus(slurm: Installation, job_id: int, node: str) -> bool:
    """Just after slurmctld has restarted, a job's hooks may get no SLURM_JOB_GPUS (24.11, 26.05)."""
    return bool(slurm.machine.getenv("SLURM_JOB_GPUS") or job_grant(slurm, job_id, node))
