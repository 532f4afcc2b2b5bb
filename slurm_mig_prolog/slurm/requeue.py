"""Sending a job back to the queue from its Prolog. Live only."""

from __future__ import annotations

import signal

from ..errors import Problem
from .installation import Installation

_FIELDS = "--Format=JobID:0|,JobArrayID:0|,BatchFlag:0|,BatchHost:0|,Requeue:0|"


def requeue_unstarted(slurm: Installation, job_id: int, node: str) -> bool:
    """False for a job of srun or salloc, which Slurm cannot requeue.

    --no-requeue guards against running a script twice. On the script's own node it has not begun, so
    there we set that flag aside for a moment. On the job's other nodes it may have, and the flag holds.
    """
    parts = _parts_of(slurm, job_id)
    _, name, is_batch, batch_host, _ = parts[0]
    if is_batch == "0":
        return False
    forbidding = [name for _, name, _, _, may_requeue in parts if may_requeue == "0"]
    if forbidding and batch_host != node:
        raise Problem(f"its script has begun on {batch_host}, and it forbids a requeue", "submit it again")
    # Under PrologFlags=RunInJob, the requeue signals this Prolog too.
    handler = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        _set_flag(slurm, forbidding, 1)
        slurm.run("scontrol", "requeue", name.partition("+")[0])
    finally:
        _set_flag(slurm, forbidding, 0)
        signal.signal(signal.SIGTERM, handler)
    return True


def _parts_of(slurm: Installation, job_id: int) -> list[list[str]]:
    """The job, or all components of a heterogeneous one, which can only be requeued whole.

    The id of an array's last task is also the array's. So we use squeue's names, such as 7_2 and 7+1.
    """

    def listed(name: str) -> list[list[str]]:
        text = slurm.run("squeue", "--noheader", "--all", f"--jobs={name}", "--states=R,CF", _FIELDS)
        return [line.split("|")[:-1] for line in text.splitlines()]

    own = [job for job in listed(str(job_id)) if job[0] == str(job_id)]
    if not own:
        raise Problem(f"slurmctld does not list job {job_id} as running", 'see "squeue"')
    leader, plus, _ = own[0][1].partition("+")
    return sorted(listed(leader), key=lambda job: int(job[0])) if plus else own


def _set_flag(slurm: Installation, names: list[str], value: int) -> None:
    for name in names:
        slurm.run("scontrol", "update", f"JobId={name}", f"Requeue={value}")
