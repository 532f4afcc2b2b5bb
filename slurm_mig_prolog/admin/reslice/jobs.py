"""The jobs that a reslice concerns: those that it waits for, and those that wait for a Type that it ends."""

from __future__ import annotations

from collections.abc import Mapping

from ...dynamic.offers import NodeOffers, asked_types, offers_by_node, waiting_jobs
from ...slurm import hostlist
from ...slurm.installation import Installation
from ...slurm.order import UNTYPED
from ...slurm.queue import QueuedJob, listed_jobs
from ..words import counted, first_of

MOST_NAMED = 8


def jobs_to_wait_for(slurm: Installation, node: str) -> str:
    jobs = listed_jobs(slurm, node)
    if not jobs:
        return "its jobs (it has none now)"
    last = max(jobs, key=lambda job: (not job.end_time, job.end_time))
    return f"its {counted(len(jobs), 'job')} ({owner_and_end(last)})"


def owner_and_end(job: QueuedJob) -> str:
    end = f"may run until {job.end_time}" if job.end_time else "has no time limit"
    return f"job {job.name} of {job.user} {end}"


def stranded_jobs(slurm: Installation, node: NodeOffers, new_counts: Mapping[str, int]) -> list[str]:
    """A warning for each Type that waiting jobs ask for, and will find on no node that they can use."""
    new_types = {kind.lower() for kind in new_counts}
    ending = [kind for kind in node.offered_gpus if kind != UNTYPED and kind.lower() not in new_types]
    if not ending:
        return []
    waiting = waiting_jobs(slurm)
    others = [other for other in offers_by_node(slurm).values() if other.name != node.name]
    warnings = []
    for kind in ending:
        partitions = {
            name for other in others if other.offered_gpus.get(kind) for name in other.partition_names
        }
        jobs = [job for job in waiting if kind in asked_types(job) and _needs(job, node, partitions)]
        if jobs:
            names = first_of([f"{job.name} ({job.user})" for job in jobs], MOST_NAMED)
            warnings.append(
                f"Slurm will hold {counted(len(jobs), 'waiting job')} as BadConstraints, since the "
                f"Type {kind} will be gone: {names}"
            )
    return warnings


def _needs(job: QueuedJob, node: NodeOffers, other_partitions: set[str]) -> bool:
    """Whether the job can get its Type only on this node."""
    if job.required_nodes and hostlist.position(job.required_nodes, node.name) is not None:
        return True
    can_run_here = not node.partition_names.isdisjoint(job.partitions)
    return can_run_here and other_partitions.isdisjoint(job.partitions)
