"""The task of each selftest job: print what it sees as one line, then hold its device until input ends."""

from __future__ import annotations

import json
import os
import sys
from dataclasses import dataclass, replace
from typing import Optional

from ...binding.autodetect import counted_rows
from ...binding.decision import VARIABLE
from ...dynamic.survey import DynamicSurvey
from ...dynamic.view import held_slices
from ...errors import Problem
from ...nodemap.model import Row
from ...nodemap.store import map_in_force
from ...nvidia.cuda import opened_devices
from ...system.machine import Machine
from ...system.schema import parse, to_json
from .. import spank
from ..devices import is_denied

_MARK = "mig-resolve selftest: "


@dataclass(frozen=True)
class JobReport:
    job: int
    exported: Optional[str]
    mode: str
    has_mig: bool = True
    task_prolog: str = ""
    devices: tuple[Row, ...] = ()
    allowed: tuple[Row, ...] = ()  # those that the kernel lets this task open
    cuda_uuids: Optional[list[str]] = None  # None without a libcuda that can tell
    cuda_fault: str = ""
    fault: str = ""


def read_report(machine: Machine) -> JobReport:
    survey = DynamicSurvey(machine)
    report = JobReport(
        int(machine.getenv("SLURM_JOB_ID") or 0), machine.getenv(VARIABLE), survey.settings.mode
    )
    try:
        report = replace(report, cuda_uuids=opened_devices(survey.settings.timeout))
    except Problem as problem:
        report = replace(report, cuda_fault=problem.cause)
    try:
        if not survey.has_mig:
            return replace(report, has_mig=False)
        node_map, task_prolog = map_in_force(survey), spank.task_script(survey)
        slices = held_slices(survey, node_map.rows)
    except Problem as problem:
        return replace(report, fault=str(problem))
    own = {held.row.index: held.row for held in slices if held.job_id == report.job}
    devices = counted_rows(node_map, tuple(own.get(row.index, row) for row in node_map.rows if row.files))
    allowed = tuple(row for row in devices if not is_denied(machine, row))
    return replace(report, task_prolog=task_prolog, devices=devices, allowed=allowed)


def parse_report(line: str) -> JobReport | None:
    """None for any other line of the job's output."""
    try:
        report: JobReport = parse(JobReport, json.loads(line.partition(_MARK)[2]))
    except ValueError:
        return None
    return report


def command() -> list[str]:
    """With our own search path: Python does not look where the .deb, the RPM or pip --prefix put us."""
    start = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import main; main()"
    return [sys.executable, "-I", "-c", start, *map(os.path.abspath, sys.path)]


def main() -> None:
    print(_MARK + to_json(vars(read_report(Machine()))), flush=True)
    sys.stdin.read()
