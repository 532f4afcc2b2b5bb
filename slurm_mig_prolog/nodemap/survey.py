"""One look at a node: its files and its driver, each read once and only when needed."""

from __future__ import annotations

import os
from functools import cached_property

from ..errors import Problem, quoted
from ..nvidia import caps, nvml, procfs
from ..nvidia.inventory import read_inventory
from ..settings import PATH as SETTINGS_PATH
from ..settings import Settings
from ..slurm import daemons, slurm_conf
from ..slurm.files import Reader, Statement
from ..slurm.gres_conf import GresConf
from ..slurm.installation import Installation
from ..slurm.order import first_shortfall, in_index_order, wanted_counts
from ..slurm.slurm_conf import SlurmConf
from ..system.machine import NOT_A_DEVICE, Machine
from .join import Hardware
from .model import BY_NVML, BY_UNKNOWN, NO_SLURM, NodeMap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..nvidia.inventory import Inventory
    from ..slurm.order import Unit


class Survey:
    """Any property may raise a Problem. After changing the node, start a new Survey."""

    def __init__(
        self, machine: Machine, settings: Settings, node: str | None = None, conf_path: str | None = None
    ) -> None:
        self.machine = machine
        self.settings = settings
        self.conf_path = conf_path or slurm_conf.find(machine)
        self.slurm = Installation(machine, self.conf_path, settings.timeout)
        self.overridden = bool(node or conf_path)
        self.files_read: list[str] = []
        self._given_node = node or machine.getenv("SLURMD_NODENAME")

    def anew(self) -> Survey:
        """A fresh look at the same node, which keeps its name when slurmd is no longer there to tell it."""
        return Survey(self.machine, self.settings, vars(self).get("node", self._given_node), self.conf_path)

    # Slurm's side

    @cached_property
    def slurm_conf(self) -> SlurmConf:
        return SlurmConf(self._statements("slurm.conf", self._found_conf_path))

    @cached_property
    def cgroup_conf(self) -> SlurmConf:
        return SlurmConf(self._optional_statements("cgroup.conf"), slurm_conf.CGROUP_KEYS)

    @cached_property
    def gres_conf(self) -> GresConf:
        return GresConf(self._optional_statements("gres.conf"), self.node)

    @cached_property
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

    @cached_property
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
        if odd := self.slurm_conf.first_foreign_node_name():
            cause = f"NodeName={quoted(odd.values['nodename'])} is not plain ASCII"
            raise odd.problem(f"{cause}, and no line names {quoted(self.node)}", "retype it")
        raise Problem(
            f"{self.conf_path} has no node {quoted(self.node)}",
            f"name it with --node or, for a dynamic node, set Gres= in {SETTINGS_PATH}",
        )

    @cached_property
    def detection(self) -> str:
        """The AutoDetect plugin that really runs. Many files ask for nvml on a build without it."""
        if self.machine.exists(self.beside_conf("fake_gpus.conf")):
            return "fake_gpus.conf"
        asked = self.gres_conf.autodetect
        if not asked and not self.gres_conf.gpus and self.slurm_conf.node(self.node) is None:
            asked = "full"  # From 26.05, the default for a dynamic node without GPU lines.
        if not asked:
            return ""
        installed = self.slurm.plugins(self.slurm_conf.value("plugindir"))
        if installed is None:
            return BY_UNKNOWN
        wanted = (BY_NVML, "nvidia") if asked in ("full", "all") else asked.split(",")
        plugin = next((plugin for plugin in wanted if plugin in installed), "")
        # 22.05 loads NVML only by its development link. Without that it goes by gres.conf's own lines.
        if plugin == BY_NVML and self._lists_slices() and not nvml.has_development_link(self.machine):
            return BY_UNKNOWN
        return plugin

    @cached_property
    def units(self) -> list[Unit]:
        """The gres.conf record and the device files behind each index, without autodetection."""
        gres, where = self.node_gres
        records = self.gres_conf.gpus
        try:
            return in_index_order(
                wanted_counts(gres), records, lambda path: self.machine.probe(path) == NOT_A_DEVICE
            )
        except Problem as problem:
            raise Problem(f"{where}: {problem.cause}", problem.cure) from None

    def beside_conf(self, name: str) -> str:
        return os.path.join(os.path.dirname(self._found_conf_path), name)

    # The driver's side

    @cached_property
    def instances(self) -> dict[tuple[int, int], list[int]]:
        return procfs.instances(self.machine)

    @cached_property
    def inventory(self) -> Inventory:
        return read_inventory(self.machine, self.settings.timeout)

    @cached_property
    def hardware(self) -> Hardware:
        return Hardware(self.machine, self.instances, lambda: self.inventory)

    @property
    def gpu_order(self) -> tuple[int, ...]:
        """Minors in PCI order; empty unless every GPU answered."""
        return () if self.inventory["faults"] else tuple(gpu["minor"] for gpu in self.inventory["gpus"])

    # Both

    @cached_property
    def has_mig(self) -> bool:
        """Whether procfs or gres.conf has a slice. Cap files prove nothing: old ones linger."""
        return bool(self.instances) or self._lists_slices()

    def _lists_slices(self) -> bool:
        try:
            paths = {path for record in self.gres_conf.gpus for path in record.paths}
        except Problem:
            return False
        major = caps.caps_major(self.machine)
        addresses = (caps.identify(self.machine, path, major) for path in paths)
        return any(address and address[1] is not None for address in addresses)

    @cached_property
    def node_map(self) -> NodeMap:
        if self.conf_path and self.gres_conf.faults:
            raise self.gres_conf.faults[0]
        detection = self.detection if self.conf_path else NO_SLURM
        if detection:
            node_map = NodeMap(self.node, self.hardware.device_rows(), [])
        else:
            units = self.units
            rows = self.hardware.listed_rows(units)
            working = {row.uuid for row in rows if row.uuid}
            node_map = NodeMap(
                self.node, rows, [r for r in self.hardware.device_rows() if r.uuid not in working]
            )
            shortfall = first_shortfall(wanted_counts(self.node_gres[0]), units, self.gres_conf.records)
            node_map.sure_rows, node_map.shortfall = shortfall or (None, "")
        node_map.detection = detection
        node_map.has_mig = self.has_mig
        if self.conf_path:
            node_map.slurm_sets_cuda = self.gres_conf.sets_cuda_variable
            node_map.constrain_devices = self._may_constrain_devices()
        node_map.gpu_order = self.gpu_order
        return node_map

    def _may_constrain_devices(self) -> bool:
        """Only slurmd needs cgroup.conf, so users may be unable to read it. Yes is the cautious answer."""
        try:
            return self.cgroup_conf.is_yes("constraindevices")
        except Problem:
            return True

    def map_for_tasks(self) -> NodeMap:
        """The node map; without MIG an empty one, so that nothing else that is broken can matter."""
        if self.has_mig:
            return self.node_map
        node_map = NodeMap(self._given_node or "", [], [])
        node_map.has_mig = False
        return node_map

    @property
    def _found_conf_path(self) -> str:
        if not self.conf_path:
            raise Problem("cannot find slurm.conf", "name it with --slurm-conf or SLURM_CONF")
        return self.conf_path

    def _statements(self, kind: str, path: str) -> list[Statement]:
        reader = Reader(self.machine, kind, self.slurm.version)
        statements = list(reader.statements(path))
        self.files_read += reader.paths
        return statements

    def _optional_statements(self, name: str) -> list[Statement]:
        path = self.beside_conf(name)
        return self._statements(name, path) if self.machine.exists(path) else []
