"""The task of each selftest job: print what it sees as one line, then hold its device until input ends."""

from __future__ import annotations

import json
import os
import sys
from typing import TypedDict

from ...binding.decision import VARIABLE
from ...errors import Problem
from ...nodemap.survey import Survey
from ...nvidia.cuda import opened_devices
from ...settings import read_settings
from ...system.machine import DENIED, Machine

MARK = "mig-resolve selftest: "


class Listed(TypedDict):
    index: int | None
    type: str
    uuid: str
    fault: str
    denied: bool  # by the kernel, to this task


class JobReport(TypedDict):
    job: int
    exported: str | None
    mode: str
    has_mig: bool
    task_prolog: str
    devices: list[Listed]
    cuda: list[str] | None  # None without a libcuda that can tell
    cuda_fault: str | None
    fault: str | None


def testify(machine: Machine) -> JobReport:
    settings = read_settings(machine)
    said: JobReport = {
        "job": int(machine.getenv("SLURM_JOB_ID") or 0),
        "exported": machine.getenv(VARIABLE),
        "mode": settings.mode,
        "has_mig": True,
        "task_prolog": "",
        "devices": [],
        "cuda": None,
        "cuda_fault": None,
        "fault": None,
    }
    try:
        said["cuda"] = opened_devices(settings.timeout)
    except Problem as problem:
        said["cuda_fault"] = problem.cause
    try:
        survey = Survey(machine, settings)
        said["has_mig"], said["task_prolog"] = survey.has_mig, survey.slurm_conf.value("taskprolog")
        said["devices"] = [
            {
                "index": row.index,
                "type": row.type,
                "uuid": row.uuid,
                "fault": row.fault and f"{row.name} {row.fault}",
                "denied": any(machine.probe(path) == DENIED for path in row.files),
            }
            for row in survey.node_map.rows
        ]
    except Problem as problem:
        said["fault"] = str(problem)
    return said


def command() -> list[str]:
    """With our own search path: Python does not look where the .deb, the RPM or pip --prefix put us."""
    start = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as witness; witness.main()"
    return [sys.executable, "-I", "-c", start, *map(os.path.abspath, sys.path)]


def main() -> None:
    print(MARK + json.dumps(testify(Machine())), flush=True)
    sys.stdin.read()
