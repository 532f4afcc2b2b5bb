"""The node as the rules see it. Any property may raise a Problem, which ends only the rule that asked."""

from __future__ import annotations

from ...errors import Problem
from ...nodemap.model import BY_NVML, Row
from ...nodemap.survey import Survey, read_once
from ...nvidia import caps
from ...nvidia.caps import Address
from ...nvidia.inventory import Gpu
from ...slurm import versions
from ...slurm.files import Reader, Statement
from ...slurm.gres_conf import Record
from ...slurm.order import wanted_counts
from ...slurm.slurm_conf import Setting
from ...system.machine import DENIED
from . import facts
from .entries import Entry, Flaw, judge
from .repair import RepairedGresConf


class CheckContext:
    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self.machine = survey.machine

    # Slurm's side

    @read_once
    def line(self) -> dict[str, Setting] | None:
        """The node's settings in slurm.conf. A dynamic node has none."""
        return self.survey.slurm_conf.node(self.survey.node)

    @read_once
    def gres_place(self) -> Statement | None:
        return (self.line.get("gres") or self.line["nodename"]).statement if self.line else None

    @read_once
    def wanted(self) -> dict[str, int]:
        return self.counts("gpu")

    def counts(self, resource: str) -> dict[str, int]:
        """By Type. Empty where Gres= cannot be read, which has its own rule."""
        gres = self.survey.node_gres[0]
        try:
            return wanted_counts(gres, resource)
        except Problem:
            return {}

    @read_once
    def repaired(self) -> RepairedGresConf:
        reader = Reader(self.machine, "gres.conf", self.survey.slurm.version)
        path = self.survey.beside_conf("gres.conf")
        return RepairedGresConf(
            reader.statements(path) if self.machine.exists(path) else (), self.survey.node
        )

    @read_once
    def records(self) -> list[Record]:
        """The GPU lines, with those that say Name=GPU."""
        return [record for record in self.repaired.conf.records if record.name.lower() == "gpu"]

    @read_once
    def plugins(self) -> frozenset[str]:
        return self.survey.slurm.plugins(self.survey.slurm_conf.value("plugindir")) or frozenset()

    @read_once
    def lacks_nvml_link(self) -> bool:
        installed = BY_NVML in self.plugins
        return (
            installed
            and not facts.has_nvml_link(self.survey)
            and self.survey.slurm.version() < versions.NVML_LOADS_BY_SONAME
        )

    @property
    def detection(self) -> str:
        return (
            "" if self.lacks_nvml_link and self.repaired.conf.autodetect == BY_NVML else self.survey.detection
        )

    @read_once
    def autodetect_plugin_missing(self) -> bool:
        """Whether AutoDetect is all that gres.conf has, and does not run."""
        return bool(self.repaired.conf.autodetect) and not self.detection and not self.records

    # The driver's side

    @read_once
    def addresses(self) -> dict[str, Address | None]:
        major = caps.caps_major(self.machine)
        paths = {path for record in self.repaired.conf.records for path in record.paths}
        return {path: caps.identify(self.machine, path, major) for path in paths}

    @read_once
    def expects_driver(self) -> bool:
        """False on a node without NVIDIA's GPUs, where no driver is no fault."""
        if self.survey.instances or caps.gpu_minors(self.machine) or any(self.addresses.values()):
            return True
        return (
            bool(self.wanted) and not self.records and self.repaired.conf.autodetect not in ("rsmi", "oneapi")
        )

    @read_once
    def gpus(self) -> dict[int, Gpu]:
        return {gpu["minor"]: gpu for gpu in self.survey.inventory["gpus"]} if self.expects_driver else {}

    @read_once
    def driver_faults(self) -> list[str]:
        return self.survey.inventory["faults"] if self.expects_driver else []

    @read_once
    def devices(self) -> tuple[Row, ...]:
        """Every live slice and whole GPU."""
        rows = self.survey.hardware.device_rows() if self.expects_driver else ()
        if any(self.machine.probe(path) == DENIED for row in rows for path in row.needs):
            raise Problem("a device cgroup hides GPUs from this process", "run the check outside any job")
        return rows

    # Both

    @read_once
    def entries(self) -> list[Entry]:
        return judge(self.records, self.addresses, self.gpus, self.survey.instances, self.devices)

    @read_once
    def lists_slices(self) -> list[Record]:
        return [
            record
            for record in self.records
            if any((address := self.addresses[path]) and address[1] is not None for path in record.paths)
        ]

    def flawed(self, flaw: Flaw) -> list[Entry]:
        return [entry for entry in self.entries if entry.flaw is flaw]
