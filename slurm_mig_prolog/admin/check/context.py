"""A node as the checks see it. Any property may raise a Problem, which ends only the check that asked."""

from __future__ import annotations

import contextlib
import os
from dataclasses import replace

from ...errors import Problem, quoted
from ...nodemap.model import Row
from ...nodemap.survey import Survey, read_once
from ...nvidia import caps
from ...nvidia.caps import Address
from ...nvidia.inventory import Gpu
from ...slurm import autodetect
from ...slurm.files import Statement
from ...slurm.gres_conf import GresConf, Record
from ...slurm.order import UNTYPED
from ...slurm.slurm_conf import ConfValue
from ...system.machine import DENIED
from ..gres_conf.compare import Comparison, compare
from ..gres_conf.edits import Plan, Wishes, plan_edits
from ..gres_conf.entries import Entry
from ..gres_conf.model import Difference, GresFiles, Hardware, Intent, Kind
from ..gres_conf.reading import (
    addresses_in,
    as_on_the_node,
    detection_as_meant,
    read_hardware,
    with_slurm_conf,
)
from ..gres_conf.repair import RepairedLine
from ..gres_conf.text import counts_in, node_names
from ..gres_conf.type_names import Naming
from ..layout import DEFAULT_PATH
from ..layout.live import live_gpus
from ..layout.plan import GpuPlan, plan_working_gpus
from ..layout.reading import read_layout
from .cluster_files import ClusterFiles
from .finding import Remark


class NodeFiles:
    """What Slurm's files say about one node, which need not be the one that we run on."""

    def __init__(self, files: ClusterFiles, name: str) -> None:
        self.files = files
        self.survey = files.survey  # Its node, and so its hardware, may be another.
        self._name = name

    @property
    def name(self) -> str:
        return self._name

    # slurm.conf

    @read_once
    def line(self) -> dict[str, ConfValue] | None:
        """The node's settings. A dynamic node has none."""
        return self.survey.slurm_conf.node(self.name)

    @property
    def gres(self) -> str:
        if self.line is None:
            raise Problem(f"{self.survey.conf_path} has no node {quoted(self.name)}", "correct the name")
        return self.line["gres"].value if "gres" in self.line else ""

    @property
    def gres_place(self) -> Statement | None:
        return (self.line.get("gres") or self.line["nodename"]).statement if self.line else None

    @read_once
    def wanted(self) -> dict[str, int]:
        return self.counts("gpu")

    def counts(self, resource: str) -> dict[str, int]:
        return counts_in(self.gres, resource)

    @property
    def is_typed(self) -> bool:
        """If not, Slurm forgets the Types of gres.conf."""
        return UNTYPED not in self.wanted

    # gres.conf

    @read_once
    def conf(self) -> GresConf:
        """With its typing errors repaired."""
        return GresConf([line.statement for line in self.gres_lines], self.name, lambda: self.files.version)

    @read_once
    def gres_lines(self) -> list[RepairedLine]:
        """Those that Slurm reads for this node."""
        return self.files.repaired_gres_conf.about(self.name)

    @property
    def records(self) -> list[Record]:
        return self.conf.gpus_in_any_case

    @property
    def detection(self) -> str:
        """The AutoDetect plugin that may run. Only the node knows whether it does."""
        return autodetect.word_in(self.conf.autodetect)

    @read_once
    def addresses(self) -> dict[str, Address | None]:
        return addresses_in(self.conf, self.survey.machine, self._caps_major())

    def _caps_major(self) -> int | None:
        return None  # The caps are then known by their names.

    def lists_slice(self, record: Record) -> bool:
        return any((address := self.addresses[path]) and address[1] is not None for path in record.paths)

    @property
    def has_mig(self) -> bool:
        return any(map(self.lists_slice, self.records))

    # The judgement

    @read_once
    def comparison(self) -> Comparison:
        """A whole GPU without a line is a difference here, since every job can open it."""
        files = GresFiles(self.conf, "", self.addresses, self.detection, self.files.version, knows_gres=False)
        with contextlib.suppress(Problem):  # The lines can be judged without it.
            files = replace(files, gres=self.gres, knows_gres=True)
        ignored = self.survey.settings.ignore_rules
        intent = Intent(ignored, wants_whole_gpus=Kind.UNLISTED not in ignored)
        files, hardware = with_slurm_conf(files, self.survey.slurm_conf, self.name), self._hardware()
        return compare(as_on_the_node(files, self.survey) if hardware else files, hardware, intent)

    def _hardware(self) -> Hardware | None:
        return None

    @property
    def entries(self) -> list[Entry]:
        return self.comparison.entries

    def differences(self, kind: Kind) -> list[Difference]:
        return [difference for difference in self.comparison.differences if difference.kind is kind]

    @read_once
    def plan(self) -> Plan:
        """Each corrected line must work by itself, so none brings the node's first Type."""
        has_types = self.comparison.files.is_typed or any(record.type for record in self.records)
        return plan_edits(self.comparison, Wishes(None if has_types else Naming(UNTYPED)))

    # Corrections that leave other nodes as they are

    @property
    def may_share_gres_conf(self) -> bool:
        return self.line is None or self.files.has_several_gpu_nodes

    def correction(self, line: Statement, cause: str, cure: str, corrected: str | None) -> Remark:
        """A finding whose corrected line of gres.conf is right for this node, but perhaps not for others."""
        if corrected and line.first_key != "nodename" and self.may_share_gres_conf:
            advice = f"change the line only if no other node reads this {os.path.basename(line.path)}"
            return Remark(line, cause, f"{cure}; {advice}")
        return Remark(
            line, cause, cure, corrected, line if corrected and line.first_key == "nodename" else None
        )

    @property
    def has_own_gres(self) -> bool:
        """Whether its Gres= is on a line of slurm.conf that no other node uses."""
        return bool(self.gres_place and node_names(self.gres_place, limit=1) == [self.name])

    def gres_correction(self, cause: str, cure: str, gres: str) -> Remark:
        if self.has_own_gres:
            return Remark(self.gres_place, cause, cure, f"Gres={gres}")
        where = "on a NodeName= line of its own" if self.line else "in slurmd's --conf"
        return Remark(self.gres_place, cause, f"{cure}: give {self.name} Gres={gres} {where}")


