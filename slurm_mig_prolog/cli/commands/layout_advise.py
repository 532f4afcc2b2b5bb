"""Replay the past jobs, and say which slices would have given them the shortest
waits. It needs no root, and changes nothing.

The jobs come from sacct. The cards come from a snapshot of each node, or else
from this node. Give the nodes that serve the same jobs, such as a partition:

  mig-resolve layout advise snapshots/*.json --output layouts

Then run "mig-resolve reslice NODE.yaml" on each node that is to change.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime

from ...admin.advise.advice import advise
from ...admin.advise.cards import Filling, Node, read_node, with_all_profiles
from ...admin.advise.files import layout_text
from ...admin.advise.history import COLUMNS, History, from_file, from_sacct
from ...admin.replacing import write_file
from ...errors import Problem, WrongCall, located, quoted
from ...nodemap.survey import Survey
from ...snapshot.replay import snapshots_of_nodes
from ...system.machine import Machine
from ..output import say, show_json
from ..render.layout_advice import advice_json, no_jobs, show_advice
from ..render.plans import layout_path

_DEFAULT_SINCE = "now-30days"
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 7 * 86400}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("snapshots", metavar="SNAPSHOT", nargs="*", help='a file from "mig-resolve snapshot"')
    add(
        "--since",
        metavar="TIME",
        type=_since,
        help=f"such as 2026-01-31 or now-2weeks (default: {_DEFAULT_SINCE}, or all of --sacct)",
    )
    add(
        "--sacct",
        metavar="FILE",
        type=layout_path,
        help=f"read the jobs from the output of: sacct -a -X --parsable2 -o {','.join(COLUMNS)}",
    )
    add("--output", metavar="DIR", type=layout_path, help="write NODE.yaml there, for each node")


def run(arguments: argparse.Namespace, survey: Survey) -> int:
    if not importlib.util.find_spec("highspy"):
        raise Problem(
            "layout advise needs the solver HiGHS",
            f'run "{sys.executable} -m pip install highspy", or on Debian 13 install python3-highspy',
        )
    with _progress() as progress:
        nodes = _read_nodes(arguments, survey, progress)
        history = _read_history(arguments, nodes, progress)
        if not history.jobs:
            raise no_jobs(nodes, history)
        advice = advise(nodes, history, progress)
    if arguments.output:
        _write_layouts(arguments.output, nodes, advice.advised.layout)
    if arguments.json:
        show_json(advice_json(advice, history))
    else:
        show_advice(advice, history, arguments.output)
    return 0


def _read_nodes(arguments: argparse.Namespace, survey: Survey, progress: Callable[[str], None]) -> list[Node]:
    if arguments.snapshots and (arguments.snapshot or arguments.node):
        raise WrongCall("--snapshot and --node are for one node", "leave them out, and name each snapshot")
    if not arguments.snapshots:
        try:
            return with_all_profiles([read_node(survey)])
        except Problem as problem:
            cure = (
                problem.cure
                if arguments.snapshot
                else 'name a file from "mig-resolve snapshot" for each GPU node'
            )
            raise Problem(problem.cause, cure) from None
    nodes: dict[str, Node] = {}
    for path, snapshot in snapshots_of_nodes(arguments.snapshots, arguments.slurm_conf):
        progress(f"Reading snapshot {len(nodes) + 1} of {len(arguments.snapshots)}")
        with located(path):
            nodes[snapshot.node] = read_node(snapshot)
    return with_all_profiles([nodes[name] for name in sorted(nodes)])


def _read_history(
    arguments: argparse.Namespace, nodes: Sequence[Node], progress: Callable[[str], None]
) -> History:
    since = arguments.since or (0 if arguments.sacct else _since(_DEFAULT_SINCE))
    history = History([node.name for node in nodes], since)
    if arguments.sacct:
        source = from_file(arguments.sacct)
    else:
        progress("Waiting for sacct")
        # A snapshot says nothing of this machine's Slurm.
        here = Survey(Machine(), conf_path=arguments.slurm_conf)
        with contextlib.suppress(Problem):
            if os.geteuid() and "jobs" in here.slurm.shown_value("config", "PrivateData"):
                say("PrivateData=jobs hides other users' jobs, unless you are a Slurm operator or admin")
        source = from_sacct(here.slurm, since)
    with source as file:
        history.read(file, arguments.sacct or "sacct", progress)
    return history


def _write_layouts(directory: str, nodes: Sequence[Node], layout: Sequence[Sequence[Filling]]) -> None:
    for node in nodes:
        if not re.fullmatch(r"\w[\w.-]*", node.name):
            raise Problem(
                f"the node's name {quoted(node.name)} cannot name a file", "take its snapshot again"
            )
    os.makedirs(directory, exist_ok=True)
    for node, fillings in zip(nodes, layout):
        if text := layout_text(node, fillings):
            write_file(os.path.join(directory, f"{node.name}.yaml"), text)


def _since(text: str) -> int:
    """Two of the forms that sacct takes."""
    if found := re.fullmatch(rf"now-([0-9]{{1,9}})(?:({'|'.join(_SECONDS)})s?)?", text.lower()):
        return max(1, int(time.time()) - int(found[1]) * _SECONDS[found[2] or "second"])
    try:
        return max(1, int(datetime.fromisoformat(text).timestamp()))
    except (ValueError, OverflowError):
        cause = f"{quoted(text)} is not a time such as 2026-01-31, 2026-01-31T08:00 or now-14days"
        raise argparse.ArgumentTypeError(cause) from None


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    if sys.stderr.isatty():
        from rich.console import Console

        with Console(stderr=True).status("Reading the cards", spinner="line") as status:
            yield status.update
    else:
        yield lambda _: None
