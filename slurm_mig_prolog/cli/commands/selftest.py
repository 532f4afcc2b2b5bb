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
import sys
import time
from collections.abc import Callable, Iterator

from ...admin.selftest.jobs import Trial, Trials, trials
from ...admin.selftest.verdicts import ABSENT, UNCONFINED, Verdict, judge, mark_distinct
from ...admin.words import counted
from ...errors import Problem, quoted
from ...nodemap.survey import Survey
from ...slurm.grants import grant_by_name
from ...slurm.node_record import NodeRecord, read_node
from ...slurm.syntax import whole_number
from ...system.waiting import noted_signals
from ..output import say, show, show_json, show_table

_PASSED_ON = ("partition", "account", "reservation", "qos")
_MAX_SECONDS = 86400
_MAX_JOBS = 256
_JOB_MEMORY_MIB = 1024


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
    node = _testable_node(survey)
    types = [gpu_type for gpu_type, count in node.gpus.items() for _ in range(count)]
    options = _job_options(arguments, node, len(types))
    deadline = time.monotonic() + arguments.timeout
    # So that no signal can fall between a job's start and our record of it.
    with noted_signals() as caught:
        with trials(survey.slurm, survey.conf_path) as jobs, _progress(node.name, len(types)) as advance:
            for gpu_type in types:
                jobs.start(gpu_type, options)
            while not caught and time.monotonic() < deadline and not all(t.settled for t in jobs.all):
                jobs.listen(0.1)
                advance(sum(trial.settled for trial in jobs.all))
            verdicts = [] if caught else _verdicts(survey, jobs, arguments.timeout)
        if caught:
            return 128 + caught[0]
    passed = not any(verdict.faults for verdict in verdicts)
    if arguments.json:
        rows = [{**dataclasses.asdict(verdict), "passed": not verdict.faults} for verdict in verdicts]
        show_json({"node": node.name, "passed": passed, "jobs": rows})
    else:
        _show(node.name, verdicts)
    return int(not passed)


def _seconds(text: str) -> int:
    seconds = whole_number(text)
    if not seconds or seconds > _MAX_SECONDS:
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not whole seconds from 1 to {_MAX_SECONDS}")
    return seconds


def _testable_node(survey: Survey) -> NodeRecord:
    node = read_node(survey.slurm, survey.node)
    count = sum(node.gpus.values())
    if not count:
        raise Problem(f"slurmctld knows no GPU on {node.name}", "name a MIG node with --node")
    if count > _MAX_JOBS:
        raise Problem(f"{node.name} has {count} GPUs, and the limit is {_MAX_JOBS}", "check its Gres=")
    if node.state.startswith("DOWN") or "DRAIN" in node.state:
        raise Problem(
            f"{node.name} is {node.state}, so no job can start",
            "resume it, inside a reservation to keep users out",
        )
    return node


def _job_options(arguments: argparse.Namespace, node: NodeRecord, count: int) -> list[str]:
    options = {name: getattr(arguments, name) for name in _PASSED_ON}
    options["partition"] = arguments.partition or (None if arguments.reservation else node.partitions)
    options["nodelist"] = node.name
    options["time"] = arguments.timeout // 60 + 2
    # Where memory is scheduled and has no default, the first job would take all of it.
    options["mem"] = min(_JOB_MEMORY_MIB, node.memory_mib // (2 * count))
    return [f"--{name}={value}" for name, value in options.items() if value]


@contextlib.contextmanager
def _progress(node: str, total: int) -> Iterator[Callable[[int], None]]:
    if not sys.stderr.isatty():
        say(f"starting {counted(total, 'job')} on {node}")
        yield lambda done: None
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = (f"jobs on {node}", BarColumn(), "{task.completed}/{task.total}", TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("", total=total)
        yield lambda done: progress.update(task, completed=done)


def _verdicts(survey: Survey, jobs: Trials, timeout: int) -> list[Verdict]:
    late = f"the job did not report within {timeout} s"
    if not all(trial.settled for trial in jobs.all):
        reasons = ", ".join(jobs.waiting_reasons())
        late += f" (Slurm's reason: {reasons})" if reasons else ""
    verdicts = []
    for trial in jobs.all:
        if trial.testimony and not trial.ended:
            job = trial.testimony["job"]
            grant = grant_by_name(survey.slurm, str(job), job, survey.node)
            verdicts.append(judge(trial.type, trial.testimony, grant))
        elif trial.ended:
            verdicts.append(Verdict(trial.type or None, faults=[_last_words(trial)]))
        else:
            cure = "free or reserve the node, or raise --timeout"
            verdicts.append(Verdict(trial.type or None, faults=[f"{late}; {cure}"]))
    mark_distinct(verdicts)
    return sorted(verdicts, key=lambda verdict: (verdict.index is None, verdict.index or 0))


def _last_words(trial: Trial) -> str:
    """The TaskProlog's refusal, or else the first error: those after it only repeat that the task failed."""
    if trial.testimony:
        return "the job ended before the others had started; run selftest again"
    lines = [line for line in trial.lines if line.strip()]
    refusals = [line for line in lines if line.startswith("mig-task-prolog: ")]
    errors = [line for line in lines if "error" in line.lower()]
    return "the job failed: " + next(iter(refusals + errors + lines), "srun said nothing")[:500]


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
    if len(verdicts) > 1 and any(verdict.cgroup == UNCONFINED for verdict in verdicts):
        say("no cgroup confines the jobs, so the kernel confirmed no grant; set ConstrainDevices=yes")
    if any(verdict.cuda == ABSENT for verdict in verdicts):
        say("the node has no libcuda.so.1 of CUDA 11.4 or later, so CUDA was not asked")


def _result(verdict: Verdict) -> str:
    return "FAIL" if verdict.faults else "pass"
