"""What slurm.conf and cgroup.conf say about the cluster and its nodes."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from ..errors import Problem, located, quoted
from ..system.machine import Machine
from . import daemons, hostlist
from .files import Statement

# All that we read of these files, and so all that a snapshot keeps.
_HOOK_KEYS = ("epilog", "epilogtimeout", "prolog", "prologepilogtimeout", "prologtimeout", "taskprolog")
_PARTITION_KEYS = ("nodes", "nodeset", "oversubscribe", "partitionname", "priority", "prioritytier", "state")
_POLICY_KEYS = (
    "accountingstoragetype",
    "clifilterparameters",
    "clifilterplugins",
    "preemptmode",
    "preempttype",
    "prologflags",
    "selecttypeparameters",
    "tresbillingweights",
)
_ACCOUNTING_KEYS = ("accountingstorageenforce", "accountingstoragetres", "priorityweighttres")
_SITE_SCRIPT_KEYS = ("healthcheckinterval", "healthchecknodestate", "healthcheckprogram", "plugstackconfig")
# Each of these stands alone on its line.
SINGLE_KEYS = frozenset(
    (
        "clustername",
        "grestypes",
        "maxnodecount",
        "plugindir",
        "slurmdparameters",
        "slurmdspooldir",
        "taskplugin",
    )
).union(_HOOK_KEYS, _ACCOUNTING_KEYS, _SITE_SCRIPT_KEYS)
CLUSTER_KEYS = SINGLE_KEYS.union(_PARTITION_KEYS, _POLICY_KEYS)
_GEOMETRY_KEYS = ("boards", "corespersocket", "cpus", "procs", "sockets", "socketsperboard", "threadspercore")
NODE_KEYS = frozenset(("nodename", "nodehostname", "gres", "state", *_GEOMETRY_KEYS))
CGROUP_KEYS = frozenset(("cgroupjobidpaths", "cgroupmountpoint", "cgroupslice", "constraindevices"))

USUAL_PATHS = (
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/usr/local/etc/slurm.conf",
    "/opt/slurm/etc/slurm.conf",
    daemons.CONFIGLESS_PATH,
)


class ConfValue(NamedTuple):
    """A value and the line that gave it."""

    value: str
    statement: Statement


class SlurmConf:
    def __init__(self, statements: Iterable[Statement], keys: frozenset[str] = CLUSTER_KEYS) -> None:
        self.settings: dict[str, list[ConfValue]] = {}
        self._node_lines: list[Statement] = []
        self._defaults: list[dict[str, ConfValue]] = []  # for each node line, from the DEFAULT lines above it
        self._before_wrapped_gres: set[Statement] = set()  # node lines whose Gres= is on the next line
        defaults: dict[str, ConfValue] = {}
        for statement in statements:
            if statement.first_key == "gres":
                self._before_wrapped_gres.update(self._node_lines[-1:])
            elif statement.first_key != "nodename":
                for key, setting in _settings_of(statement, keys).items():
                    self.settings.setdefault(key, []).append(setting)
            elif statement.values["nodename"].upper() == "DEFAULT":
                defaults = defaults | _settings_of(statement, NODE_KEYS)
            else:
                self._node_lines.append(statement)
                self._defaults.append(defaults)
        self._index = hostlist.Index(dict(enumerate(line.values["nodename"] for line in self._node_lines)))

    def value(self, key: str) -> str:
        return self.settings[key][-1].value if key in self.settings else ""

    def items(self, key: str) -> list[str]:
        """A cluster-wide value with commas, such as that of GresTypes. A partition may have the same key."""
        said = [
            one for one in self.settings.get(key.lower(), []) if one.statement.first_key != "partitionname"
        ]
        return [item for item in said[-1].value.split(",") if item] if said else []

    def has_item(self, key: str, *items: str) -> bool:
        """Whether such a list has any of these, in any letter case."""
        return not {item.lower() for item in items}.isdisjoint(map(str.lower, self.items(key)))

    @property
    def enforces_limits(self) -> bool:
        return self.has_item("AccountingStorageEnforce", "limits", "safe", "all")

    def with_task_cgroup(self) -> str | None:
        """The TaskPlugin value that adds task/cgroup. None if it is there already."""
        plugins = [name for name in self.items("taskplugin") if "none" not in name]
        return None if any("cgroup" in name for name in plugins) else ",".join([*plugins, "task/cgroup"])

    def is_yes(self, key: str) -> bool:
        return self.value(key).lower() in ("yes", "up", "true", "1")

    def node(self, name: str) -> dict[str, ConfValue] | None:
        """A node's settings, with those of the DEFAULT lines above it; None if it has no line."""
        places = self._index.find(name)
        if not places:
            return None
        settings = self._defaults[places[0]] | _settings_of(self._node_lines[places[0]], NODE_KEYS)
        for line in (setting.statement for setting in settings.values()):
            if line.rest:
                raise line.problem(f"cannot read {quoted(line.rest)}", "write Key=Value")
        if "=" in settings["nodename"].value:
            raise settings["nodename"].statement.problem(
                "has several keys inside one pair of quotes", "remove the quotes"
            )
        return settings

    def has_node(self, name: str) -> bool:
        return bool(self._index.find(name))

    def gpu_nodes(self, or_mistyped: bool = False) -> list[str]:
        """Those whose Gres= speaks of GPUs. With `or_mistyped`, also if that key is misspelt or wrapped."""
        names: dict[str, None] = {}
        for line, defaults in zip(self._node_lines, self._defaults):
            gres = (defaults | _settings_of(line, NODE_KEYS)).get("gres")
            is_mistyped = or_mistyped and ("=gpu:" in line.text or line in self._before_wrapped_gres)
            if is_mistyped or (gres and "gpu" in gres.value.lower()):
                with contextlib.suppress(Problem):  # A list with a bad range names no node.
                    names.update(dict.fromkeys(expand(line, "nodename")))
            if len(names) > hostlist.MAX_NAMES:
                raise line.problem(f"over {hostlist.MAX_NAMES} nodes have GPUs", "write shorter ranges")
        return list(names)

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


@lru_cache(maxsize=8)  # The snapshots of a cluster's nodes all hold the same files.
def parse(statements: tuple[Statement, ...]) -> SlurmConf:
    return SlurmConf(statements)


def _settings_of(statement: Statement, keys: frozenset[str]) -> dict[str, ConfValue]:
    return {key: ConfValue(value, statement) for key, value in statement.values.items() if key in keys}


def position(statement: Statement, key: str, name: str) -> int | None:
    """Where a name comes in a line's host list. For Slurm, a list with a bad range names no node."""
    try:
        return hostlist.position(statement.values[key], name)
    except Problem:
        return None


def expand(statement: Statement, key: str) -> list[str]:
    with located(statement.where):
        return hostlist.expand(statement.values[key])


def find(machine: Machine) -> str | None:
    """The path of slurm.conf. Tasks and Prologs have SLURM_CONF; a shell or a health check seldom does."""
    return machine.getenv("SLURM_CONF") or next(filter(machine.exists, likely_paths(machine)), None)


def likely_paths(machine: Machine) -> Iterator[str]:
    """The running slurmd's come first: a package's or an older Slurm's file may lie in the usual place."""
    with contextlib.suppress(Problem):  # A snapshot may not hold these.
        if slurmd := daemons.running_slurmd(machine):
            built_in = os.path.join(os.path.dirname(os.path.dirname(slurmd["program"])), "etc/slurm.conf")
            paths = (daemons.conf_path_of(machine, slurmd) or "", built_in)
            yield from filter(os.path.isabs, paths)
    yield from USUAL_PATHS
