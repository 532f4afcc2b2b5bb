"""Sending a job back to the queue from its Prolog. Live only."""

from __future__ import annotations

import signal

from ..errors import Problem
from .installation import Installation
from .queue import QueuedJob, find_jobs, own_job


def requeue_unstarted(slurm: Installation, job_id: int, node: str) -> bool:
    """False for a job of srun or salloc, which Slurm cannot requeue.

    --no-requeue guards against running a script twice. On the script's own node it has not begun, so
    there we set that flag aside for a moment. On the job's other nodes it may have, and the flag holds.
    """
    parts = _parts_of(slurm, job_id)
    first = parts[0]
    if not first.batch_host:
        return False
    forbidding = [part.name for part in parts if not part.may_requeue]
    if forbidding and first.batch_host != node:
        raise Problem(f"its script has begun on {first.batch_host}, and forbids a requeue", "submit it again")
    # Under PrologFlags=RunInJob, the requeue signals this Prolog too.
    handler = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        _set_flag(slurm, forbidding, 1)
        # Without "Incomplete", it would revive a job that has been cancelled since we looked.
        slurm.run("scontrol", "requeue", "Incomplete", first.name.partition("+")[0])
    finally:
        _set_flag(slurm, forbidding, 0)
        signal.signal(signal.SIGTERM, handler)
    return True


def _parts_of(slurm: Installation, job_id: int) -> list[QueuedJob]:
    """The job, or all components of a heterogeneous one, which can only be requeued whole.

    The id of an array's last task is also the array's. So we use squeue's names, such as 7_2 and 7+1.
    """
    job = own_job(find_jobs(slurm, str(job_id)), job_id)
    if job.state not in ("RUNNING", "CONFIGURING"):
        raise Problem(f"it is {job.state}", 'see "squeue"')
    leader, plus, _ = job.name.partition("+")
    return find_jobs(slurm, leader) if plus else [job]


def _set_flag(slurm: Installation, names: list[str], value: int) -> None:
    for name in names:
        slurm.run("scontrol", "update", f"JobId={name}", f"Requeue={value}")
