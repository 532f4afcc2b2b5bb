"""Take this running Slurm node to another MIG layout, without killing a job.

  mig-resolve reslice new.yaml --gres-conf /etc/slurm/gres.conf --dry-run

It shows the plan and asks. Then it drains the node, waits for its jobs, applies
the layout, writes gres.conf, restarts slurmd, runs the check and resumes the
node. Where a step is yours, such as a new Gres= in slurm.conf, it prints the
lines and leaves the node drained. Then, or after any interruption, run the same
command again. "mig-resolve layout --help" shows a layout file.

Exit status: 0 the node is in service, 1 it is not yet, 2 a wrong call.
"""

from __future__ import annotations

import argparse
import os
import shlex
import sys
import time

from ...admin.layout import DEFAULT_PATH
from ...admin.layout.agreement import first_mismatch, lists_devices
from ...admin.reslice import files, slurmd
from ...admin.reslice.drain import is_our_drain
from ...admin.reslice.procedure import Pause, Request, Reslice
from ...admin.words import counted, for_admin
from ...errors import Problem, WrongCall, quoted
from ...nodemap.survey import Survey
from ...slurm.queue import Job
from ...system.locks import only_one
from ..output import say, show, show_json
from ..render.plans import draw_plan, layout_path, plan_json

_REMINDER_SECONDS = 600


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("layout", metavar="FILE", type=layout_path, help="the new layout")
    add(
        "--gres-conf",
        metavar="FILE",
        help="this node's own gres.conf, to be rewritten (default: print the lines)",
    )
    add("--dry-run", action="store_true", help="show the plan, and change nothing")
    add("--yes", action="store_true", help="do not ask")
    add("--stop-slurmd", metavar="COMMAND", default=slurmd.STOP, help=f"default: {slurmd.STOP}")
    add("--start-slurmd", metavar="COMMAND", default=slurmd.START, help=f"default: {slurmd.START}")
    add(
        "--slurmd-options",
        metavar="FILE",
        help="on a dynamic node, the file with slurmd's Gres=, to be edited "
        f"(default: {' or '.join(files.OPTIONS_FILES)})",
    )


def run(arguments: argparse.Namespace, survey: Survey) -> int:
    if arguments.layout == "-" or (os.path.exists(arguments.layout) and not os.path.isfile(arguments.layout)):
        raise WrongCall(f"a second run could not read {quoted(arguments.layout)} again", "name a plain file")
    if not (arguments.yes or arguments.dry_run) and (arguments.json or not os.isatty(0)):
        raise WrongCall("cannot ask without a terminal, or with --json", "add --yes or --dry-run")
    if arguments.dry_run:
        return _reslice(arguments, survey)
    with only_one("reslice", 0, say):
        return _reslice(arguments, survey)


def _reslice(arguments: argparse.Namespace, survey: Survey) -> int:
    request = _request(arguments, survey)
    reslice = Reslice(request, survey, say)
    report = {"node": reslice.node, "old_gres": reslice.old_gres, "gpus": plan_json(reslice.steps)}

    def end(result: str, text: str = "", pause: Problem | None = None) -> int:
        lines = list(pause.lines) if isinstance(pause, Pause) else []
        if arguments.json:
            next_step = str(for_admin(pause)) if pause else None
            show_json(
                {"result": result, "gres": reslice.new_gres, "lines": lines, "next": next_step, **report}
            )
        else:
            for line in [text] if text else lines:
                show(line)
        sys.stdout.flush()
        if pause:
            raise pause
        return 0

    if reslice.is_done:
        return end("unchanged", f"{reslice.node} has this layout and is in service")
    reslice.check_commands()
    if not arguments.json:
        _show_plan(reslice, request, survey)
    if arguments.dry_run:
        return end("planned")
    if not (arguments.yes or _agreed()):
        raise Problem("nothing was changed", 'answer "yes" to go on')
    sys.stdout.flush()
    try:
        reslice.run(_Progress())
    except KeyboardInterrupt:
        say(f"interrupted, so {reslice.node} may be left drained; go on with: {request.command}")
        raise
    except Problem as problem:
        return end("unfinished", pause=problem)
    return end("resumed", f"{reslice.node} is in service with Gres={reslice.new_gres}")


def _request(arguments: argparse.Namespace, survey: Survey) -> Request:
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
    return Request(
        layout, gres_conf, options, arguments.stop_slurmd, arguments.start_slurmd, shlex.join(words)
    )


def _show_plan(reslice: Reslice, request: Request, survey: Survey) -> None:
    differs = any(step.differs for step in reslice.steps)
    if differs:
        draw_plan(reslice.steps)
    if reslice.counts_change:
        show(f"old Gres={reslice.old_gres}")
        show(f"new Gres={reslice.new_gres}")
    record, node = reslice.record, reslice.node
    foreign = record and record.is_out_of_service and not is_our_drain(record)
    steps = [f"drain {node} and wait for its jobs"] if record else []
    if differs:
        steps.append("apply the layout")
    if differs and reslice.replaces_boot_layout:
        steps.append(f"save it in {DEFAULT_PATH}, for the next boot")
    if (differs and lists_devices(survey)) or first_mismatch(survey):
        why = reslice.gres_conf_obstacle
        steps.append(f"stop for you to edit gres.conf, as {why}" if why else f"write {request.gres_conf}")
    if reslice.counts_change and not reslice.dynamic:
        steps.append("stop for you to put the new Gres= in slurm.conf")
    elif reslice.counts_change:
        where = reslice.options_file
        steps.append(
            f"put the new Gres= in {where}" if where else "count on slurmd's start to give the new Gres="
        )
    steps.append("restart slurmd and run the check")
    if reslice.reorders and not reslice.dynamic:
        steps.append(f"stop for you to {reslice.reload}, as AutoDetect's order may change")
    if reslice.dynamic and record and (reslice.counts_change or reslice.reorders):
        steps.append(f"delete {node} from Slurm, and let it register again")
    elif record and foreign:
        steps.append(f"leave {node} drained, as someone else drained it ({quoted(record.reason)})")
    else:
        steps.append(f"resume {node}")
    show("The plan:")
    for number, step in enumerate(steps, 1):
        show(f"  {number}. {step}")


def _agreed() -> bool:
    try:
        return input("Go on? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


class _Progress:
    """A line whenever the wait changes, and now and then when it does not. It reads well in a log, too."""

    def __init__(self) -> None:
        self._started = self._said_at = time.monotonic()
        self._said = ""

    def __call__(self, state: list[Job] | Problem) -> None:
        if isinstance(state, Problem):
            text = f"waiting for slurmctld: {state.cause}"
        else:
            names = [job["name"] for job in sorted(state, key=lambda job: job["id"])]
            listed = ", ".join(names[:8]) + (", ..." if names[8:] else "")
            text = f"waiting for {counted(len(names), 'job')} to end: {listed}"
        now = time.monotonic()
        if text != self._said or now - self._said_at >= _REMINDER_SECONDS:
            minutes = int(now - self._started) // 60
            say(text + (f" ({minutes} min so far)" if minutes else ""))
            self._said, self._said_at = text, now
