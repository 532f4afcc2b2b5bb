"""A job's GRES indices on one node, as slurmctld reports them.

scontrol prints a job's name, comment and paths as they are, line breaks included, so its owner can
imitate any line of the report, though not remove one. We therefore never split a report into
records: we ask in a way that gives one record, and refuse it if it has two lines for the node.
"""

from __future__ import annotations

import os
import re
from typing import Optional, TypedDict

from ..errors import Problem
from . import hostlist
from .installation import Installation
from .queue import find_jobs, listed_jobs
from .shared_grant import ask_once
from .syntax import whole_number
from .task import parse_indices

_HEADER = re.compile(r"^JobId=", re.MULTILINE)
_NODE_LINE = re.compile(r"^ +Nodes=(\S+) CPU_IDs=\S* Mem=\S* GRES=(\S*)", re.MULTILINE)
# Shards and MPS count in the GPUs' order. Later versions show a share of each, as in "(0/4,1/4)".
_DEVICES = re.compile(r"(?:^|,)(?:gpu|shard|mps)(?::[^(),]*)?\((?:IDX:([-,0-9]+)|([0-9]+/[0-9/,]+))\)")
# A completing job has already lost its GRES in slurmctld's report.
_WITHOUT_GRANT = ("COMPLETING", "PENDING")


class Job(TypedDict):
    """A job on this node, as a snapshot keeps it: without its owner's name."""

    id: int
    name: str  # as squeue shows it: 7, 7_2 or 7+0
    uid: int
    state: str
    indices: Optional[list[int]]
    fault: Optional[str]  # why the indices are not known


class UnclearGrant(Problem):
    """slurmctld answered, but not with one line for this job and node."""


def job_grant(slurm: Installation, job_id: int, node: str, prolog_time: int | None = None) -> list[int]:
    """With the time of the job's Prolog, its tasks on this node share one answer."""

    def read() -> list[int]:
        report = job_report(slurm, str(job_id))
        # An array's id, or the first of a heterogeneous job, also brings up the other members.
        if len(_HEADER.findall(report)) > 1:
            names = [job.name for job in find_jobs(slurm, str(job_id)) if job.id == job_id and job.nodes]
            report = job_report(slurm, names[0]) if names else ""
        return parse_grant(report, job_id, node)

    def read_shared() -> list[int]:
        return ask_once(job_id, prolog_time, slurm.timeout, read) if prolog_time else read()

    return slurm.machine.ask("grant", f"{job_id} {node}", read_shared, list[int])


def own_running_grant(slurm: Installation, job_id: int, node: str) -> list[int]:
    """No indices unless the job is the caller's, and runs here. A shell can outlive its job."""

    def read() -> list[int]:
        for job in listed_jobs(slurm, node):
            if (job.id, job.uid, job.state) == (job_id, os.getuid(), "RUNNING"):
                return grant_by_name(slurm, job.name, job_id, node)
        return []

    return slurm.machine.ask("own grant", f"{job_id} {node}", read, list[int])


def jobs_with_grants(slurm: Installation, node: str) -> list[Job]:
    def read() -> list[Job]:
        jobs = []
        for job in listed_jobs(slurm, node):
            indices, fault = None, None
            try:
                if job.state not in _WITHOUT_GRANT:
                    indices = grant_by_name(slurm, job.name, job.id, node)
            except UnclearGrant as problem:
                fault = problem.cause
            jobs.append(
                Job(id=job.id, name=job.name, uid=job.uid, state=job.state, indices=indices, fault=fault)
            )
        return jobs

    return slurm.machine.ask("queue", node, read, list[Job])


def grant_by_name(slurm: Installation, name: str, job_id: int, node: str) -> list[int]:
    """Live only. `name` is squeue's, such as 7, 7_2 or 7+0, which stands for one job alone."""
    return parse_grant(job_report(slurm, name), job_id, node)


def parse_grant(report: str, job_id: int, node: str) -> list[int]:
    """The indices in a report of one job."""
    return sorted(parse_shares(report, job_id, node))


def parse_shares(report: str, job_id: int, node: str) -> dict[int, int | None]:
    """For each of the job's indices, its number of shards. None where Slurm gives only the index."""
    lines = _NODE_LINE.findall(report) if report.startswith(f"JobId={job_id} ") else []
    try:
        grants = [gres for nodes, gres in lines if hostlist.position(nodes, node) is not None]
    except Problem:
        raise _imitated(job_id) from None
    if len(grants) > 1:
        raise _imitated(job_id)
    if not grants:
        raise UnclearGrant(f"slurmctld does not list this node for job {job_id}", "submit the job again")
    held: dict[int, int | None] = {}
    for ranges, shares in _DEVICES.findall(grants[0]):
        held.update(dict.fromkeys(parse_indices(ranges) if ranges else ()))
        counts = (whole_number(share.partition("/")[0]) for share in shares.split(","))
        held.update((index, count) for index, count in enumerate(counts) if count)
    return held


def asks_for_gpus(report: str) -> bool:
    """A job with --exclusive holds GPUs without asking for any."""
    return bool(
        re.search(r"^ +(TresPer\w+=\S*gres[/:](gpu|shard)|NtasksPerTRES[=:][1-9])", report, re.MULTILINE)
    )


def has_gpus_without_indices(report: str) -> bool:
    """slurmctld grants a count, as in gpu(CNT:1), where it knows no device files."""
    return any(re.search(r"(^|,)gpu[^(),]*\(CNT:[1-9]", gres) for _, gres in _NODE_LINE.findall(report))


def job_report(slurm: Installation, name: str) -> str:
    return slurm.show("job", name)


def _imitated(job_id: int) -> Problem:
    return UnclearGrant(
        f"scontrol lists this node twice for job {job_id}", "keep line breaks out of job options"
    )
