"""The jobs that slurmctld has on one node."""

from __future__ import annotations

import re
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


class Job(TypedDict):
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
