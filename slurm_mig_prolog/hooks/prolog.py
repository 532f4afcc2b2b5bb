"""The Python side of the Prolog and the Epilog. It runs as root."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import time

from .. import dynamic
from ..errors import Problem
from ..nodemap import store
from ..nodemap.in_force import Reordered
from ..nodemap.model import NodeMap
from ..nodemap.survey import Survey
from ..slurm import drain, shared_grant
from ..slurm.daemons import running_steps
from ..slurm.from_prolog import warn
from ..slurm.installation import Installation
from ..slurm.queue import listed_jobs
from ..slurm.syntax import whole_number
from ..system.child import ChildDied
from ..system.files import RUN_DIR, remove
from ..system.machine import Machine
from ..system.syslog import ERROR, log
from . import faults, stepping_aside, take_variables
from .faults import Fault
from .refresh import DriverFailed, Refreshed, refresh

# bin/mig-prolog then marks the job as unchecked. Its tasks get our refusal, or work the map out themselves.
NO_MAP = 3

_DAY_SECONDS = 24 * 3600
_MANY_JOBS = 500  # bin/mig-prolog has the same number.
_LONGEST_LIMIT = 65535  # Slurm keeps it in 16 bits.


class _OutOfTime(BaseException):
    """Not an Exception, so that it passes every handler that would carry on."""


def main() -> int:
    take_variables()
    machine = Machine()
    job_id = whole_number(machine.getenv("SLURM_JOB_ID") or "")
    if not job_id:
        return NO_MAP
    hook = "Epilog" if machine.getenv("SLURM_SCRIPT_CONTEXT") == "epilog_slurmd" else "Prolog"
    survey = dynamic.survey_for_hook(machine)
    was_suspected = faults.SUSPECTED.exists()
    try:
        _leave_before_slurms_limit(survey, hook)
        return _epilog(survey, job_id) if hook == "Epilog" else _prolog(survey, job_id)
    except _OutOfTime:
        cause = f"gave up at half of Slurm's time limit for the {hook}"
        warn(f"job={job_id}: {cause}")
        if hook == "Prolog":
            _step_aside_in_time(survey, job_id, cause, was_suspected)
    except Exception:  # bin/mig-prolog drains the node if we crash, and a job's text may be the cause.
        import traceback

        for line in [f"job={job_id}: Python failed:", *traceback.format_exc().splitlines()]:
            log(drain.PROLOG, ERROR, line)
    return NO_MAP


def _prolog(survey: Survey, job_id: int) -> int:
    settings = survey.settings
    if settings.mode == "off" and not dynamic.is_set_up(survey.machine):
        return NO_MAP
    if not dynamic.fence_job(survey, job_id):
        return NO_MAP
    try:
        refreshed, fault = _look_at_node(survey, job_id)
    except Reordered as reordered:
        stepping_aside.for_new_order(survey, job_id, reordered)
        return NO_MAP
    except (Problem, OSError) as error:
        warn(f"job={job_id} has no map, so each task will work it out: {error}")
        if isinstance(error, Problem):  # Its tasks may well be refused.
            stepping_aside.requeue(survey, job_id, error.cause)
        return NO_MAP
    if fault and stepping_aside.drains(survey.settings) and stepping_aside.for_fault(survey, job_id, fault):
        return NO_MAP
    if not refreshed:  # The stored listing is current, so the job's tasks can build on it.
        return 0
    node_map = refreshed.node_map
    dynamic.create_slice(survey, job_id, node_map)
    if refreshed.write_error:
        warn(f"job={job_id} has no map, so each task will work it out: {refreshed.write_error}")
        return NO_MAP
    if settings.job_files and settings.mode != "off":
        _add_job_files(survey, job_id, node_map)
    try:
        _remove_leftovers(survey.slurm, survey.node)
    except (Problem, OSError) as error:
        warn(f"{RUN_DIR} keeps the files of ended jobs for now: {error}")
    return 0


def _look_at_node(survey: Survey, job_id: int) -> tuple[Refreshed | None, Fault | None]:
    """There is no map if the driver failed."""
    refreshed = None

    def look() -> Fault | None:
        nonlocal refreshed
        try:
            refreshed = refresh(survey, job_id)
        except DriverFailed as problem:
            refreshed = None
            warn(f"job={job_id} has no map: {problem.cause}")
            # Inside the job's cgroup, its --mem can have us killed. That is no fault of the node.
            was_killed = isinstance(problem.__cause__, ChildDied)
            if was_killed and survey.slurm_conf.has_item("PrologFlags", "RunInJob"):
                return None
            return faults.driver_fault(problem)
        return refreshed.fault

    fault = faults.confirmed_fault(look, lambda: True) if stepping_aside.drains(survey.settings) else look()
    return refreshed, fault


def _step_aside_in_time(survey: Survey, job_id: int, cause: str, was_suspected: bool) -> None:
    """The job's tasks would wait for the same driver. If two Prologs in a row give up, drain the node."""
    if not stepping_aside.drains(survey.settings):
        return
    if was_suspected:
        cure = 'see whether "nvidia-smi -L" answers, and raise PrologEpilogTimeout if it does'
        stepping_aside.for_fault(survey, job_id, Fault(cause, cure))
    else:
        with contextlib.suppress(OSError):
            faults.SUSPECTED.write()
        stepping_aside.requeue(survey, job_id, cause)


