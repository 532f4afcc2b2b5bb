"""OnBrokenDevice=drain: take a node with a broken device out of service, before it empties the queue."""

from __future__ import annotations

from collections.abc import Mapping

from ..nodemap.model import Row
from ..nodemap.survey import Survey
from ..slurm.grants import grant_by_name
from ..slurm.node_record import read_node
from ..slurm.queue import listed_jobs, own_job


def drain(survey: Survey, reason: str) -> bool:
    """False if the node is already out of service. Its reason then stays, since it may be someone else's."""
    if read_node(survey.slurm, survey.node).is_out_of_service:
        return False
    # scontrol drops a quote at either end of a reason.
    reason = reason.replace('"', "'")
    survey.slurm.run("scontrol", "update", f"NodeName={survey.node}", "State=DRAIN", f"Reason={reason}")
    return True


def requeue_if_holding(survey: Survey, job_id: int, broken: Mapping[Row, str]) -> bool:
    """Raises a Problem for a job that Slurm cannot requeue: one of srun or salloc, or with --no-requeue."""
    # The id of an array's last task is also the array's, so use the name, such as 7_2.
    name = own_job(listed_jobs(survey.slurm, survey.node), job_id).name
    grant = grant_by_name(survey.slurm, name, job_id, survey.node)
    if not any(row.index in grant for row in broken):
        return False
    # A heterogeneous job, such as 7+1, can only be requeued whole.
    survey.slurm.run("scontrol", "requeue", name.partition("+")[0])
    return True
