"""Whether our own parts are in place."""

from __future__ import annotations

import os

from ...errors import Problem, quoted
from ...nodemap.model import BY_NVML
from ...settings import PATH as SETTINGS_PATH
from .. import layout
from . import facts
from .context import CheckContext
from .finding import ERROR, NOTE, WARNING, Place, Remark, Remarks, rule
from .rules_slurm import place_of


@rule("broken-task-prolog", ERROR)
def broken_task_prolog(node: CheckContext) -> Remarks:
    path = node.survey.slurm_conf.value("taskprolog")
    if path and ("*" in path or not _hook(node, path)["runnable"]):
        cause = (
            f"the TaskProlog {quoted(path)} is not a file that users can read and run, so every task fails"
        )
        yield Remark(place_of(node, "taskprolog"), cause, "give one file's full path, with mode 755")


@rule("no-task-prolog", WARNING)
def no_task_prolog(node: CheckContext) -> Remarks:
    if not node.survey.has_mig or node.detection == BY_NVML:
        return
    path, place = node.survey.slurm_conf.value("taskprolog"), place_of(node, "taskprolog")
    effect = "so tasks get numbers that CUDA takes for whole GPUs"
    if not path:
        yield Remark(
            place,
            f"there is no TaskProlog, {effect}",
            f"set TaskProlog= to the full path of {facts.TASK_PROLOG}",
        )
    elif _hook(node, path)["runnable"] and not _calls(node, [path], facts.TASK_PROLOG):
        cause = f"the TaskProlog {quoted(path)} does not call {facts.TASK_PROLOG}, {effect}"
        yield Remark(place, cause, "call it from there, and pass on its output and status")


@rule("no-prolog", WARNING)
def no_prolog(node: CheckContext) -> Remarks:
    for key in ("Prolog", "Epilog") if node.survey.settings.job_files else ():
        paths = [setting.value for setting in node.survey.slurm_conf.settings.get(key.lower(), [])]
        if not _calls(node, paths, facts.PROLOG):
            cause = f"JobFiles is set, but the {key} does not run {facts.PROLOG}, which keeps those files"
            yield Remark(place_of(node, key.lower()), cause, f"make it the {key}, or call it from yours")


@rule("not-enforcing", NOTE)
def not_enforcing(node: CheckContext) -> Remarks:
    if node.survey.has_mig and (mode := node.survey.settings.mode) != "enforce":
        yield Remark(
            Place(SETTINGS_PATH), f"Mode={mode} binds no task", "remove it when the roll-out is over"
        )


@rule("no-saved-layout", NOTE)
def no_saved_layout(node: CheckContext) -> Remarks:
    folder, name = os.path.split(layout.DEFAULT_PATH)
    if node.survey.instances and name not in node.machine.listdir(folder):
        cause = "no layout is saved, and slices do not survive a reboot"
        yield Remark(None, cause, 'unless something else makes them, run "mig-resolve layout save"')


def _hook(node: CheckContext, path: str) -> facts.Hook:
    try:
        # From 25.11 a path may be relative to slurm.conf.
        return facts.hook(node.survey, node.survey.beside_conf(path))
    except Problem:
        # A snapshot knows only the hooks of the node's own slurm.conf.
        return {"runnable": True, "readable": False, "calls": []}


def _calls(node: CheckContext, paths: list[str], program: str) -> bool:
    """A script that we cannot read gets the benefit of the doubt."""
    hooks = [_hook(node, path) for path in paths]
    return any(program in hook["calls"] or not hook["readable"] for hook in hooks)
