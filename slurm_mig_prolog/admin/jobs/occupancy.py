"""Who is on each device: slurmctld's grants beside the driver's processes."""

from __future__ import annotations

from dataclasses import dataclass, field

from ...errors import Problem
from ...nodemap.model import Row
from ...nodemap.survey import Survey
from ...nvidia.processes import Usage, read_usage
from ...slurm.daemons import running_steps
from ...slurm.owners import Owner, read_owners
from ...slurm.queue import Job, jobs_with_grants

GRANTED, NOT_GRANTED, NO_JOB, UNKNOWN = "granted", "not-granted", "no-job", "unknown"


@dataclass(frozen=True)
class Process:
    pid: int
    uid: int | None
    job: int | None
    memory_mib: int | None
    status: str


@dataclass
class Device:
    row: Row
    jobs: list[Job]
    used_mib: int | None = None
    processes: list[Process] | None = None  # None where the driver does not tell


@dataclass
class Occupancy:
    devices: list[Device] = field(default_factory=list)
    jobs: dict[int, Job] | None = None  # None where slurmctld does not tell
    notices: list[str] = field(default_factory=list)


def read_occupancy(survey: Survey, ask_slurmctld: bool = True) -> Occupancy:
    """Raises a Problem only where the driver fails; whatever else is missing becomes a notice."""
    result = Occupancy()
    rows = _rows(survey, result.notices)
    # In this order, a process that is seen first and last was alive when slurmctld listed its job.
    usages = read_usage(survey.machine, survey.settings.timeout)
    if ask_slurmctld and survey.conf_path:
        try:
            jobs = jobs_with_grants(survey.machine, survey.slurm, survey.node)
            result.jobs = {job["id"]: job for job in jobs}
            result.notices += [
                f"{job['fault']}, so its devices are not known" for job in jobs if job["fault"]
            ]
        except Problem as problem:
            result.notices.append(f"{problem.cause}, so grants are not checked; {problem.cure}")
    pids = sorted({process["pid"] for usage in usages for process in usage["processes"]})
    owners = read_owners(survey.machine, pids)
    stepping = {title.partition(".")[0] for title in running_steps(survey.machine)}

    by_address = {(usage["minor"], usage["gi"], usage["ci"]): usage for usage in usages}
    indexed = any(row.index is not None for row in rows)
    for row in rows:
        holders = [job for job in (result.jobs or {}).values() if row.index in (job["indices"] or ())]
        device = Device(row, holders)
        result.devices.append(device)
        usage = by_address.get((row.minor, row.gi, row.ci)) if row.minor is not None else None
        result.notices += _why_unseen(row, usage)
        if usage and not usage["fault"]:
            device.used_mib = usage["used_mib"]
            device.processes = [
                Process(
                    owner["pid"],
                    owner["uid"],
                    owner["job"],
                    process["memory_mib"],
                    _status(owner, row, result.jobs, stepping, indexed),
                )
                for process in usage["processes"]
                if (owner := owners.get(process["pid"]))
            ]
    if any(owner["hidden"] for owner in owners.values()):
        result.notices.append("/proc hides some processes from you, so their jobs are not known; run as root")
    return result


def _rows(survey: Survey, notices: list[str]) -> tuple[Row, ...]:
    live = survey.hardware.device_rows()
    try:
        node_map = survey.node_map
    except Problem as problem:
        notices.append(f"{problem.cause}, so grants are not checked; {problem.cure}")
        return live
    if not survey.conf_path:
        notices.append("cannot find slurm.conf, so grants are not checked; try --slurm-conf")
    elif node_map.detection:
        notices.append(
            f"Slurm detects and sorts the devices itself ({node_map.detection}), so we know no indices"
            " and grants are not checked"
        )
    return node_map.rows + node_map.unlisted


def _why_unseen(row: Row, usage: Usage | None) -> list[str]:
    if usage:
        return [f"{row.name} has unknown processes: {usage['fault']}"] if usage["fault"] else []
    return [f"{row.name} {row.fault or 'has unknown processes: the driver does not show it'}"]


def _status(owner: Owner, row: Row, jobs: dict[int, Job] | None, stepping: set[str], indexed: bool) -> str:
    if owner["job"] is None:
        return UNKNOWN if owner["hidden"] else NO_JOB
    if jobs is None:
        return UNKNOWN
    job = jobs.get(owner["job"])
    if job is None:
        # PrivateData=jobs hides a job that runs. One that has ended can leave a process in its cgroup.
        return UNKNOWN if str(owner["job"]) in stepping else NO_JOB
    if job["indices"] is None or not indexed:
        return UNKNOWN
    return GRANTED if row.index in job["indices"] else NOT_GRANTED
