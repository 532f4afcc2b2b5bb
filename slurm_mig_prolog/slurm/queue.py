"""The one reader of squeue. Live only."""

from __future__ import annotations

import os
import pwd
import re
from typing import NamedTuple

from ..errors import Problem
from .installation import Installation

_FIELDS = (
    "JobID",
    "JobArrayID",
    "UserID",
    "State",
    "Reason",
    "NodeList",
    "ReqNodes",
    "Partition",
    "EndTime",
    "BatchFlag",
    "BatchHost",
    "Requeue",
    "tres-per-node",  # --gres and --gpus-per-node
    "tres-per-job",  # --gpus
    "tres-per-task",
    "tres-per-socket",
)
# Such as "gres:gpu:2" in 22.05, and later "gres/gpu:a100:2" or "gres/gpu:a100=2".
_REQUEST = re.compile(r"(?:gres[:/])?(\w+)(?::([^:=]+?))??(?:[:=][0-9]+)?")


class QueuedJob(NamedTuple):
    id: int
    name: str  # as squeue shows it: 7, 7_2 or 7+0
    uid: int
    state: str
    reason: str  # why it waits
    nodes: str  # a host list; empty while it waits
    required_nodes: str  # the host list of --nodelist, or empty
    partitions: tuple[str, ...]
    end_time: str  # such as "2026-03-01T19:33:39", in the system's time zone; empty without a time limit
    requests: tuple[str, ...]  # such as ("gres/gpu:1g.10gb:2", "gres/nic:1")
    batch_host: str = ""  # where its script runs; empty for a job of srun or salloc
    may_requeue: bool = True

    @property
    def user(self) -> str:
        """Looked up only on demand, so that a hook never waits for a directory server."""
        try:
            return pwd.getpwuid(self.uid).pw_name
        except KeyError:
            return str(self.uid)

    def types_of(self, *resources: str) -> frozenset[str]:
        """Those that it asks for. The empty Type stands for a request that names none."""
        requests = filter(None, map(_REQUEST.fullmatch, self.requests))
        return frozenset(request[2] or "" for request in requests if request[1] in resources)

    @property
    def asks_for_gpus(self) -> bool:
        """Or for shards, or MPS."""
        return any(re.search(r"\b(?:gpu|shard|mps)\b", request) for request in self.requests)


def read_jobs(slurm: Installation, *filters: str) -> list[QueuedJob]:
    """This cluster's jobs, by id. The filters are options of squeue, such as --states=PD."""
    # No text of a job's can hold this separator. A width of 0 cuts nothing off.
    separator = f"|{os.urandom(6).hex()}|"
    columns = ",".join(f"{field}:0{separator}" for field in _FIELDS)
    listed = slurm.run("squeue", "--noheader", "--all", "--local", f"--Format={columns}", *filters)
    cells = listed.split(separator)[:-1]
    rows = (cells[start : start + len(_FIELDS)] for start in range(0, len(cells), len(_FIELDS)))
    jobs = [_job(dict(zip(_FIELDS, row))) for row in rows]
    # In a federation, a job that another cluster has started stays here as REVOKED.
    return sorted((job for job in jobs if job.state != "REVOKED"), key=lambda job: job.id)


def listed_jobs(slurm: Installation, node: str) -> list[QueuedJob]:
    """The jobs on a node."""
    return read_jobs(slurm, f"--nodelist={node}")


def find_jobs(slurm: Installation, name: str) -> list[QueuedJob]:
    """The id of an array, or of a heterogeneous job, stands for all its members."""
    # For one unknown id squeue fails, as it does when slurmctld is down. For a list it prints nothing.
    return read_jobs(slurm, f"--jobs={name},{name}")


def own_job(jobs: list[QueuedJob], job_id: int) -> QueuedJob:
    for job in jobs:
        if job.id == job_id:
            return job
    raise Problem(f"slurmctld does not list job {job_id} on this node", 'see "squeue"')


def _job(row: dict[str, str]) -> QueuedJob:
    requests = ",".join(value for field, value in row.items() if field.startswith("tres-") and value != "N/A")
    return QueuedJob(
        id=int(row["JobID"]),
        name=row["JobArrayID"],
        uid=int(row["UserID"]) % 2**32,  # 22.05 and 24.11 print a uid from 2**31 as a negative number.
        state=row["State"],
        reason=row["Reason"],
        nodes=row["NodeList"],
        required_nodes=row["ReqNodes"],
        partitions=tuple(row["Partition"].split(",")),
        end_time=row["EndTime"] if row["EndTime"][:1].isdigit() else "",
        requests=tuple(filter(None, requests.split(","))),
        batch_host="" if row["BatchFlag"] == "0" else row["BatchHost"],
        may_requeue=row["Requeue"] != "0",
    )
