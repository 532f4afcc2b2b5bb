"""Run a real job on each free device, and check that it gets that device.

  mig-resolve selftest                    on a GPU node: this node
  mig-resolve selftest -w gpu[01-04]      these nodes, one after another
  mig-resolve selftest -p gpu             on a login node: this partition

Any user who may submit jobs can run it. Devices that other jobs use are
skipped. Each row is one job:

  INDEX     the device that slurmctld granted
  EXPORTED  the task's CUDA_VISIBLE_DEVICES, which must be that device's UUID
  DISTINCT  no other job got the same
  CGROUP    whether the kernel allows the task that device alone
  CUDA      whether CUDA really opens that device, where libcuda is installed

It always cancels its own jobs when it ends. The exit status is 0 if at least
one job ran and every row passes.
"""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict

from ...admin.selftest.runner import NodeResult, Progress, Selftest, have_passed, nodes_to_test
from ...admin.selftest.verdicts import Comparison
from ...admin.words import counted, fold
from ...dynamic.offers import offers_by_node
from ...errors import quoted
from ...nodemap.survey import Survey
from ...slurm.syntax import whole_number
from ..output import say, show, show_json, show_table, show_wrapped

_PASSED_ON = ("partition", "account", "reservation", "qos")
_MAX_SECONDS = 86400
_YES_OR_NO = {True: "yes", False: "NO", None: None}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-w", "--nodelist", metavar="HOSTLIST", help="test these nodes, or ALL of the partition"
    )
    parser.add_argument(
        "-p",
        "--partition",
        metavar="NAME",
        help="submit to this partition, and test all its nodes unless this machine is one of them",
    )
    parser.add_argument("-A", "--account", metavar="NAME", help="charge the jobs to this account")
    parser.add_argument("--reservation", metavar="NAME", help="run the jobs in this reservation")
    parser.add_argument("--qos", metavar="NAME", help="run the jobs with this QOS")
    parser.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=_seconds,
        default=120,
        help="how long to wait for one node's jobs (default: 120)",
    )


def run(arguments: argparse.Namespace, survey: Survey) -> int:
    nodes = nodes_to_test(offers_by_node(survey.slurm), survey.node, arguments.partition, arguments.nodelist)
    srun_options = {name: getattr(arguments, name) for name in _PASSED_ON}
    with _progress() as progress:
        results = Selftest(survey.slurm, srun_options, arguments.timeout, progress).run(nodes)
    if arguments.json:
        show_json(_document(results))
    else:
        _show_jobs(results)
        _show_summary(results)
        sys.stdout.flush()
        _say_messages(results)
    return 0 if have_passed(results) else 1


def _seconds(text: str) -> int:
    seconds = whole_number(text)
    if not seconds or seconds > _MAX_SECONDS:
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not whole seconds from 1 to {_MAX_SECONDS}")
    return seconds


@contextlib.contextmanager
def _progress() -> Iterator[Progress]:
    import rich.console
    import rich.progress

    started: set[str] = set()
    console = rich.console.Console(stderr=True)
    bar = rich.progress.Progress(console=console, transient=True)
    task = bar.add_task("")

    def update(node: str, done: int, total: int) -> None:
        if node not in started and not sys.stderr.isatty():
            say(f"starting {counted(total, 'job')} on {node}")
        started.add(node)
        bar.update(task, description=f"jobs on {node}", completed=done, total=total)

    with bar if sys.stderr.isatty() else contextlib.nullcontext():
        yield update


def _document(results: list[NodeResult]) -> dict[str, object]:
    return {
        "node": fold([result.node for result in results]),
        "passed": have_passed(results),
        "jobs": [
            {"node": result.node, **asdict(verdict), "passed": not verdict.faults}
            for result in results
            for verdict in result.verdicts
        ],
        "skipped": [{"node": result.node, **asdict(each)} for result in results for each in result.skipped],
    }


def _show_jobs(results: list[NodeResult]) -> None:
    headers = ["NODE", "INDEX", "TYPE", "JOB", "EXPORTED", "DISTINCT", "CGROUP", "CUDA", "RESULT"]
    rows: list[list[object]] = []
    for result in results:
        for v in result.verdicts:
            checks = [_YES_OR_NO[v.distinct], v.cgroup, v.cuda, "FAIL" if v.faults else "pass"]
            rows.append([result.node, v.index, v.type, v.job, v.exported, *checks])
    if rows:
        first = 0 if len(results) > 1 else 1
        spare = ["EXPORTED", "JOB", "DISTINCT", "TYPE", "CGROUP", "CUDA"]
        show_table(headers[first:], [row[first:] for row in rows], spare)
        show()


def _show_summary(results: list[NodeResult]) -> None:
    """Nodes with the same result share a line."""
    nodes_by_text = defaultdict(list)
    for result in results:
        jobs = len(result.verdicts)
        if result.failures:
            text = f"{result.failures} of {counted(jobs, 'job')} failed"
        else:
            text = {0: "not tested", 1: "the job got its own device"}.get(
                jobs, f"all {jobs} jobs got their own device"
            )
        skipped: Counter[str] = Counter()
        for each in result.skipped:
            skipped[each.reason] += each.count
        text += "".join(f"; {counted(count, 'device')} skipped: {why}" for why, count in skipped.items())
        nodes_by_text[text].append(result.node)
    for text, nodes in nodes_by_text.items():
        show_wrapped(text, f"{fold(nodes)}: ")


def _say_messages(results: list[NodeResult]) -> None:
    nodes_by_text = defaultdict(list)
    for result in results:
        texts = [fault for verdict in result.verdicts for fault in verdict.faults]
        if len(result.verdicts) > 1 and any(v.cgroup is Comparison.UNCONFINED for v in result.verdicts):
            texts.append(
                "no cgroup confines the jobs, so the kernel confirmed no grant; set ConstrainDevices=yes"
            )
        if any(verdict.cuda is Comparison.ABSENT for verdict in result.verdicts):
            texts.append("the node has no libcuda.so.1 of CUDA 11.4 or later, so CUDA was not asked")
        for text in dict.fromkeys(texts):
            nodes_by_text[text].append(result.node)
    for text, nodes in nodes_by_text.items():
        say(f"{fold(nodes)}: {text}" if len(results) > 1 else text)
    if not any(result.verdicts for result in results):
        first = results[0].skipped[0].reason
        say(f"nothing was tested: {first}")
