"""Whether Slurm's files are still those that the running slurmd loaded."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterable

from ..errors import Problem
from ..slurm.daemons import running_slurmd
from ..slurm.slurm_conf import find
from ..system.child import in_child
from ..system.machine import Machine, read_text
from . import store
from .survey import Survey

_CONFIGLESS_DIRECTORIES = ("/run/slurm/conf", "/conf-cache")


def has_loaded(survey: Survey, paths: Iterable[str]) -> bool:
    """Whether slurmd has certainly loaded these files as they are now."""
    return changed_since_loaded(survey, paths, cautious=True) == []


def changed_since_loaded(survey: Survey, paths: Iterable[str], cautious: bool = False) -> list[str] | None:
    """None where no slurmd runs on these files."""
    if not survey.conf_path or survey.conf_path != find(survey.machine):
        return None
    slurmd = running_slurmd(survey.machine)
    # A configless slurmd writes the files itself, after it has started.
    if os.path.dirname(survey.conf_path).endswith(_CONFIGLESS_DIRECTORIES):
        return []
    if not slurmd:  # hidepid, or a job's own pid namespace, may only hide it.
        booted = _reloaded(survey)
        return [path for path in paths if (survey.machine.ctime_ns(path) or 0) > booted] if booted else None
    try:
        started = _started(survey.machine, slurmd["pid"])
    except OSError:
        return None
    newer = {path: at for path in paths if (at := survey.machine.ctime_ns(path) or 0) > started}
    reloaded = _reloaded(survey) if newer else 0
    if cautious and reloaded % 10**9 == 0 and reloaded < started + 10**9:
        reloaded = 0  # In whole seconds, slurmd's first start looks just like a reload soon after it.
    return [path for path, at in newer.items() if at > reloaded]


def gres_files(survey: Survey) -> set[str]:
    """gres.conf, and the files that it includes for this node."""
    return {survey.beside_conf("gres.conf"), *(line.statement.path for line in survey.gres_conf.records)}


def slurmd_path(survey: Survey, key: str, default: str) -> str:
    """A path of slurm.conf in which slurmd fills in the names of the node and the host."""
    path = survey.slurm_conf.value(key) or default
    return path.replace("%n", survey.node).replace("%h", survey.machine.hostname().partition(".")[0])


def job_from_before_edit(survey: Survey, indices: set[str], own_job: int | None) -> int | None:
    """Another running job that got one of these indices before Slurm's files were last changed."""
    machine = survey.machine
    files = {survey.beside_conf("gres.conf"), survey.beside_conf("slurm.conf")}
    with contextlib.suppress(Problem):
        files |= gres_files(survey)
    edited_at = max(machine.ctime_ns(path) or 0 for path in [*files, *survey.files_read])
    for job in sorted(store.prepared_jobs(machine) - {own_job}):
        is_older = (machine.ctime_ns(store.job_path(job)) or 0) < edited_at
        if is_older and indices.intersection(store.told_indices(machine, job)):
            return job
    return None


def unloaded_edit(path: str) -> Problem:
    return Problem(
        f"{path} has changed since slurmd read it, so the order of the devices is not known",
        "ask your admin to restart slurmd, and try again",
    )


def _started(machine: Machine, pid: int) -> int:
    """In nanoseconds, rounded up to the kernel's next tick. Raises OSError."""

    def started() -> int:
        ticks = int(read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()[19]) + 1
        booted = time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        return booted + ticks * 10**9 // os.sysconf("SC_CLK_TCK")

    return machine.ask("slurmd started", "", started, int)


def _reloaded(survey: Survey) -> int:
    """When slurmd says that it booted; 0 if it does not say. Without its pid file, rounded up to a second.

    From 23.11 it answers "scontrol reconfigure" by starting again, perhaps under the same pid.
    """

    def reloaded() -> int:
        said = survey.slurm.shown_value("slurmd", "Boot time")
        try:
            # scontrol ran without TZ, and so in the machine's zone.
            latest = (_in_machine_zone(said) + 1) * 10**9
        except Problem:
            return 0
        with contextlib.suppress(OSError, Problem):  # slurmd writes it just after it has read its files.
            written = os.stat(slurmd_path(survey, "slurmdpidfile", "/var/run/slurmd.pid")).st_mtime_ns
            if latest - 3 * 10**9 < written < latest:
                return written
        return latest

    try:
        return survey.machine.ask("slurmd reloaded", "", reloaded, int)
    except Problem:
        return 0


def _in_machine_zone(stamp: str) -> int:
    def seconds() -> int:
        os.environ.pop("TZ", None)
        time.tzset()
        return int(time.mktime(time.strptime(stamp, "%Y-%m-%dT%H:%M:%S")))

    return in_child(seconds, 10, "reading a date")
