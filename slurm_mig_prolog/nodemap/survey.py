"""One look at a node: its files and its driver, each read once and only when needed."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from ..errors import Problem, located, quoted
from ..nvidia import caps, procfs
from ..nvidia.inventory import Inventory, read_inventory
from ..settings import PATH as SETTINGS_PATH
from ..settings import Settings, read_settings
from ..slurm import autodetect, daemons, slurm_conf
from ..slurm.files import ParsedFile, Reader, is_for_other_nodes
from ..slurm.gres_conf import MAX_DEVICE_FILES, GresConf, lines_by_node
from ..slurm.installation import Installation
from ..slurm.order import Unit, first_shortfall, in_index_order, wanted_counts
from ..slurm.slurm_conf import SlurmConf
from ..system.machine import NOT_A_DEVICE, Machine
from .join import Hardware, device_files, rows_of
from .model import BY_NVML, BY_UNKNOWN, NO_SLURM, NodeMap

Value = TypeVar("Value")


class read_once(Generic[Value]):
    """Like functools.cached_property, but it remembers a Problem too, so a hung driver costs one wait."""

    def __init__(self, read: Callable[[Any], Value]) -> None:
        self._read = read

    def __get__(self, owner: object, _: type) -> Value:
        results: dict[str, Value | Problem] = vars(owner)
        name = self._read.__qualname__  # A subclass may build on the value of its base.
        if name not in results:
            try:
                results[name] = self._read(owner)
            except Problem as problem:
                results[name] = problem
        result = results[name]
        if isinstance(result, Problem):
            raise result
        return result


class Survey:
    """Any property may raise a Problem. After changing the node, call reread().

    With `skip_other_nodes`, slurm_conf and gres_conf lack the lines for other nodes. A hook needs none.
    """

    def __init__(
        self,
        machine: Machine,
        node: str | None = None,
        conf_path: str | None = None,
        settings: Settings | None = None,
        skip_other_nodes: bool = False,
    ) -> None:
        self.machine = machine
        self.settings = settings or read_settings(machine)
        self.conf_path = conf_path or slurm_conf.find(machine)
        self.slurm = Installation(machine, self.conf_path, self.settings.timeout)
        self.overridden = bool(node or conf_path)
        self._readers: list[Reader] = []
        self._parsed: dict[str, ParsedFile] = {}
        self._given_node = node or machine.getenv("SLURMD_NODENAME")
        self._only_node = self._given_node if skip_other_nodes else None

    def reread(self) -> Survey:
        """A fresh look at the same node, which keeps its name when slurmd is no longer there to tell it."""
        try:
            node: str | None = self.node
        except Problem:
            node = self._given_node
        return type(self)(self.machine, node, self.conf_path, self.settings, bool(self._only_node))

    @property
    def files_read(self) -> list[str]:
        return [path for reader in self._readers for path in reader.paths]

    # Slurm's side

    @read_once
    def slurm_conf(self) -> SlurmConf:
        return slurm_conf.parse(self.parsed("slurm.conf").statements)

    @property
    def slurm_conf_if_any(self) -> SlurmConf:
        """Empty on a new node that has no such file yet."""
        return self.slurm_conf if self.conf_path else SlurmConf([])

    @read_once
    def cgroup_conf(self) -> SlurmConf:
        return SlurmConf(self.parsed("cgroup.conf").statements, slurm_conf.CGROUP_KEYS)

    @read_once
    def gres_conf(self) -> GresConf:
        lines = self.parsed("gres.conf").statements
        own = lines if self._only_node else lines_by_node(lines).about(self.node)
        return GresConf(own, self.node, self.slurm.version_if_known)

    @read_once
    def node(self) -> str:
        """The node's name, found as slurmd finds it."""
        if self._given_node:
            return self._given_node
        slurmd = daemons.running_slurmd(self.machine)
        if slurmd and slurmd["node"]:
            return slurmd["node"]
        full = self.machine.hostname()
        short = full.partition(".")[0]
        if not self.conf_path or (slurmd and slurmd["dynamic"]):
            return short
        return next(filter(None, map(self.slurm_conf.node_on, (short, full, "localhost"))), short)

    @read_once
    def node_gres(self) -> tuple[str, str]:
        """The node's Gres= and where it is written. A dynamic node has no line in slurm.conf."""
        line = self.slurm_conf.node(self.node)
        if line is not None:
            gres = line.get("gres")
            return (gres.value, gres.statement.where) if gres else ("", line["nodename"].statement.where)
        slurmd = daemons.running_slurmd(self.machine)
        if slurmd and slurmd["gres"]:
            return slurmd["gres"], "slurmd --conf"
        if self.settings.gres:
            return self.settings.gres, SETTINGS_PATH
        self.slurm_conf.require_readable_names()
        raise Problem(
            self.with_likely_mistake(f"{self.conf_path} has no node {quoted(self.node)}"),
            f"name it with --node or, for a dynamic node, set Gres= in {SETTINGS_PATH}",
        )

    def gres_or(self, default: str) -> str:
        """The node's Gres=. A new node may have no slurm.conf, or no line in it."""
        try:
            return self.node_gres[0]
        except Problem:
            return default

    @read_once
    def detection(self) -> str:
        """The AutoDetect plugin that really runs. Empty if gres.conf alone decides the order."""
        return self.detection_by(self.gres_conf)

    def detection_by(self, gres_conf: GresConf) -> str:
        """The same, if slurmd read these lines."""
        if self.machine.exists(self.beside_conf("fake_gpus.conf")):
            return "fake_gpus.conf"
        asked = gres_conf.autodetect
        if not asked and not gres_conf.gpus and self.slurm_conf.node(self.node) is None:
            asked = "full"  # From 26.05, the default for a dynamic node without GPU lines.
        plugin = autodetect.running_plugin(asked, self.slurm, self.slurm_conf.value("plugindir"))
        return BY_UNKNOWN if plugin is None else plugin

    @read_once
    def gpu_counts(self) -> dict[str, int]:
        """By Type, in the order of the node's Gres=."""
        gres, where = self.node_gres
        with located(where):
            return wanted_counts(gres)

    @read_once
    def units(self) -> list[Unit]:
        """The gres.conf record and the device files behind each index, without autodetection."""
        return self._units_for(self.gpu_counts)

    def _units_for(self, counts: dict[str, int]) -> list[Unit]:
        records = self.gres_conf.gpus
        try:
            return in_index_order(counts, records, lambda path: self.machine.probe(path) == NOT_A_DEVICE)
        except Problem as problem:
            raise Problem(f"{self.node_gres[1]}: {problem.cause}", problem.cure) from None

    def parsed(self, kind: str) -> ParsedFile:
        """slurm.conf, gres.conf or cgroup.conf. The last two may be missing."""
        if kind not in self._parsed:
            path, reader = self.path_of(kind), Reader(self.machine, kind, self.slurm.version, self._only_node)
            self._readers.append(reader)
            statements = reader.statements(path) if kind == "slurm.conf" or self.machine.exists(path) else ()
            self._parsed[kind] = ParsedFile(statements, reader.texts)
        return self._parsed[kind]

    def path_of(self, kind: str) -> str:
        return self._found_conf_path if kind == "slurm.conf" else self.beside_conf(kind)

    def beside_conf(self, name: str) -> str:
        return os.path.join(os.path.dirname(self._found_conf_path), name)

    # The driver's side

    @read_once
    def instances(self) -> dict[tuple[int, int], list[int]]:
        return procfs.instances(self.machine)

    @read_once
    def inventory(self) -> Inventory:
        return read_inventory(self.machine, self.settings.timeout)

    @read_once
    def hardware(self) -> Hardware:
        return Hardware(self.machine, self.instances, self.inventory)

    # Both

    @read_once
    def has_mig(self) -> bool:
        """Whether procfs or gres.conf has a slice. Cap files prove nothing: old ones linger."""
        return bool(self.instances or self._slice_units())

    def _slice_units(self) -> list[Unit]:
        try:
            units = [(record, files) for record in self.gres_conf.gpus for files in record.units]
        except Problem:
            return []
        major = caps.caps_major(self.machine)
        return [unit for unit in units if device_files(self.machine, unit[1], major).instances]

    @read_once
    def listing(self) -> NodeMap:
        """The node map as far as Slurm's files give it, without the driver."""
        if not self.conf_path:
            return NodeMap(self.node, has_mig=self.has_mig, detection=NO_SLURM)
        for fault in self.gres_conf.unreadable:
            if not is_for_other_nodes(fault.statement.text, self.node):
                raise fault
        try:
            counts = self.gpu_counts
        except Problem:
            if not self.detection:
                raise
            counts = {}  # A dynamic node that detects its GPUs needs no Gres=.
        return self.listing_with(counts)

    @property
    def listing_if_readable(self) -> NodeMap | None:
        try:
            return self.listing
        except Problem:
            return None

    def listing_with(self, counts: dict[str, int]) -> NodeMap:
        """The same for these counts by Type, in place of the node's Gres=."""
        listed = {} if self.detection else counts
        units = self._units_for(listed)
        first_uncertain_index, shortfall = first_shortfall(listed, units)
        if shortfall and self.gres_conf.faults:  # A misspelt key, such as Typ=, is the likely cause.
            raise self.gres_conf.faults[0]
        return NodeMap(
            self.node,
            rows_of(units),
            has_mig=self.has_mig,
            detection=self.detection,
            slice_lines=rows_of(self._slice_units()) if self.detection else (),
            gres_types=tuple(
                kind for kind, count in counts.items() for _ in range(min(count, MAX_DEVICE_FILES))
            ),
            slurm_sets_cuda=self.gres_conf.sets_cuda_variable(self.slurm.version),
            constrain_devices=self._may_constrain_devices(),
            slurm_version=self.slurm.version_if_known() if self.detection == BY_NVML else (),
            first_uncertain_index=first_uncertain_index,
            shortfall=shortfall and self.with_likely_mistake(shortfall),
        )

    @read_once
    def node_map(self) -> NodeMap:
        listing = self.listing
        return self.hardware.join(listing)

    @property
    def constrains_devices(self) -> bool:
        return "cgroup" in self.slurm_conf.value("taskplugin") and self.cgroup_conf.is_yes("constraindevices")

    def _may_constrain_devices(self) -> bool:
        """Only slurmd needs cgroup.conf, so users may be unable to read it. Yes is the cautious answer."""
        try:
            return self.constrains_devices
        except Problem:
            return True

    def map_for_tasks(self) -> NodeMap:
        """The node map; without MIG an empty one, so that nothing else that is broken can matter."""
        return self.node_map if self.has_mig else NodeMap(self._given_node or "", has_mig=False)

    @property
    def _found_conf_path(self) -> str:
        if not self.conf_path:
            raise Problem("cannot find slurm.conf", "name it with --slurm-conf or SLURM_CONF")
        return self.conf_path

    def with_likely_mistake(self, cause: str) -> str:
        mistake = next(filter(None, (reader.likely_mistake() for reader in self._readers)), None)
        return f"{cause}, and {mistake}" if mistake else cause
