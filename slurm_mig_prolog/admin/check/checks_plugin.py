"""Whether containers get their slices: our SPANK plugin, and pyxis."""

from __future__ import annotations

import os

from ...errors import Problem, quoted
from .. import spank
from ..words import release
from . import facts
from .context import CheckContext
from .finding import ERROR, WARNING, Place, Remark, Remarks
from .registry import node_check

_BUILD = f'run "make install" in {spank.SOURCE}'


@node_check("broken-plugin", ERROR, "A line of plugstack.conf names our plugin, but cannot work.")
def broken_plugin(node: CheckContext) -> Remarks:
    stack = spank.plugstack(node.survey)
    if stack.fault:
        raise Problem(*stack.fault)
    for line in stack.ours:
        place = Place(line.path, line.line)
        if not line.is_valid:
            cure = 'start it with "required", and use only plain spaces and no byte order mark'
            yield Remark(place, "Slurm ignores this line, so our plugin does not run", cure)
        elif not line.built_for:
            cause = f"{quoted(line.file, 200)} is not our plugin, or users cannot read it"
            yield Remark(place, cause, f"correct the path, or {_BUILD}")
        elif any("\r" in argument for argument in line.arguments):
            cause = "the line ends in a carriage return, so every GPU task fails"
            yield Remark(place, cause, "save the file with Unix line ends")
        elif not line.script and not line.restores:
            cause = f"our plugin does not take {quoted(' '.join(line.arguments))}, so every GPU task fails"
            yield Remark(place, cause, "give it one argument, without quotes: script=/FULL/PATH or restore")
        elif line.script and not facts.hook(node.machine, line.script)["runnable"]:
            cause = f"users cannot read and run {quoted(line.script, 200)}, so every GPU task fails"
            yield Remark(place, cause, f"give the full path of {facts.TASK_PROLOG}")


@node_check("plugin-version", ERROR, "Our plugin was built for another major release of Slurm.")
def plugin_version(node: CheckContext) -> Remarks:
    first_lines = {line.file: line for line in reversed(spank.plugstack(node.survey).ours)}
    running = release(node.files.version[:2])
    for line in first_lines.values():
        if line.built_for and running and line.built_for != running:
            cause = f"{line.file} was built for Slurm {line.built_for}, so Slurm {running} does not load it"
            yield Remark(Place(line.path, line.line), cause, f"{_BUILD}, with this Slurm's headers")


@node_check("plugin-order", ERROR, "Our plugin does not run both before and after pyxis.")
def plugin_order(node: CheckContext) -> Remarks:
    stack = spank.plugstack(node.survey)
    if not stack.pyxis:
        return
    restored_files = {line.file for line in stack.ours if line.restores and line.follows_pyxis}
    for line in stack.ours:
        place = Place(line.path, line.line)
        if line.script and line.follows_pyxis:
            cause = f"our plugin runs after pyxis ({stack.pyxis}), so GPU tasks in containers fail"
            yield Remark(place, cause, "move this line before that one")
        if line.script and line.file not in restored_files:
            cause = "nothing restores our variables after pyxis, so an image can give a task the wrong slice"
            yield Remark(place, cause, f'put "required {line.file} restore" after {stack.pyxis}')


@node_check("pyxis-task-prolog", WARNING, "TaskProlog= is set, and pyxis runs it inside each container.")
def pyxis_task_prolog(node: CheckContext) -> Remarks:
    path, stack = node.survey.slurm_conf.value("taskprolog"), spank.plugstack(node.survey)
    if path and stack.pyxis:
        cause = f"under pyxis ({stack.pyxis}) the TaskProlog runs in the image, so container tasks can fail"
        is_ours = os.path.basename(path) == facts.TASK_PROLOG
        cure = "remove TaskProlog=" if is_ours else "move its work to a SPANK plugin, and remove TaskProlog="
        if node.has_mig and not stack.script:
            cure = f"add our plugin from {spank.SOURCE}, then {cure}"
        yield Remark(node.files.place_of("taskprolog"), cause, cure)
