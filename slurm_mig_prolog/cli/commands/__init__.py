"""The table of commands, and the options that they all take."""

from __future__ import annotations

import argparse
import importlib
from dataclasses import dataclass
from types import ModuleType


@dataclass(frozen=True)
class Command:
    module: str
    summary: str
    replays: bool = True  # works with --snapshot
    failure_status: int | None = None  # in place of 1 and 2
    reports_settings: bool = False  # shows mistyped settings in its own way
    for_admins: bool = True  # so its messages do not say to ask one
    takes_other_node: bool = False  # --node may name another machine than this one


COMMANDS = {
    "avail": Command(
        "avail",
        "show what you can ask for, and what is free",
        replays=False,
        for_admins=False,
        takes_other_node=True,
    ),
    "list": Command("listing", "show each GRES index of this node, and its device", for_admins=False),
    "explain": Command(
        "explain", "show why this task has its devices, and what to do next", for_admins=False
    ),
    "jobs": Command("jobs", "show which jobs and processes are on each device"),
    "selftest": Command("selftest", "run real jobs, and check that each gets its own device", replays=False),
    "setup": Command("setup", "take a new node from bare GPUs to ready", replays=False),
    "layout": Command("layout", "list the MIG profiles; advise, save, show or apply a layout"),
    "make-caps": Command("make_caps", "create the missing files in /dev/nvidia-caps", replays=False),
    "reslice": Command("reslice", "take a running Slurm node to another layout", replays=False),
    "merge": Command("merge", "put the lines that reslice asked for into Slurm's files", replays=False),
    "exec": Command(
        "execute",
        "run a command on this task's devices, or one for each rank",
        replays=False,
        for_admins=False,
    ),
    "check": Command(
        "check",
        "compare the configuration with the hardware",
        failure_status=3,
        reports_settings=True,
        takes_other_node=True,
    ),
    "gres-conf": Command("gres_conf", "print gres.conf, or Gres=, for this hardware", takes_other_node=True),
    "gridengine": Command("gridengine", "print this host's devices as a Grid Engine resource map"),
    "snapshot": Command("snapshot", "print this node as one JSON document, for a ticket", replays=False),
}


def load(name: str) -> ModuleType:
    return importlib.import_module(f".{COMMANDS[name].module}", __package__)


def add_common_options(parser: argparse.ArgumentParser, top: bool = False) -> None:
    """They may stand before or after a command, so only the top parser has defaults."""
    unset = None if top else argparse.SUPPRESS
    group = parser.add_argument_group("options of every command")
    group.add_argument("--json", action="store_true", default=unset, help="print the result as JSON")
    group.add_argument("--snapshot", metavar="FILE", default=unset, help="read a snapshot, not this machine")
    group.add_argument("--node", metavar="NAME", default=unset, help="the node's name in slurm.conf")
    group.add_argument(
        "--slurm-conf", metavar="FILE", default=unset, help="use this slurm.conf, and the gres.conf beside it"
    )
