"""The Prolog and Epilog, run as root: write a job's node map, so that no task needs the driver.

With JobFiles they also keep the exporters' files; without, they never ask slurmctld.
bin/mig-prolog has already removed the job's old map. Nothing here is allowed to fail the job.
"""

from __future__ import annotations

import os
import re
import signal
import time

from ..errors import Problem
from ..nodemap import store
from ..nodemap.survey import Survey
from ..settings import read_settings
from ..slurm.daemons import running_steps
from ..slurm.syntax import whole_number
from ..system import files
from ..system.files import RUN_DIR, ensure_root_owned_dir
from ..system.machine import Machine
from ..system.syslog import WARNING, log

PROGRAM = "mig-prolog"

# A job may sit idle between steps. Sweeping its map does no harm beyond slowing its next step.
_IDLE_SECONDS = 24 * 3600
_LONGEST_LIMIT = 65535  # Slurm keeps it in 16 bits.


class _OutOfTime(BaseException):
    """Not an Exception, so that it passes every handler that would carry on."""


def main() -> int:
    machine = Machine()
    settings = read_settings(machine)
    job_id = whole_number(machine.getenv("SLURM_JOB_ID") or "")
    if not job_id:
        return 0
    hook = "Epilog" if machine.getenv("SLURM_SCRIPT_CONTEXT") == "epilog_slurmd" else "Prolog"
    survey = Survey(machine, settings)
    try:
        _leave_before_slurms_limit(survey, hook)
        if hook == "Epilog":
            _remove_job_files(job_id, settings.timeout)
        elif settings.mode != "off":
            _write_map(survey, job_id)
            if settings.job_files:
                _add_job_files(survey, job_id)
    except _OutOfTime:
        log(PROGRAM, WARNING, f"job={job_id}: gave up at half of Slurm's time limit for the {hook}")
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


def _write_map(survey: Survey, job_id: int) -> None:
    try:
        ensure_root_owned_dir(RUN_DIR)
        _sweep(survey.machine)
        text = store.dumps(survey.map_for_tasks())
        files.write_atomically(store.path_for(job_id), text, durable=False)
    except (Problem, OSError, ValueError) as error:
        log(PROGRAM, WARNING, f"job={job_id} has no map, so each task will ask the driver: {error}")


def _add_job_files(survey: Survey, job_id: int) -> None:
    from .job_files.exporters import add_job

    try:
        for fault in add_job(survey, job_id):
            log(PROGRAM, WARNING, f"job={job_id} lacks some job files: {fault}")
    except (Problem, OSError) as error:
        log(PROGRAM, WARNING, f"job={job_id} has no job files: {error}")


def _remove_job_files(job_id: int, timeout: float) -> None:
    from .job_files.exporters import remove_job

    try:
        remove_job(job_id, timeout)
    except (Problem, OSError) as error:
        log(PROGRAM, WARNING, f"job={job_id} keeps its job files until the next Prolog: {error}")


def _sweep(machine: Machine) -> None:
    """Remove what missed Epilogs and killed Prologs left."""
    old = {}
    for name in os.listdir(RUN_DIR):
        path = os.path.join(RUN_DIR, name)
        match = re.match(r"\.?job-([0-9]+)\.map", name)
        try:
            if match and time.time() - os.lstat(path).st_mtime > _IDLE_SECONDS:
                old[path] = match[1]
        except FileNotFoundError:
            continue  # Its Epilog has just run.
    running = {title.partition(".")[0] for title in running_steps(machine)} if old else set()
    for path, job in old.items():
        if job not in running:
            files.remove(path)
