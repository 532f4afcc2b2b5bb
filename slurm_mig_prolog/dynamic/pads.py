"""Pads: root's sleeping jobs, which hold the shards that a fragmented GPU has no room for.

A pad is an ordinary job, so the site's policies apply to it. It therefore asks for little: one minute,
which fits every MaxWall and ends before the next reservation. Once it runs, we set its real end.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ..errors import Problem
from ..slurm.installation import Installation
from ..slurm.queue import QueuedJob, read_jobs
from .names import PAD_PARTITION, dynamic_type
from .reservations import reservations_to_try, seconds

PAD_QOS = "migpad"

_YEAR_MINUTES = 365 * 24 * 60  # if no job has a time limit
# Why a pending pad waits when only a completing job, or another pad, is in its way.
_PASSING_REASONS = ("None", "Resources", "Priority", "Nodes required")


class Pad(NamedTuple):
    shards: int
    end: float  # in seconds since the epoch


class PadRefused(Problem):
    """slurmctld answered, and did not take the pad."""


def end_beside(jobs: Iterable[QueuedJob], most_minutes: int | None = None) -> float:
    """When a pad ends: with the first of the jobs on its GPU, since the free space changes then.

    Backfill plans by this time. A pad that outlasted the jobs could let a large job starve.
    """
    now = time.time()
    ends = [seconds(job.end_time) for job in jobs if job.end_time]
    return max(now + 60, min([*ends, now + 60 * (most_minutes or _YEAR_MINUTES)]))


def set_pads(slurm: Installation, node: str, wanted: Mapping[int, Pad]) -> bool:
    """Leave each GPU, by its minor, with the pad that it needs, and with no other. True if they all run.

    Slurm starts no job on a node while one is completing there. So whether we run in an Epilog or cancel
    a pad, the new pad is waiting by the time that the shards are free, and it has the highest priority.
    """
    present = present_pads(slurm, node)
    kept: list[QueuedJob] = []
    all_run = True
    for minor, pad in wanted.items():
        gres = f"shard:{dynamic_type(minor)}:{pad.shards}"
        fitting = [job for job in present if _fits(job, gres)]
        if started := next((job for job in fitting if job.state != "PENDING"), None):
            kept.append(started)
            _set_end(slurm, started, pad.end)
            continue
        all_run = False
        if any(not is_blocked(job) for job in fitting):
            kept += fitting
        else:
            for reservations in reservations_to_try(slurm, node):
                _submit(slurm, node, gres, reservations)
    if surplus := [job.name for job in present if job not in kept]:
        slurm.run("scancel", "--quiet", *surplus)
    return all_run


def present_pads(slurm: Installation, node: str) -> list[QueuedJob]:
    only_ours = ("--user=root", f"--partition={PAD_PARTITION}", f"--name={_name(node)}")
    return read_jobs(slurm, *only_ours, "--states=PENDING,CONFIGURING,RUNNING")


def is_blocked(pad: QueuedJob) -> bool:
    return pad.state == "PENDING" and not pad.reason.startswith(_PASSING_REASONS)


def pad_options(gres: str) -> list[str]:
    """Those for sbatch that are the same on every node."""
    return [
        f"--partition={PAD_PARTITION}",
        f"--gres={gres}",
        "--gres-flags=disable-binding",  # Any core will do.
        "--time=1",
        "--priority=TOP",
        "--mem=64M",  # Slurm may enforce it, and the TaskProlog counts too.
        "--no-requeue",
        "--chdir=/",
        "--output=/dev/null",
        "--wrap=exec /bin/sleep 2147483647",
    ]


def lacks_qos(problem: Problem) -> bool:
    """Whether sbatch failed because the pads' QOS does not exist, or root may not use it."""
    return "Invalid qos" in problem.cause


def _fits(pad: QueuedJob, gres: str) -> bool:
    """One that runs without a time limit is replaced, since it would be in the way of backfill for ever."""
    return f"gres/{gres}" in pad.requests and (pad.state == "PENDING" or bool(pad.end_time))


def _submit(slurm: Installation, node: str, gres: str, reservations: str) -> None:
    options = [f"--job-name={_name(node)}", f"--nodelist={node}", *pad_options(gres)]
    options += [f"--reservation={reservations}"] if reservations else []
    try:
        try:
            slurm.run("sbatch", f"--qos={PAD_QOS}", *options)
        except Problem as problem:
            if not lacks_qos(problem):
                raise
            slurm.run("sbatch", *options)
    except Problem as problem:
        _, was_answered, answer = problem.cause.rstrip('"').partition("submission failed: ")
        if was_answered and "Unable to contact" not in answer and "timed out" not in answer:
            raise PadRefused(f"slurmctld refuses a pad: {answer}") from None
        raise


def _set_end(slurm: Installation, pad: QueuedJob, end: float) -> None:
    """No limit binds root here. A running pad needs no reservation, and would keep it from being deleted."""
    # Not EndTime=, which leaves slurmctld's count of running time wrong (24.11).
    if pad.state == "RUNNING" and (minutes := int((end - seconds(pad.end_time)) // 60)):
        slurm.run("scontrol", "update", f"JobId={pad.name}", f"TimeLimit={minutes:+}", "Reservation=")


def _name(node: str) -> str:
    return f"pad-{node}"