class CheckContext(NodeFiles):
    """The survey's own node: its files, its Slurm installation and its hardware."""

    def __init__(self, survey: Survey, files: ClusterFiles | None = None) -> None:
        super().__init__(files or ClusterFiles(survey), "")
        self.survey = survey
        self.machine = survey.machine

    @property
    def name(self) -> str:
        return self.survey.node

    @property
    def gres(self) -> str:
        return self.survey.node_gres[0]

    @property
    def detection(self) -> str:
        return self._detection

    @read_once
    def _detection(self) -> str:
        return detection_as_meant(self.survey, self.conf)

    @property
    def has_mig(self) -> bool:
        return self.survey.has_mig

    def _caps_major(self) -> int | None:
        return caps.caps_major(self.machine)

    @read_once
    def expects_driver(self) -> bool:
        """False on a node without NVIDIA's GPUs, where no driver is no fault."""
        if self.survey.instances or caps.gpu_minors(self.machine) or any(self.addresses.values()):
            return True
        other_vendor = autodetect.word_in(self.conf.autodetect) in ("rsmi", "oneapi", "nrt")
        return bool(self.wanted) and not self.records and not other_vendor

    @read_once
    def gpus(self) -> dict[int, Gpu]:
        return {gpu["minor"]: gpu for gpu in self.survey.inventory["gpus"]} if self.expects_driver else {}

    @read_once
    def devices(self) -> tuple[Row, ...]:
        """Every live slice and whole GPU."""
        rows = self.survey.hardware.device_rows() if self.expects_driver else ()
        if any(self.machine.probe(path) == DENIED for row in rows for path in row.needs):
            raise Problem("a device cgroup hides GPUs from this process", "run the check outside any job")
        return rows

    @read_once
    def next_boot(self) -> tuple[list[GpuPlan], list[Problem]]:
        """What the saved layout makes of each GPU, and what stops it. Nothing, where we cannot tell."""
        if not (self.gpus and self.machine.exists(DEFAULT_PATH)):
            return [], []
        try:
            gpus = live_gpus(self.survey.machine, self.survey.settings.timeout)
        except Problem:
            return [], []
        try:
            return plan_working_gpus(read_layout(self.machine, None), gpus)
        except Problem as problem:
            return [], [problem]

    def _hardware(self) -> Hardware | None:
        """None if it cannot be seen, which the checks of the device files report."""
        with contextlib.suppress(Problem):
            return read_hardware(self.survey) if self.devices or self.gpus else Hardware({}, {}, ())
        return None
