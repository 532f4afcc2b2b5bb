"""Show which job and which processes are on each device, and flag strays.

  NOT GRANTED  the process's job was given other devices
  NO JOB       the process belongs to no running job
  unchecked    its job, or that job's grant, is not known
  idle         the job holds the device, but has no process on it
  ?            the driver does not tell

Run it on the node, as root to see everything. The exit status is 1 if a
process is NOT GRANTED or has NO JOB.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from ...admin.jobs.names import program_name, user_name
from ...admin.jobs.occupancy import DeviceUse, GrantStatus, read_occupancy
from ...admin.own_node import require_own_node
from ...nodemap.survey import Survey
from ...slurm.daemons import running_slurmd
from ...slurm.queue import Job
from ...system.machine import Machine
from ..output import say, show_json, show_table
from ..render.rows import profile_text, row_json

_HEADERS = ["INDEX", "GPU", "GI", "PROFILE", "USED", "JOB", "USER", "PID", "PROGRAM", "MEMORY", "STATUS"]
_SPARE = ["GI", "GPU", "MEMORY", "PROGRAM", "PROFILE", "USED", "USER"]
_WORDS = {
    GrantStatus.GRANTED: "ok",
    GrantStatus.NOT_GRANTED: "NOT GRANTED",
    GrantStatus.NO_JOB: "NO JOB",
    GrantStatus.UNKNOWN: "unchecked",
}
_MAX_NOTICES = 5


def configure(parser: argparse.ArgumentParser) -> None:
    pass


def record(survey: Survey) -> None:
    # Where slurmd is down, slurmctld is often out of reach too, and squeue takes long to give up.
    read_occupancy(survey, ask_slurmctld=running_slurmd(survey.machine) is not None)


def run(arguments: argparse.Namespace, survey: Survey) -> int:
    require_own_node(survey)
    machine, occupancy = survey.machine, read_occupancy(survey)
    jobs, findings = occupancy.jobs, occupancy.findings
    if arguments.json:
        devices = [_device_json(machine, device) for device in occupancy.devices]
        show_json(
            {"node": survey.node, "devices": devices, "findings": findings, "notices": occupancy.notices}
        )
        return int(bool(findings))
    lines = [line for device in occupancy.devices for line in _lines(machine, device, jobs)]
    indexed = any(device.row.index is not None for device in occupancy.devices)
    show_table(_HEADERS, lines, _SPARE if indexed else ["INDEX", *_SPARE[2:]])
    for message in occupancy.notices[:_MAX_NOTICES]:
        say(message)
    if len(occupancy.notices) > _MAX_NOTICES:
        say(f"and {len(occupancy.notices) - _MAX_NOTICES} more such messages; --json has them all")
    for message in findings:
        say(message)
    return int(bool(findings))


def _lines(machine: Machine, device: DeviceUse, jobs: dict[int, Job]) -> Iterator[list[object]]:
    """A line for each process, and for each job that has none here."""
    row, known = device.row, device.processes is not None
    total = "" if row.memory_mib is None else f"/{row.memory_mib}"
    used = "?" if device.used_mib is None else f"{device.used_mib}{total} MiB"
    place = [row.index, row.minor, row.gi, profile_text(row), used]
    for process in device.processes or ():
        job = jobs[process.job]["name"] if process.job in jobs else process.job
        memory = "?" if process.memory_mib is None else f"{process.memory_mib} MiB"
        who = [
            job,
            user_name(machine, process.uid) or process.uid,
            process.pid,
            program_name(machine, process.pid),
        ]
        yield [*place, *who, memory, _WORDS[process.status]]
    busy = {process.job for process in device.processes or ()}
    for idle in (job for job in device.jobs if job["id"] not in busy):
        user = user_name(machine, idle["uid"]) or idle["uid"]
        yield [*place, idle["name"], user, None if known else "?", None, None, "idle" if known else None]
    if not device.jobs and not device.processes:
        yield [*place, None, None, None if known else "?", None, None, None]


def _device_json(machine: Machine, device: DeviceUse) -> dict[str, Any]:
    jobs = [
        {
            "id": job["id"],
            "squeue_id": job["name"],
            "state": job["state"],
            "uid": job["uid"],
            "user": user_name(machine, job["uid"]),
        }
        for job in device.jobs
    ]
    processes = [
        {
            **asdict(process),
            "program": program_name(machine, process.pid),
            "user": user_name(machine, process.uid),
        }
        for process in device.processes or ()
    ]
    return {
        **row_json(device.row),
        "used_mib": device.used_mib,
        "jobs": jobs,
        "processes": None if device.processes is None else processes,
    }
