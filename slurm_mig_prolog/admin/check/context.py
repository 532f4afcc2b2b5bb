"""The node as the rules see it. Any property may raise a Problem, which ends only the rule that asked."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

from ...errors import Problem
from ...nodemap.model import BY_NVML, Row
from ...nodemap.survey import Survey
from ...nvidia import caps
from ...nvidia.caps import Address
from ...nvidia.inventory import Gpu
from ...slurm.files import Reader, Statement
from ...slurm.gres_conf import Fault, Record
from ...slurm.order import wanted_counts
from ...slurm.slurm_conf import Setting, SlurmConf
from ...system.machine import DENIED
from . import facts
from .entries import Entry, Flaw, judge
from .repair import RepairedGresConf

Value = TypeVar("Value")

FIRST_TO_TRY_NVML_SONAME = (23, 2)


class once(Generic[Value]):
    """A cached property that also remembers a Problem, so that a hung driver is waited for once."""

    def __init__(self, find: Callable[[CheckContext], Value]) -> None:
        self._find = find

    def __get__(self, node: CheckContext, _: type) -> Value:
        if self not in node.answers:
            try:
                node.answers[self] = self._find(node)
            except Problem as problem:
                node.answers[self] = problem
        answer = node.answers[self]
        if isinstance(answer, Problem):
            raise answer
        return answer  # type: ignore[return-value]


class CheckContext:
    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self.machine = survey.machine
        self.answers: dict[object, object] = {}

    # Slurm's side

    @once
    def slurm_conf(self) -> SlurmConf:
        return self.survey.slurm_conf

    @once
    def name(self) -> str:
        return self._after(self.slurm_conf).node

    @once
    def line(self) -> dict[str, Setting] | None:
        """The node's settings in slurm.conf. A dynamic node has none."""
        return self.slurm_conf.node(self.name)

    @once
    def gres(self) -> str:
        return self._after(self.name).node_gres[0]

    @once
    def gres_place(self) -> Statement | None:
        return (self.line.get("gres") or self.line["nodename"]).statement if self.line else None

    @once
    def wanted(self) -> dict[str, int]:
        return self.counts("gpu")

    def counts(self, resource: str) -> dict[str, int]:
        """By Type. Empty where Gres= cannot be read, which has its own rule."""
        gres = self.gres
        try:
            return wanted_counts(gres, resource)
        except Problem:
            return {}

    @once
    def gres_path(self) -> str:
        return self._after(self.name).beside_conf("gres.conf")

    @once
    def cgroup_path(self) -> str:
        return self._after(self.slurm_conf).beside_conf("cgroup.conf")

    @once
    def faults(self) -> list[Fault]:
        return self._after(self.mended).gres_conf.faults

    @once
    def mended(self) -> RepairedGresConf:
        reader = Reader(self.machine, "gres.conf", lambda: self.version)
        return RepairedGresConf(
            reader.statements(self.gres_path) if self.machine.exists(self.gres_path) else (), self.name
        )

    @once
    def records(self) -> list[Record]:
        """The GPU lines, with those that say Name=GPU."""
        return [record for record in self.mended.conf.records if record.name.lower() == "gpu"]

    @once
    def version(self) -> tuple[int, ...]:
        return self.survey.slurm.version()

    @once
    def plugins(self) -> frozenset[str]:
        return self.survey.slurm.plugins(self.slurm_conf.value("plugindir")) or frozenset()

    @once
    def lacks_nvml_link(self) -> bool:
        installed = BY_NVML in self.plugins
        return installed and not facts.has_nvml_link(self.survey) and self.version < FIRST_TO_TRY_NVML_SONAME

    @once
    def detection(self) -> str:
        """The AutoDetect plugin that really runs."""
        detection = self._after(self.mended).detection
        return "" if detection == BY_NVML and self.lacks_nvml_link else detection

    @once
    def autodetect_plugin_missing(self) -> bool:
        """Whether AutoDetect is all that gres.conf has, and does not run."""
        return bool(self.mended.conf.autodetect) and not self.detection and not self.records

    # The driver's side

    @once
    def addresses(self) -> dict[str, Address | None]:
        major = caps.caps_major(self.machine)
        paths = {path for record in self.mended.conf.records for path in record.paths}
        return {path: caps.identify(self.machine, path, major) for path in paths}

    @once
    def expects_driver(self) -> bool:
        """False on a node without NVIDIA's GPUs, where no driver is no fault."""
        if self.survey.instances or caps.gpu_minors(self.machine) or any(self.addresses.values()):
            return True
        return (
            bool(self.wanted) and not self.records and self.mended.conf.autodetect not in ("rsmi", "oneapi")
        )

    @once
    def gpus(self) -> dict[int, Gpu]:
        return {gpu["minor"]: gpu for gpu in self.survey.inventory["gpus"]} if self.expects_driver else {}

    @once
    def driver_faults(self) -> list[str]:
        return self._after(self.gpus).inventory["faults"] if self.expects_driver else []

    @once
    def devices(self) -> tuple[Row, ...]:
        """Every live slice and whole GPU."""
        rows = self._after(self.gpus).hardware.device_rows() if self.expects_driver else ()
        if any(self.machine.probe(path) == DENIED for row in rows for path in row.needs):
            raise Problem("a device cgroup hides GPUs from this process", "run the check outside any job")
        return rows

    # Both

    @once
    def entries(self) -> list[Entry]:
        return judge(self.records, self.addresses, self.gpus, self.survey.instances, self.devices)

    @once
    def lists_slices(self) -> list[Record]:
        return [
            record
            for record in self.records
            if any((address := self.addresses[path]) and address[1] is not None for path in record.paths)
        ]

    @once
    def has_mig(self) -> bool:
        return bool(self.survey.instances or self.lists_slices)

    def flawed(self, flaw: Flaw) -> list[Entry]:
        return [entry for entry in self.entries if entry.flaw is flaw]

    def _after(self, _needed: object) -> Survey:
        """The survey would try a failed step anew each time, so we ask for our own memory of it first."""
        return self.survey
