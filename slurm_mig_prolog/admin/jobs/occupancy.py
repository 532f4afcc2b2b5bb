"""Who is on each device: slurmctld's grants beside the driver's processes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum

from ...dynamic.view import held_slices
from ...errors import Problem
from ...nodemap.model import Row
from ...nodemap.store import map_in_force
from ...nodemap.survey import Survey
from ...nvidia import caps
from ...nvidia.processes import read_usage
from ...slurm.daemons import running_steps
from ...slurm.grants import Job, jobs_with_grants
from ...slurm.owners import Owner, read_owners
from ..devices import hidden_notice, is_hidden
from ..words import as_ranges


class GrantStatus(str, Enum):
    GRANTED = "granted"
    NOT_GRANTED = "not-granted"
    NO_JOB = "no-job"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class GpuProcess:
    pid: int
    uid: int | None
    job: int | None
    memory_mib: int | None
    status: GrantStatus


@dataclass(frozen=True)
class DeviceUse:
    row: Row
    jobs: list[Job]
    used_mib: int | None = None
    processes: list[GpuProcess] | None = None  # None where the driver does not tell
    is_hidden: bool = False  # by the caller's own device cgroup


@dataclass(frozen=True)
class Occupancy:
    devices: list[DeviceUse]
    jobs: dict[int, Job]
    notices: list[str]

    @property
    def findings(self) -> list[str]:
        """A message for each process that should not be where it is."""
        return [text for device in self.devices for text in _findings(device, self.jobs)]


def read_occupancy(survey: Survey, ask_slurmctld: bool = True) -> Occupancy:
    """Raises a Problem only where the driver fails; whatever else is missing becomes a notice."""
    rows, notices = _rows(survey)
    # A job on a dynamic GPU holds its slice, and not all that has the GPU's index.
    job_of = {held.row: held.job_id for held in held_slices(survey, rows)}
    rows = tuple(one for row in rows for one in _slices_on(row, job_of) or [row])
    # In this order, a process that is seen first and last was alive when slurmctld listed its job.
    usages = read_usage(survey.machine, survey.settings.timeout)
    jobs: dict[int, Job] | None = None
    if ask_slurmctld and survey.conf_path:
        try:
            jobs = {job["id"]: job for job in jobs_with_grants(survey.slurm, survey.node)}
            notices += [
                f"{job['fault']}, so its devices are not known" for job in jobs.values() if job["fault"]
            ]
        except Problem as problem:
            notices.append(_unchecked(problem))
    owners = read_owners(survey.machine, sorted({p["pid"] for usage in usages for p in usage["processes"]}))
    jobs_with_steps = {title.partition(".")[0] for title in running_steps(survey.machine)}
    has_indices = any(row.index is not None for row in rows)

    def status(owner: Owner, row: Row) -> GrantStatus:
        if owner["job"] is None:
            return GrantStatus.UNKNOWN if owner["hidden"] else GrantStatus.NO_JOB
        if jobs is None:
            return GrantStatus.UNKNOWN
        if owner["job"] not in jobs:
            # PrivateData=jobs hides a job that runs. One that has ended can leave a process in its cgroup.
            return GrantStatus.UNKNOWN if str(owner["job"]) in jobs_with_steps else GrantStatus.NO_JOB
        if row in job_of:
            return GrantStatus.GRANTED if job_of[row] == owner["job"] else GrantStatus.NOT_GRANTED
        indices = jobs[owner["job"]]["indices"]
        if indices is None or not has_indices:
            return GrantStatus.UNKNOWN
        return GrantStatus.GRANTED if row.index in indices else GrantStatus.NOT_GRANTED

    by_address = {(usage["minor"], usage["gi"], usage["ci"]): usage for usage in usages}
    devices = []
    for row in rows:
        holders = [job for job in (jobs or {}).values() if row.index in (job["indices"] or ())]
        if row.is_dynamic or row in job_of:
            holders = [job for job in holders if job["id"] == job_of.get(row)]
        usage = by_address.get((row.minor, row.gi, row.ci)) if row.minor is not None else None
        if usage and not usage["fault"]:
            processes = [
                GpuProcess(
                    owner["pid"], owner["uid"], owner["job"], process["memory_mib"], status(owner, row)
                )
                for process in usage["processes"]
                if (owner := owners.get(process["pid"]))
            ]
            devices.append(DeviceUse(row, holders, usage["used_mib"], processes))
        elif is_hidden(survey.machine, row):
            devices.append(DeviceUse(row, holders, is_hidden=True))
        elif row.is_dynamic and not row.fault:  # It has no slice now.
            devices.append(DeviceUse(row, holders, 0, []))
        elif row in job_of and not usage:  # The driver shows a job's slice only to its user and to root.
            devices.append(DeviceUse(row, holders))
        else:
            devices.append(DeviceUse(row, holders))
            unknown = f"has unknown processes: {usage['fault'] if usage else 'the driver does not show it'}"
            notices.append(f"{row.name} {row.fault if row.fault and not usage else unknown}")
    if hidden := sum(device.is_hidden for device in devices):
        notices.append(hidden_notice(hidden, len(devices)))
    if any(owner["hidden"] for owner in owners.values()):
        notices.append("/proc hides some processes from you, so their jobs are not known; run as root")
    return Occupancy(devices, jobs or {}, notices)


def _rows(survey: Survey) -> tuple[tuple[Row, ...], list[str]]:
    """The devices, and why they have no indices, if so."""
    live = survey.hardware.device_rows()
    try:
        node_map = map_in_force(survey)
    except Problem as problem:
        return live, [_unchecked(problem)]
    notices = []
    if not survey.conf_path:
        notices.append(_unchecked(Problem("cannot find slurm.conf", "try --slurm-conf")))
    elif node_map.detection:
        notices.append(
            f"Slurm detects and sorts the devices itself ({node_map.detection}), so we know no indices"
            " and grants are not checked"
        )
    return node_map.rows + node_map.unlisted, notices


def _slices_on(gpu: Row, job_slices: Iterable[Row]) -> list[Row]:
    return [row for row in job_slices if gpu.is_dynamic and row.minor == gpu.minor]


def _unchecked(problem: Problem) -> str:
    return f"{problem.cause}, so grants are not checked; {problem.cure}"


def _findings(device: DeviceUse, jobs: dict[int, Job]) -> Iterator[str]:
    row = device.row
    place = caps.describe(row.minor or 0, row.gi, row.ci) if row.index is None else f"index {row.index}"
    for process in device.processes or ():
        if process.status is GrantStatus.NO_JOB:
            why = "belongs to no job" if process.job is None else f"its job {process.job} has ended"
            yield f"process {process.pid} is on {place}, but {why}; end it if it should not be there"
        elif process.status is GrantStatus.NOT_GRANTED and row.index in (
            jobs[process.job or 0]["indices"] or ()
        ):
            slice_name = caps.describe(row.minor or 0, row.gi)
            yield f"process {process.pid} is on {slice_name}, which was not made for its job {process.job}"
        elif process.status is GrantStatus.NOT_GRANTED:
            job = jobs[process.job or 0]
            granted = f"index {as_ranges(job['indices'])}" if job["indices"] else "no GPU"
            yield (
                f"process {process.pid} is on {place}, but its job {job['name']} was granted {granted};"
                " ConstrainDevices=yes, with every device in gres.conf, prevents this"
            )
