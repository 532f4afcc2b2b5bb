"""Who would lose a GPU if it were changed: a process on it, or a job that holds it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...errors import Problem
from ...nodemap.loaded_files import changed_since_loaded
from ...nodemap.survey import Survey
from ...nvidia.processes import Usage, read_usage
from ...slurm.daemons import running_slurmd, running_steps
from ...slurm.grants import Job, jobs_with_grants
from ...slurm.installation import Installation
from ...slurm.node_record import UnknownNode, read_node
from ..nodes import require_own_node
from ..words import first_of
from .live import GpuLayout


def require_free(gpus: Sequence[GpuLayout], survey: Survey) -> None:
    """Raise a Problem that names the first user of any of these GPUs."""
    if gpus:
        for problem in _jobs(gpus, survey):
            raise problem
        for problem in _processes(gpus, read_usage(survey.machine, survey.settings.timeout)):
            raise problem


def is_in_service(slurm: Installation, node: str) -> bool:
    try:
        return bool(running_slurmd(slurm.machine)) and not read_node(slurm, node).is_out_of_service
    except UnknownNode:
        return False
    except Problem as problem:
        raise Problem(
            f"slurmd is running, and whether {node} is in service is unknown: {problem.cause}",
            'stop slurmd, or use "mig-resolve reslice" when slurmctld is up',
        ) from None


def _processes(gpus: Sequence[GpuLayout], usages: Sequence[Usage]) -> Iterator[Problem]:
    for gpu in gpus:
        own = [usage for usage in usages if usage["minor"] == gpu.minor]
        if pids := sorted({process["pid"] for usage in own for process in usage["processes"]}):
            yield Problem(
                f"{gpu.name} is in use by process {first_of(pids)}",
                'see "mig-resolve jobs", and try again later',
            )
        devices = sum(len(instance.compute or ()) for instance in gpu.instances) if gpu.mig else 1
        faults = [usage["fault"] for usage in own if usage["fault"]]
        if faults or len(own) < devices:
            why = faults[0] if faults else "the driver does not show all its devices"
            yield Problem(f"cannot tell whether {gpu.name} is in use: {why}", "try again")


def _jobs(gpus: Sequence[GpuLayout], survey: Survey) -> Iterator[Problem]:
    steps = running_steps(survey.machine)
    if not steps and not running_slurmd(survey.machine):
        return
    require_own_node(survey)
    try:
        jobs = jobs_with_grants(survey.slurm, survey.node)
    except Problem as problem:
        # Without steps we ask only for the sake of an salloc that has not started one yet.
        if steps:
            yield Problem(
                f"jobs are running here, and which GPUs they hold is unknown: {problem.cause}", problem.cure
            )
        return
    for job in jobs:
        held = _minors(job, survey)
        for gpu in gpus:
            if held is None or gpu.minor in held:
                yield Problem(
                    f"{gpu.name} {'may be' if held is None else 'is'} held by job {job['name']}",
                    'wait for it to end, or use "mig-resolve reslice", which drains the node',
                )


def _minors(job: Job, survey: Survey) -> set[int | None] | None:
    """None where the job has GPUs and we cannot tell which, as under AutoDetect or edited files."""
    if not job["indices"]:
        return None if job["fault"] else set()
    try:
        minors = {row.minor for row in survey.node_map.at(job["indices"])}
        as_loaded = changed_since_loaded(survey, survey.files_read) == []
    except Problem:
        return None
    return minors if as_loaded and None not in minors else None
