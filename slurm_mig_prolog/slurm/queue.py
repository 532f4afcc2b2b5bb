"""The jobs that slurmctld has on one node, and those that wait."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Optional, TypedDict

from ..errors import Problem
from ..system.machine import Machine
from .grants import UnclearGrant, grant_by_name
from .installation import Installation

# No field here is free text of a job's.
_FORMAT = "--format=%A %i %U %T"
_LINE = re.compile(r"^([0-9]{1,10}) ([0-9_+]+) ([0-9]{1,10}) (\w+)$", re.MULTILINE)
# A completing job has already lost its GRES in slurmctld's report.
_WITHOUT_GRANT = ("COMPLETING", "PENDING")

# --gres and --gpus-per-node, --gpus, --gpus-per-task, --gpus-per-socket
_REQUEST_FIELDS = ("tres-per-node", "tres-per-job", "tres-per-task", "tres-per-socket")
# Such as "gres:gpu:2" in 22.05, and later "gres/gpu:a100:2" or "gres/gpu:a100=2".
_GPU_REQUEST = re.compile(r"(?:gres[:/])?(?:gpu|migsize)(?::([^:=]+?))??(?:[:=][0-9]+)?")
_ANY_REQUEST = re.compile(r"\b(?:gpu|shard|mps)\b")


@dataclass(frozen=True)
class RunningJob:
    name: str  # as squeue shows it: 7, 7_2 or 7+0
    user: str
    end_time: str  # such as "2026-03-01T19:33:39", in the system's time zone; empty without a time limit


@dataclass(frozen=True)
class NodeJob:
    name: str  # as squeue shows it: 7, 7_2 or 7+0
    uid: int
    state: str
    minutes_left: int | None  # rounded up; None without a time limit


@dataclass(frozen=True)
class WaitingJob:
    name: str  # each waiting task of an array is a job: 7_1, 7_2
    user: str
    partitions: tuple[str, ...]
    required_nodes: str  # the host list of --nodelist, or empty
    gpu_types: frozenset[str]  # "" stands for a request without a Type


@dataclass(frozen=True)
class FoundJob:
    id: int
    name: str
    user: str
    state: str
    nodes: str  # a host list; empty while it waits
    asks_for_gpus: bool  # or for shards, or MPS


class Job(TypedDict):
    """A job on this node, as a snapshot keeps it: without its owner's name."""

    id: int
    name: str  # as squeue shows it: 7, 7_2 or 7+0
    uid: int
    state: str
    indices: Optional[list[int]]
    fault: Optional[str]  # why the indices are not known


def listed_jobs(slurm: Installation, node: str) -> list[Job]:
    """Live only, and without their indices."""
    listed = slurm.run("squeue", "--noheader", "--all", f"--nodelist={node}", _FORMAT)
    return [
        {"id": int(job_id), "name": name, "uid": int(uid), "state": state, "indices": None, "fault": None}
        for job_id, name, uid, state in _LINE.findall(listed)
    ]


def jobs_with_grants(machine: Machine, slurm: Installation, node: str) -> list[Job]:
    def read() -> list[Job]:
        jobs = sorted(listed_jobs(slurm, node), key=lambda job: job["id"])
        for job in jobs:
            try:
                if job["state"] not in _WITHOUT_GRANT:
                    job["indices"] = grant_by_name(slurm, job["name"], job["id"], node)
            except UnclearGrant as problem:
                job["fault"] = problem.cause
        return jobs

    return machine.ask("queue", node, read, list[Job])


def own_job(jobs: list[Job], job_id: int) -> Job:
    for job in jobs:
        if job["id"] == job_id:
            return job
    raise Problem(f"slurmctld does not list job {job_id} on this node", 'see "squeue"')


def running_jobs(slurm: Installation, node: str) -> list[RunningJob]:
    """Live only. The same jobs as listed_jobs, by their ids."""
    rows = _squeue(slurm, ("JobArrayID", "UserName", "EndTime"), f"--nodelist={node}", "--sort=i")
    return [RunningJob(name, user, end if end[:1].isdigit() else "") for name, user, end in rows]


def node_jobs(slurm: Installation, node: str) -> dict[int, NodeJob]:
    """Live only. The same jobs again, by their ids."""
    rows = _squeue(slurm, ("JobID", "JobArrayID", "UserID", "State", "TimeLeft"), f"--nodelist={node}")
    return {int(job): NodeJob(name, int(uid), state, _minutes(left)) for job, name, uid, state, left in rows}


def _minutes(time_left: str) -> int | None:
    """From "2-03:04:05", "3:04:05" or "4:05". A job that is over its limit has "INVALID"."""
    if found := re.fullmatch(r"(?:([0-9]+)-)?(?:([0-9]+):)?([0-9]+):[0-9]+", time_left):
        days, hours, minutes = map(int, found.groups("0"))
        return (days * 24 + hours) * 60 + minutes + 1
    return 1 if time_left == "INVALID" else None


def waiting_jobs(slurm: Installation) -> list[WaitingJob]:
    """Live only. The cluster's pending jobs that ask for GPUs, held ones too, with one call of squeue."""
    fields = ("JobArrayID", "UserName", "Partition", "ReqNodes", *_REQUEST_FIELDS)
    jobs = []
    for name, user, partitions, nodes, *requests in _squeue(slurm, fields, "--states=PD", "--array"):
        if gpu_types := requested_types(",".join(requests)):
            jobs.append(WaitingJob(name, user, tuple(partitions.split(",")), nodes, gpu_types))
    return jobs


def find_jobs(slurm: Installation, name: str) -> list[FoundJob]:
    """Live only. The id of an array, or of a heterogeneous job, stands for all its members."""
    fields = ("JobID", "JobArrayID", "UserName", "State", "NodeList", *_REQUEST_FIELDS)
    # For one unknown id squeue fails, as it does when slurmctld is down. For a list it prints nothing.
    rows = _squeue(slurm, fields, f"--jobs={name},{name}", "--sort=i")
    return [
        FoundJob(int(job_id), name, user, state, nodes, bool(_ANY_REQUEST.search(",".join(requests))))
        for job_id, name, user, state, nodes, *requests in rows
    ]


def requested_types(requests: str) -> frozenset[str]:
    """The GPU Types in a value such as "gres/gpu:1g.10gb:2,gres/nic:1"."""
    matches = map(_GPU_REQUEST.fullmatch, requests.split(","))
    return frozenset(match[1] or "" for match in matches if match)


def _squeue(slurm: Installation, fields: tuple[str, ...], *options: str) -> list[list[str]]:
    # A width of 0 cuts nothing off.
    columns = ",".join(f"{field}:0|" for field in fields)
    listed = slurm.run("squeue", "--noheader", "--all", f"--Format={columns}", *options)
    rows = (line.split("|")[:-1] for line in listed.splitlines())
    return [row for row in rows if len(row) == len(fields)]
