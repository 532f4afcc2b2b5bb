"""Fill a node with real jobs, one for each device, and check every binding.

  mig-resolve selftest --node gpu01 --reservation maintenance

The node must be free. Run it there or on a login node, as any user who may
submit jobs. Each row is one job:

  INDEX     the device that slurmctld granted
  EXPORTED  the task's CUDA_VISIBLE_DEVICES, which must be that device's UUID
  DISTINCT  no other job got the same
  CGROUP    whether the kernel allows the task that device alone
  CUDA      whether CUDA really opens that device, where libcuda is installed

Its own jobs are cancelled however it ends. The exit status is 0 only if every
row passes.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import functools
import sys
from collections.abc import Iterator

from ...admin.selftest.runner import Progress, run_selftest
from ...admin.selftest.verdicts import Comparison, Verdict
from ...admin.words import counted
from ...errors import quoted
from ...nodemap.survey import Survey
from ...slurm.syntax import whole_number
from ..output import say, show, show_json, show_table

_PASSED_ON = ("partition", "account", "reservation", "qos")
_MAX_SECONDS = 86400


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-p", "--partition", metavar="NAME", help="for the jobs (default: any of the node's)")
    parser.add_argument("-A", "--account", metavar="NAME", help="for the jobs")
    parser.add_argument("--reservation", metavar="NAME", help="for the jobs")
    parser.add_argument("--qos", metavar="NAME", help="for the jobs")
    parser.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=_seconds,
        default=120,
        help="how long to wait for all the jobs to run (default: 120)",
    )


def run(arguments: argparse.Namespace, survey: Survey) -> int:
    srun_options = {name: getattr(arguments, name) for name in _PASSED_ON}
    with _progress() as progress:
        verdicts = run_selftest(survey, srun_options, arguments.timeout, progress)
    passed = not any(verdict.faults for verdict in verdicts)
    if arguments.json:
        rows = [{**dataclasses.asdict(verdict), "passed": not verdict.faults} for verdict in verdicts]
        show_json({"node": survey.node, "passed": passed, "jobs": rows})
    else:
        _show(survey.node, verdicts)
    return int(not passed)


def _seconds(text: str) -> int:
    seconds = whole_number(text)
    if not seconds or seconds > _MAX_SECONDS:
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not whole seconds from 1 to {_MAX_SECONDS}")
    return seconds


@contextlib.contextmanager
def _progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        announce = functools.cache(lambda node, total: say(f"starting {counted(total, 'job')} on {node}"))
        yield lambda node, done, total: announce(node, total)
        return

    import rich.console
    import rich.progress

    with rich.progress.Progress(console=rich.console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task("")
        yield lambda node, done, total: bar.update(
            task, description=f"jobs on {node}", completed=done, total=total
        )


def _show(node: str, verdicts: list[Verdict]) -> None:
    yes_or_no = {True: "yes", False: "NO", None: None}
    show_table(
        ["INDEX", "TYPE", "JOB", "EXPORTED", "DISTINCT", "CGROUP", "CUDA", "RESULT"],
        [
            [v.index, v.type, v.job, v.exported, yes_or_no[v.distinct], v.cgroup, v.cuda, _result(v)]
            for v in verdicts
        ],
        spare=["JOB", "TYPE", "DISTINCT", "EXPORTED", "CGROUP", "CUDA"],
    )
    failed = sum(bool(verdict.faults) for verdict in verdicts)
    show()
    if failed:
        show(f"{node}: {failed} of {counted(len(verdicts), 'job')} failed")
    else:
        show(f"{node}: all {len(verdicts)} jobs got their own device")
    sys.stdout.flush()
    for fault in dict.fromkeys(fault for verdict in verdicts for fault in verdict.faults):
        say(fault)
    if len(verdicts) > 1 and any(verdict.cgroup is Comparison.UNCONFINED for verdict in verdicts):
        say("no cgroup confines the jobs, so the kernel confirmed no grant; set ConstrainDevices=yes")
    if any(verdict.cuda is Comparison.ABSENT for verdict in verdicts):
        say("the node has no libcuda.so.1 of CUDA 11.4 or later, so CUDA was not asked")


def _result(verdict: Verdict) -> str:
    return "FAIL" if verdict.faults else "pass"
