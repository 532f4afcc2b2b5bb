"""Show step by step how this task's devices were chosen, and what to do next.

If a job finds no GPU, or the wrong one, put this line in its script just
before the program that fails:

  mig-resolve explain

With an INDEX, it shows which device that GRES index leads to.
"""

from __future__ import annotations

import argparse
from typing import Any

from ...admin.explain.task import Explanation, Origin, explain_task, gres_conf_line
from ...admin.words import as_ranges
from ...binding.decision import VARIABLE, bind_even_without_mig, probe_files
from ...binding.model import Access, Rule
from ...nodemap.model import Row
from ...nodemap.store import map_in_force
from ...nodemap.survey import Survey
from ...system.machine import DENIED
from ..output import show, show_json, show_wrapped
from ..render.advice import show_next_step
from ..render.rows import memory_text, profile_text, row_json
from .resolve import rows_at

Report = dict[str, Any]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("index", nargs="?", metavar="INDEX", help="a GRES index, in place of this task")


def record(survey: Survey) -> None:
    bind_even_without_mig(survey, explain_task(survey).decision.task)


def run(arguments: argparse.Namespace, survey: Survey) -> int:
    if arguments.index is None:
        return _explain_task(survey, arguments.json)
    rows = rows_at(arguments.index, survey)
    gres, where = survey.node_gres
    access = probe_files(survey.machine, map_in_force(survey))
    devices = [_device(row, survey, access) for row in rows]
    if arguments.json:
        show_json({"node": survey.node, "gres": gres, "gres_source": where, "devices": devices})
    else:
        order = [
            ("Gres=", gres),
            ("written in", where),
            ("order", "by Type as in Gres=, then as in gres.conf"),
        ]
        _section(f"How Slurm numbers the devices of {survey.node}", order)
        _show_devices(rows, devices, last=True)
    return int(any(row.fault for row in rows))


def _explain_task(survey: Survey, as_json: bool) -> int:
    explanation = explain_task(survey)
    decision = explanation.decision
    task, binding = decision.task, decision.binding
    rows = decision.node_map.rows if decision.node_map else ()
    denied = [row for row in rows if any(decision.access[path] == DENIED for path in row.files)]
    report: Report = {
        "node": task.node or (decision.node_map and decision.node_map.node) or None,
        "job": task.job_id,
        "step": task.step_id,
        "task": task.rank,
        "context": task.context,
        "slurm": {
            "SLURM_GPUS_ON_NODE": task.gpu_count and str(task.gpu_count),
            "SLURM_STEP_GPUS": task.step_gpus,
            "SLURM_JOB_GPUS": task.job_gpus,
            "SLURMD_TRES_BIND": task.tres_bind,
            VARIABLE: None if explanation.origin is Origin.JOB else task.cuda_devices,
        },
        "gridengine": dict(decision.grid_engine),
        "cgroup": {
            "allowed": [_label(row) for row in rows if row not in denied],
            "denied": [_label(row) for row in denied],
        },
        "map_file": decision.map_path,
        "mode": survey.settings.mode,
        "rule": binding.rule and binding.rule.value,
        "reason": binding.reason,
        "devices": [_device(row, survey, decision.access) for row in binding.rows],
        "value": binding.value,
        "current": task.cuda_devices,
        "in_force": explanation.in_force,
        "refusal": binding.refusal and str(binding.refusal),
        "notices": binding.notices,
        "next_step": str(explanation.next_step),
    }
    if as_json:
        show_json(report)
    else:
        _show_task(report, explanation)
    return 0 if explanation.has_gpus else 1


def _label(row: Row) -> int | str:
    return row.files[-1] if row.index is None else row.index


def _device(row: Row, survey: Survey, access: Access) -> Report:
    files = dict.fromkeys(row.files + row.needs)
    return {
        **row_json(row),
        "line": gres_conf_line(survey, row),
        "access": {path: access[path] for path in files},
    }


def _show_task(report: Report, explanation: Explanation) -> None:
    place = [f"{key} {report[key]}" for key in ("node", "job", "step", "task") if report[key] is not None]
    said = [(name, _value(value)) for name, value in report["slurm"].items() if name != VARIABLE]
    context = report["context"] or "unknown: this process does not seem to be a task"
    if report["gridengine"]:
        _section("What Grid Engine said", list(report["gridengine"].items()))
    elif report["job"] or explanation.has_gpus:
        _section(f"What Slurm said ({', '.join(place) or 'no job'})", [("context", context), *said])
    if any(report["cgroup"].values()):
        _section(
            "What the device cgroup allows",
            [(key, _labels(labels)) for key, labels in report["cgroup"].items()],
        )
    binding = explanation.decision.binding
    _show_devices(binding.rows, report["devices"], made_for_job=binding.rule is Rule.MADE_FOR_JOB)

    result = "leave the task as it is" if report["value"] is None else f"{VARIABLE}={report['value']}"
    wrong = explanation.in_force is False
    verdict = [
        ("node map", report["map_file"] or "built now, from the files and the driver"),
        ("no rule" if report["rule"] is None else f"rule {report['rule']}", report["reason"]),
        ("refused", report["refusal"]) if report["refusal"] else ("should be" if wrong else "result", result),
        *(("notice", notice) for notice in report["notices"]),
    ]
    if wrong:
        verdict.append(("but it is", f"{VARIABLE}={_value(report['current'])}"))
    elif report["current"] != report["value"]:
        verdict.append(("it is now", f"{VARIABLE}={_value(report['current'])}"))
    if report["mode"] != "enforce":
        verdict.append(("mode", f"Mode={report['mode']}, so the TaskProlog changes nothing"))
    _section("What decided", verdict)
    show_next_step(explanation.next_step)


def _value(text: str | None) -> str:
    return "(unset)" if text is None else text or "(empty)"


def _labels(labels: list[Any]) -> str:
    if labels and isinstance(labels[0], int):
        return f"index {as_ranges(labels)}"
    return " ".join(labels) or "nothing"


def _show_devices(
    rows: tuple[Row, ...], devices: list[Report], last: bool = False, made_for_job: bool = False
) -> None:
    for row, device in zip(rows, devices):
        ids = (("GPU", row.minor), ("GI", row.gi), ("CI", row.ci))
        lines = [
            (row.source, device["line"]),
            ("Type", row.type),
            *(("file", f"{path} ({state})") for path, state in device["access"].items()),
            ("device", ", ".join(f"{name} {number}" for name, number in ids if number is not None)),
            ("profile", ", ".join(filter(None, (profile_text(row), memory_text(row))))),
            ("slices", 'made for each job; "mig-resolve list" shows the sizes' if row.is_dynamic else ""),
            ("UUID", row.uuid),
            ("fault", row.fault),
        ]
        title = "A device without an index" if row.index is None else f"GRES index {row.index}"
        if row.index is None and made_for_job:
            title = "The slice that was made for this job"
        _section(title, [(label, text) for label, text in lines if text], last and row is rows[-1])


def _section(title: str, lines: list[tuple[str, str]], last: bool = False) -> None:
    show(title)
    width = max(len(label) for label, _ in lines)
    for label, text in lines:
        show_wrapped(text, f"  {label.ljust(width)}  ")
    if not last:
        show()
