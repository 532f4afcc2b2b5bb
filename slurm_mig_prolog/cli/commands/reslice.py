"""Take this running Slurm node to another MIG layout, without killing a job.

  mig-resolve reslice new.yaml --gres-conf /etc/slurm/gres.conf --dry-run

It shows the plan and asks. Then it drains the node, waits for its jobs, applies
the layout, writes gres.conf, restarts slurmd, runs the check and resumes the
node.

Some steps are yours, such as a new Gres= in slurm.conf. It then prints the
lines, and the node stays drained. Do that step, and run the same command again.
Do the same after an interruption. "mig-resolve layout --help" shows a layout
file. GPUs that the file does not name keep their slices and their lines.

Exit status: 0 the node is in service, 1 it is not yet, 2 a wrong command line.
With --json, "stopped_for" tells a step of yours from a failure.
"""

from __future__ import annotations

import argparse
import os
import shlex
import sys

from ...admin.reslice import files, slurmd
from ...admin.reslice.plan import ReslicePlan, ResliceRequest, plan_reslice
from ...admin.reslice.procedure import Reslice
from ...admin.reslice.stop import Lines, Stop, StoppedFor
from ...admin.words import for_admin
from ...errors import Problem, WrongCall, quoted
from ...nodemap.survey import Survey
from ...system.locks import only_one
from ..output import say, show, show_json, show_wrapped
from ..render.plans import (
    add_plan_options,
    ask_to_go_on,
    plan_json,
    require_way_to_ask,
    show_plan,
    show_warnings,
)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_plan_options(parser, "FILE")
    add("--selftest", action="store_true", help="resume the node only if a job on each device passes")
    add("--no-wait", action="store_true", help="drain the node, and stop if it still has jobs")
    add(
        "--stop-slurmd",
        metavar="COMMAND",
        default=slurmd.STOP,
        help=f"stop slurmd with this (default: {slurmd.STOP})",
    )
    add(
        "--start-slurmd",
        metavar="COMMAND",
        default=slurmd.START,
        help=f"start slurmd with this (default: {slurmd.START})",
    )
    add(
        "--slurmd-options",
        metavar="FILE",
        help="for slurmd -Z: the file with its Gres=, which reslice edits "
        f"(default: {' or '.join(files.OPTIONS_FILES)})",
    )


def run(arguments: argparse.Namespace, survey: Survey) -> int:
    if arguments.layout == "-" or (os.path.exists(arguments.layout) and not os.path.isfile(arguments.layout)):
        raise WrongCall(f"a second run could not read {quoted(arguments.layout)} again", "name a plain file")
    require_way_to_ask(arguments)
    if arguments.dry_run:
        return _reslice(arguments, survey)
    with only_one("reslice", 0, say):
        return _reslice(arguments, survey)


def _reslice(arguments: argparse.Namespace, survey: Survey) -> int:
    plan = plan_reslice(_request(arguments, survey), survey)
    reslice, node = Reslice(plan, survey, say), survey.node

    def report(result: str, summary: str = "", problem: Problem | None = None) -> None:
        if arguments.json:
            show_json(_document(result, node, plan, reslice, problem))
        elif isinstance(problem, Stop):
            for line in problem.lines.together():
                show(line)  # It stays whole, to be copied.
        elif summary:
            show_wrapped(summary)
        sys.stdout.flush()

    if not arguments.json:
        if plan.steps:
            show_plan(plan.slices, plan.steps)
        show_warnings(plan.warnings)
    if plan.steps and arguments.dry_run:
        report("unchanged" if plan.keeps_node_as_it_is else "planned")
        return 0
    if plan.steps:
        ask_to_go_on(arguments)
    try:
        reslice.run()
    except KeyboardInterrupt:
        say(f"interrupted, so {node} may still be drained; go on with: {plan.request.command}")
        raise
    except Problem as problem:
        report("unfinished", problem=problem)
        raise
    if plan.keeps_node_as_it_is:
        report("unchanged", f"{node} has this layout and is in service")
    else:
        report("resumed", f"{node} is in service with Gres={reslice.new_gres}")
    return 0


def _document(
    result: str, node: str, plan: ReslicePlan, reslice: Reslice, problem: Problem | None
) -> dict[str, object]:
    stopped_for, lines = problem and StoppedFor.FAILURE, Lines()
    if isinstance(problem, Stop):
        stopped_for, lines = problem.stopped_for, problem.lines
    present = reslice.present_gres_conf() if stopped_for is StoppedFor.FILES else []
    return {
        "result": result,
        "stopped_for": stopped_for,
        "node": node,
        "old_gres": plan.slices.old_gres,
        "gres": plan.slices.new_gres if result == "planned" else reslice.new_gres,
        "steps": [step.text for step in plan.steps],
        "warnings": plan.warnings,
        "gres_conf": lines.gres_conf or present,
        "slurm_conf": lines.slurm_conf,
        "notes": lines.notes,
        "reload": reslice.reload.value,
        "lines": lines.together(),
        "next": problem and str(for_admin(problem)),
        "gpus": plan_json(plan.slices.gpus),
    }


def _request(arguments: argparse.Namespace, survey: Survey) -> ResliceRequest:
    layout, gres_conf, options, slurm_conf = (
        path and os.path.abspath(path)
        for path in (arguments.layout, arguments.gres_conf, arguments.slurmd_options, arguments.slurm_conf)
    )
    given = {
        "--gres-conf": gres_conf,
        "--slurmd-options": options,
        "--stop-slurmd": arguments.stop_slurmd != slurmd.STOP and arguments.stop_slurmd,
        "--start-slurmd": arguments.start_slurmd != slurmd.START and arguments.start_slurmd,
        "--slurm-conf": slurm_conf,
        # With slurmd stopped, its -N can no longer be read.
        "--node": survey.node != survey.machine.hostname().partition(".")[0] and survey.node,
    }
    words = ["mig-resolve", "reslice", layout, *(word for pair in given.items() if pair[1] for word in pair)]
    words += ["--selftest"] if arguments.selftest else []
    control = slurmd.SlurmdControl(
        survey.machine, arguments.stop_slurmd, arguments.start_slurmd, survey.settings.timeout
    )
    waits = not arguments.no_wait
    return ResliceRequest(layout, gres_conf, options, control, arguments.selftest, waits, shlex.join(words))