def _epilog(survey: Survey, job_id: int) -> int:
    stepping_aside.lift_after_new_order(survey)
    try:
        if survey.machine.exists(f"{store.job_path(job_id)}.files"):
            from .job_files import exporters

            exporters.remove_job(job_id, survey.settings.timeout)
    except (Problem, OSError) as error:
        warn(f"job={job_id} keeps its job files until the next Prolog: {error}")
    dynamic.destroy_slice(survey, job_id)
    return 0


def _leave_before_slurms_limit(survey: Survey, hook: str) -> None:
    """Slurm drains a node whose hook runs out of time, and its limit may be shorter than our Timeout."""

    def give_up(*_: object) -> None:
        raise _OutOfTime

    try:
        conf = survey.slurm_conf
    except Problem:
        return
    # From 25.05 each hook may have a limit of its own.
    if limit := whole_number(conf.value(f"{hook.lower()}timeout") or conf.value("prologepilogtimeout")):
        signal.signal(signal.SIGALRM, give_up)
        signal.setitimer(signal.ITIMER_REAL, min(limit, _LONGEST_LIMIT) / 2)


def _add_job_files(survey: Survey, job_id: int, node_map: NodeMap) -> None:
    from .job_files import exporters  # Most sites have no JobFiles=.

    try:
        # The exporters want their files on nodes without MIG too.
        for fault in exporters.add_job(survey, job_id, node_map if node_map.has_mig else survey.node_map):
            warn(f"job={job_id} lacks some job files: {fault}")
    except (Problem, OSError) as error:
        warn(f"job={job_id} has no job files: {error}")


def _remove_leftovers(slurm: Installation, node: str) -> None:
    """Those of killed Prologs and missed Epilogs."""
    now, ages = time.time(), {}
    for name in os.listdir(RUN_DIR):
        if changed := slurm.machine.ctime_ns(f"{RUN_DIR}/{name}"):
            ages[name] = now - changed / 10**9
    for name, age in ages.items():
        if name.endswith(".tmp") and age > _DAY_SECONDS:
            remove(f"{RUN_DIR}/{name}")

    marks = {name: re.fullmatch(r"job-([0-9]+)(\.unchecked)?", name) for name in ages}
    are_many = len(ages) >= _MANY_JOBS
    jobs = {int(mark[1]) for name, mark in marks.items() if mark and (are_many or ages[name] > _DAY_SECONDS)}
    if jobs:
        running = {title.partition(".")[0] for title in running_steps(slurm.machine)}
        jobs = {job for job in jobs if str(job) not in running}
    if jobs:  # They may be idle between two steps.
        for job in jobs - {job.id for job in listed_jobs(slurm, node)}:
            remove(store.job_path(job))
            remove(store.unchecked_path(job))
            remove(store.devices_path(job))
            remove(shared_grant.path_for(job))
