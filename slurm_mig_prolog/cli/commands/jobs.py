"""Show which jobs and processes are on each device of this node.

  NOT GRANTED  the process's job was given other devices
  NO JOB       the process belongs to no running job
  unchecked    its job, or that job's grant, is not known
  idle         the job holds the device, but has no process on it
  ?            the driver does not tell

With a JOBID, it shows only that job's devices, the CUDA_VISIBLE_DEVICES of each
of its processes, and what to do next.

Run it on the node, as root to see everything. The exit status is 1 if a
process is NOT GRANTED, has NO JOB, or started with a WRONG value.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from ...admin.jobs.names import program_name, user_name
from ...admin.jobs.occupancy import DeviceUse, GrantStatus, Occupancy, read_occupancy
from ...admin.jobs.one_job import JobView, view_job
from ...admin.nodes import require_own_node
from ...errors import WrongCall
from ...nodemap.survey import Survey
from ...slurm.daemons import running_slurmd
from ...slurm.grants import Job
from ...system.machine import Machine
from ..output import say, show, show_json, show_table
from ..render.advice import show_next_step
from ..render.rows import profile_text, row_json

_HEADERS = ["INDEX", "GPU", "GI", "PROFILE", "USED", "JOB", "USER", "PID", "PROGRAM", "MEMORY", "STATUS"]
_SPARE = ["GI", "GPU", "MEMORY", "PROGRAM", "PROFILE", "USED", "USER"]
_WORDS = {
    GrantStatus.GRANTED: "ok",
    GrantStatus.NOT_GRANTED: "NOT GRANTED",
    GrantStatus.NO_JOB: "NO JOB",
    GrantStatus.UNKNOWN: "unchecked",
}
_VALUE_WORDS = {True: "ok", False: "WRONG", None: "unchecked"}
_MAX_NOTICES = 5


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", nargs="?", metavar="JOBID", help="look at this running job only")


def record(survey: Survey) -> None:
    # Where slurmd is down, slurmctld is often out of reach too, and squeue takes long to give up.
    read_occupancy(survey, ask_slurmctld=running_slurmd(survey.machine) is not None)


def run(arguments: argparse.Namespace, survey: Survey) -> int:
    require_own_node(survey)
    if arguments.job is not None and arguments.snapshot is not None:
        raise WrongCall("a snapshot does not hold a job's variables", "leave out JOBID or --snapshot")
    view = None if arguments.job is None else view_job(survey, arguments.job)
    machine, occupancy = survey.machine, view.occupancy if view else read_occupancy(survey)
    if arguments.json:
        show_json(
            {
                "node": survey.node,
                "devices": [_device_json(machine, device) for device in occupancy.devices],
                "findings": occupancy.findings,
                "notices": occupancy.notices,
                **({"job": _job_json(machine, view)} if view else {}),
            }
        )
    else:
        _show(machine, occupancy, view)
    return 1 if occupancy.findings or (view and view.has_wrong_value) else 0


def _show(machine: Machine, occupancy: Occupancy, view: JobView | None) -> None:
    devices = [device for device in occupancy.devices if not device.is_hidden]
    if devices:
        indexed = any(device.row.index is not None for device in devices)
        lines = [line for device in devices for line in _lines(machine, device, occupancy.jobs)]
        show_table(_HEADERS, lines, _SPARE if indexed else ["INDEX", *_SPARE[2:]])
    if view:
        if devices:
            show()
        _show_job(machine, view)
    sys.stdout.flush()
    for message in occupancy.notices[:_MAX_NOTICES]:
        say(message)
    if len(occupancy.notices) > _MAX_NOTICES:
        say(f"and {len(occupancy.notices) - _MAX_NOTICES} more such messages; --json has them all")
    for message in occupancy.findings:
        say(message)


def _show_job(machine: Machine, view: JobView) -> None:
    if view.processes:
        rows = [
            [
                p.pid,
                program_name(machine, p.pid),
                _VALUE_WORDS[p.is_right],
                "(unset)" if p.value is None else p.value,
            ]
            for p in view.processes
        ]
        show_table(["PID", "PROGRAM", "VALUE", "CUDA_VISIBLE_DEVICES AT ITS START"], rows)
        show()
    show_next_step(view.next_step)


def _job_json(machine: Machine, view: JobView) -> dict[str, Any]:
    return {
        "id": view.job.id,
        "squeue_id": view.job.name,
        "user": view.job.user,
        "processes": [{**asdict(p), "program": program_name(machine, p.pid)} for p in view.processes],
        "next_step": str(view.next_step),
    }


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
