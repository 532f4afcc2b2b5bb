"""A running job, seen from outside it: its devices, and the CUDA_VISIBLE_DEVICES of its processes.

The variables are the job's own words. We show and compare them, and trust them for nothing.
"""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass, replace

import psutil

from ...binding.decision import VARIABLE
from ...errors import Problem, WrongCall, quoted
from ...nodemap.model import Row
from ...nodemap.survey import Survey
from ...slurm import hostlist
from ...slurm.installation import Installation
from ...slurm.owners import read_owners
from ...slurm.queue import QueuedJob, find_jobs
from ...system.child import in_child
from ...system.machine import Machine
from ..devices import is_uuid
from ..execute.command import environment_at_start
from ..explain.advice import ADD_GRES, NextStep, after_overwriting, why_no_task_is_bound
from .occupancy import Occupancy, read_occupancy


@dataclass(frozen=True)
class JobProcess:
    pid: int
    value: str | None  # its CUDA_VISIBLE_DEVICES when it started
    is_right: bool | None  # None where the job's devices are not known


@dataclass(frozen=True)
class JobView:
    job: QueuedJob
    occupancy: Occupancy  # only the devices that the job holds, or has processes on
    processes: list[JobProcess]
    next_step: NextStep

    @property
    def has_wrong_value(self) -> bool:
        return any(process.is_right is False for process in self.processes)


def view_job(survey: Survey, name: str) -> JobView:
    """Live only."""
    job = _running_here(survey.slurm, survey.node, name)
    everything = read_occupancy(survey)
    held = [device.row for device in everything.devices if job.id in (each["id"] for each in device.jobs)]
    devices = [
        device
        for device in everything.devices
        if device.row in held or any(process.job == job.id for process in device.processes or ())
    ]
    # Reading a process's variables waits for as long as that process is stuck in the driver.
    environments = in_child(lambda: _environments(survey.machine, job.id), survey.settings.timeout, "/proc")
    processes = [
        JobProcess(
            pid,
            variables.get(VARIABLE),
            _is_right(variables, held, survey.settings.format) if survey.has_mig else None,
        )
        for pid, variables in environments.items()
        if "SLURM_GPUS_ON_NODE" in variables or VARIABLE in variables
    ]
    occupancy = replace(everything, devices=devices)
    return JobView(job, occupancy, processes, _next_step(survey, job, occupancy, processes))


def _running_here(slurm: Installation, node: str, name: str) -> QueuedJob:
    if not re.fullmatch(r"[1-9][0-9]{0,8}(?:[_+][0-9]{1,9})?", name):
        raise WrongCall(f"{quoted(name)} is not a job id", "write it as squeue does, such as 7, 7_2 or 7+1")
    jobs = find_jobs(slurm, name)
    if not jobs:
        raise Problem(f"job {name} is neither running nor waiting", 'see "squeue", or "sacct" for ended jobs')
    started = [job for job in jobs if job.nodes]
    here = [job for job in started if hostlist.position(job.nodes, node) is not None]
    if not started:
        raise Problem(f"job {name} has not started", f'"squeue -j {name}" shows why it waits')
    if not here:
        raise Problem(f"job {started[0].name} runs on {started[0].nodes}", "run this command there")
    if len(here) > 1:
        raise Problem(f"{name} stands for {len(here)} jobs on this node", f"name one, such as {here[0].name}")
    return here[0]


def _environments(machine: Machine, job_id: int) -> dict[int, dict[str, str]]:
    """By process. Only root and the job's owner may read them."""
    environments = {}
    for pid, owner in read_owners(machine, psutil.pids()).items():
        if owner["job"] == job_id:
            with contextlib.suppress(OSError):
                environments[pid] = environment_at_start(pid)
    return environments


def _is_right(variables: dict[str, str], held: list[Row], default_format: str) -> bool | None:
    value = variables.get(VARIABLE)
    if value == "0" and variables.get("MIG_RESOLVE_FORMAT", default_format).lower() == "index":
        return None  # Only the task's own cgroup shows whether 0 is safe.
    if held and all(row.uuid for row in held):
        return {row.uuid for row in held}.issuperset((value or "").split(","))
    # As under AutoDetect, we do not know the job's devices. A number is wrong all the same.
    return False if "SLURM_GPUS_ON_NODE" in variables and not is_uuid(value) else None


def _next_step(survey: Survey, job: QueuedJob, occupancy: Occupancy, processes: list[JobProcess]) -> NextStep:
    for process in processes:
        if process.is_right is False:
            return why_no_task_is_bound(survey) or after_overwriting(survey, process.value)
    if not job.asks_for_gpus and not any(device.jobs for device in occupancy.devices):
        return ADD_GRES
    if occupancy.findings:
        return NextStep(
            f"A process is on a device that is not its own. Its program may set {VARIABLE} itself."
        )
    if processes and all(process.is_right for process in processes):
        return NextStep(f"Nothing to do. Each process of the job started with the right {VARIABLE}.")
    return NextStep(
        "We cannot tell from here, or only as root. The job's owner can ask inside it:",
        f"srun --jobid={job.id} --overlap mig-resolve explain",
    )
