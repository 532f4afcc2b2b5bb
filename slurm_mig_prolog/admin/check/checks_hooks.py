"""Whether our own parts are in place."""

from __future__ import annotations

import os

from ...dynamic.survey import dynamic_minors
from ...errors import Problem, quoted
from ...nodemap.model import BY_NVML
from ...settings import PATH as SETTINGS_PATH
from .. import layout, spank
from . import facts
from .context import CheckContext
from .finding import ERROR, NOTE, WARNING, Place, Remark, Remarks
from .registry import node_check


@node_check("broken-task-prolog", ERROR, "TaskProlog= is not a file that every user can read and run.")
def broken_task_prolog(node: CheckContext) -> Remarks:
    path = node.survey.slurm_conf.value("taskprolog")
    if path and ("*" in path or not _hook(node, path)["runnable"]):
        cause = (
            f"the TaskProlog {quoted(path)} is not a file that users can read and run, so every task fails"
        )
        yield Remark(node.files.place_of("taskprolog"), cause, "give one file's full path, with mode 755")


@node_check("no-task-prolog", WARNING, "Neither TaskProlog= nor our plugin runs mig-task-prolog.")
def no_task_prolog(node: CheckContext) -> Remarks:
    if not node.has_mig or node.detection == BY_NVML:
        return
    path, place = node.survey.slurm_conf.value("taskprolog"), node.files.place_of("taskprolog")
    effect = "so tasks get numbers that CUDA takes for whole GPUs"
    stack = spank.plugstack(node.survey)
    if runs(node, "TaskProlog", facts.TASK_PROLOG):
        return
    if stack.script:
        cause = f"our plugin's script {quoted(stack.script)} does not call {facts.TASK_PROLOG}, {effect}"
        cure = f"set script= to the full path of {facts.TASK_PROLOG}"
        if _hook(node, stack.script)["runnable"]:
            yield Remark(None, cause, cure)
    elif stack.pyxis:
        cause = f"plugstack.conf has pyxis, but no line that runs {facts.TASK_PROLOG}, {effect}"
        yield Remark(None, cause, f"add our plugin from {spank.SOURCE}")
    elif not path:
        yield Remark(
            place,
            f"there is no TaskProlog, {effect}",
            f"set TaskProlog= to the full path of {facts.TASK_PROLOG}",
        )
    elif _hook(node, path)["runnable"]:
        cause = f"the TaskProlog {quoted(path)} does not call {facts.TASK_PROLOG}, {effect}"
        yield Remark(place, cause, "call it from there, and pass on its output and status")


@node_check("no-prolog", WARNING, "A setting needs mig-prolog, but Prolog= or Epilog= does not run it.")
def no_prolog(node: CheckContext) -> Remarks:
    for key in ("Prolog", "Epilog") if node.survey.settings.job_files else ():
        if not runs(node, key, facts.PROLOG):
            cause = f"JobFiles is set, but has no effect, because the {key} does not run {facts.PROLOG}"
            yield Remark(node.files.place_of(key.lower()), cause, f"make it the {key}, or call it from yours")


@node_check(
    "task-prolog-alone", NOTE, "Without mig-prolog, a dead slice or driver fails the jobs that get it."
)
def task_prolog_alone(node: CheckContext) -> Remarks:
    binds_tasks = node.has_mig and runs(node, "TaskProlog", facts.TASK_PROLOG)
    if binds_tasks and not runs(node, "Prolog", facts.PROLOG):
        cause = (
            f"the Prolog does not run {facts.PROLOG}, so a dead slice or driver fails the jobs that get it"
        )
        cure = f"set Prolog= and Epilog= to the full path of {facts.PROLOG}"
        yield Remark(node.files.place_of("prolog"), cause, cure)


@node_check("not-enforcing", NOTE, "Mode is log or off, so no task is bound.")
def not_enforcing(node: CheckContext) -> Remarks:
    if node.has_mig and (mode := node.survey.settings.mode) != "enforce":
        yield Remark(
            Place(SETTINGS_PATH), f"Mode={mode} binds no task", "remove it when the roll-out is over"
        )


@node_check("no-saved-layout", NOTE, "No layout is saved, so a reboot loses the slices.")
def no_saved_layout(node: CheckContext) -> Remarks:
    directory, name = os.path.split(layout.DEFAULT_PATH)
    if (node.survey.instances or dynamic_minors(node.machine)) and name not in node.machine.listdir(
        directory
    ):
        cause = "no layout is saved, and slices do not survive a reboot"
        yield Remark(None, cause, 'unless something else makes them, run "mig-resolve layout save"')


def runs(node: CheckContext, key: str, program: str) -> bool:
    """Whether a hook of slurm.conf, such as "Prolog", is that program of ours or calls it."""
    hooks = [_hook(node, path) for path in _paths(node, key)]
    # A script that we cannot read gets the benefit of the doubt.
    return any(program in hook["calls"] or not hook["readable"] for hook in hooks)


def _paths(node: CheckContext, key: str) -> list[str]:
    """Our plugin's script counts as a TaskProlog. Of several TaskProlog= lines, Slurm takes the last."""
    if key == "TaskProlog":
        paths = [node.survey.slurm_conf.value("taskprolog"), spank.plugstack(node.survey).script]
        return [path for path in paths if path]
    return [setting.value for setting in node.survey.slurm_conf.settings.get(key.lower(), [])]


def _hook(node: CheckContext, path: str) -> facts.Hook:
    try:
        # From 25.11 a path may be relative to slurm.conf.
        return facts.hook(node.machine, node.survey.beside_conf(path))
    except Problem:
        # A snapshot knows only the hooks of the node's own slurm.conf.
        return {"runnable": True, "readable": False, "calls": []}
