"""What slurm.conf and cgroup.conf say about one node."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator

from ..errors import Problem, quoted
from ..system.machine import Machine
from . import daemons, hostlist
from .files import Statement

# All that we read of these files, and so all that a snapshot keeps.
_HOOK_KEYS = ("epilog", "epilogtimeout", "prolog", "prologepilogtimeout", "prologtimeout", "taskprolog")
CLUSTER_KEYS = frozenset(("clustername", "grestypes", "plugindir", "taskplugin", *_HOOK_KEYS))
_GEOMETRY_KEYS = ("boards", "corespersocket", "cpus", "procs", "sockets", "socketsperboard", "threadspercore")
NODE_KEYS = frozenset(("nodename", "nodehostname", "gres", *_GEOMETRY_KEYS))
CGROUP_KEYS = frozenset(("constraindevices",))

USUAL_PATHS = (
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/usr/local/etc/slurm.conf",
    "/opt/slurm/etc/slurm.conf",
    daemons.CONFIGLESS_PATH,
)


class Setting:
    """A value and the line that gave it."""

    __slots__ = ("statement", "value")

    def __init__(self, value: str, statement: Statement) -> None:
        self.value = value
        self.statement = statement


class SlurmConf:
    def __init__(self, statements: Iterable[Statement], keys: frozenset[str] = CLUSTER_KEYS) -> None:
        self.settings: dict[str, list[Setting]] = {}
        self._node_lines: list[Statement] = []
        for statement in statements:
            if statement.first_key == "nodename":
                self._node_lines.append(statement)
                continue
            for key in keys.intersection(statement.values):
                self.settings.setdefault(key, []).append(Setting(statement.values[key], statement))

    def value(self, key: str) -> str:
        return self.settings[key][-1].value if key in self.settings else ""

    def is_yes(self, key: str) -> bool:
        return self.value(key).lower() in ("yes", "up", "true", "1")

    def node(self, name: str) -> dict[str, Setting] | None:
        """A node's settings, with those of the DEFAULT lines above it; None if it has no line."""
        defaults: dict[str, Setting] = {}
        for statement in self._node_lines:
            is_default = statement.values["nodename"].upper() == "DEFAULT"
            if is_default or position(statement, "nodename", name) is not None:
                if statement.rest:
                    raise statement.problem(f"cannot read {quoted(statement.rest)}", "write Key=Value")
                for key in NODE_KEYS.intersection(statement.values):
                    defaults[key] = Setting(statement.values[key], statement)
                if not is_default:
                    return defaults
        return None

    def require_readable_names(self) -> None:
        """Raises a Problem for a mistyped NodeName=, which may be why a node has no line."""
        for line in self._node_lines:
            names = line.values["nodename"]
            if not names.isascii():  # A pasted no-break space or curly quote becomes a part of the name.
                raise line.problem(f"NodeName={quoted(names)} is not plain ASCII", "retype it")
            expand(line, "nodename")

    def node_on(self, hostname: str) -> str | None:
        """The node that slurmd becomes on a host."""
        for statement in self._node_lines:
            key = "nodehostname" if "nodehostname" in statement.values else "nodename"
            place = position(statement, key, hostname)
            if place is not None:
                if key == "nodename":
                    return hostname
                names = expand(statement, "nodename")
                return names[place] if place < len(names) else None
        return None


def position(statement: Statement, key: str, name: str) -> int | None:
    """Where a name comes in a line's host list. For Slurm, a list with a bad range names no node."""
    try:
        return hostlist.position(statement.values[key], name)
    except Problem:
        return None


def expand(statement: Statement, key: str, limit: int = hostlist.MAX_NAMES) -> list[str]:
    try:
        return hostlist.expand(statement.values[key], limit)
    except Problem as problem:
        raise statement.problem(problem.cause, problem.cure) from None


def find(machine: Machine) -> str | None:
    """The path of slurm.conf. Tasks and Prologs have SLURM_CONF; a shell or a health check seldom does."""
    return machine.getenv("SLURM_CONF") or next(filter(machine.exists, likely_paths(machine)), None)


def likely_paths(machine: Machine) -> Iterator[str]:
    """The running slurmd's come first: a package's or an older Slurm's file may lie in the usual place."""
    with contextlib.suppress(Problem):  # A snapshot may not hold these.
        if slurmd := daemons.running_slurmd(machine):
            built_in = os.path.join(os.path.dirname(os.path.dirname(slurmd["program"])), "etc/slurm.conf")
            paths = (daemons.slurmds_conf(machine, slurmd) or "", built_in)
            yield from filter(os.path.isabs, paths)
    yield from USUAL_PATHS
