"""The job that a process belongs to, from what it cannot forge: its cgroup, or a slurmstepd above it."""

from __future__ import annotations

import os
import re
from typing import Optional, TypedDict

import psutil

from ..system.machine import Machine, text_or_empty
from .daemons import slurm_processes_of_root
from .syntax import whole_number
from .task import step_title

# Anchored at the root: deeper down, systemd lets users name cgroups of their own.
# Under cgroup v2, 26.05 names a job's cgroup by its SLUID, so only its slurmstepd tells the id.
_JOB_CGROUP = re.compile(
    r"^[0-9]+:[^:\n]*:/(?:slurm[^/\n]*/uid_[0-9]+|[^/\n]+\.slice/[^/\n]*slurmstepd\.scope)"
    r"/(job_[0-9]+|s[0-9A-Z]{13})(?:/|$)",
    re.MULTILINE,
)


class Owner(TypedDict):
    pid: int
    uid: Optional[int]
    job: Optional[int]
    hidden: bool  # /proc does not show us enough to say that it has no job


def read_owners(machine: Machine, pids: list[int]) -> dict[int, Owner]:
    """A process that has ended meanwhile is left out."""

    def read() -> list[Owner]:
        stepds = {
            pid: job
            for pid, line in slurm_processes_of_root()
            if (job := whole_number((step_title(line) or "").partition(".")[0]))
        }
        cgroups = {name: job for pid, job in stepds.items() if (name := _job_cgroup_of(pid))}
        owners = [_owner(pid, stepds, cgroups) for pid in pids]
        return [owner for owner in owners if _exists(owner["pid"])]

    return {owner["pid"]: owner for owner in machine.ask("owners", "", read, list[Owner])}


def job_cgroup(cgroups: str) -> str | None:
    """The "job_5", or the SLUID, in the text of /proc/PID/cgroup."""
    found = _JOB_CGROUP.search(cgroups)
    return found[1] if found else None


def _owner(pid: int, stepds: dict[int, int], cgroups: dict[str, int]) -> Owner:
    name = _job_cgroup_of(pid) or ""
    job = cgroups.get(name) or whole_number(name.removeprefix("job_"))
    owner: Owner = {"pid": pid, "uid": None, "job": job, "hidden": False}
    try:
        owner["uid"] = psutil.Process(pid).uids().real
        seen = set()
        while pid and pid not in seen and not owner["job"]:
            seen.add(pid)
            owner["job"] = stepds.get(pid)
            pid = psutil.Process(pid).ppid()
    except (psutil.Error, OSError):
        owner["hidden"] = not owner["job"]
    return owner


def _job_cgroup_of(pid: int) -> str | None:
    return job_cgroup(text_or_empty(f"/proc/{pid}/cgroup"))


def _exists(pid: int) -> bool:
    """psutil.pid_exists looks in /proc, where hidepid hides other users' processes."""
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True
