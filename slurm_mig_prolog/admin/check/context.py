"""A node as the checks see it. Any property may raise a Problem, which ends only the check that asked."""

from __future__ import annotations

import contextlib
import os
from collections import Counter

from ...errors import Problem, quoted
from ...nodemap.model import Row
from ...nodemap.survey import Survey, read_once
from ...nvidia import caps
from ...nvidia.caps import Address
from ...nvidia.inventory import Gpu
from ...slurm import autodetect, versions
from ...slurm.files import Statement
from ...slurm.gres_conf import SHARED, GresConf, Record
from ...slurm.order import UNTYPED, in_index_order, wanted_counts
from ...slurm.slurm_conf import ConfValue
from ...system.machine import DENIED
from ..gres_conf.devices import is_display_card
from ..words import fold
from .cluster_files import ClusterFiles, node_names
from .entries import Entry, Flaw, compare_with_hardware, read_entries, with_surplus
from .finding import Remark
from .repair import RepairedLine, changed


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
        """By Type. Empty where Gres= cannot be read, which has its own check."""
        gres = self.gres
        try:
            return wanted_counts(gres, resource)
        except Problem:
            return {}

    @property
    def is_typed(self) -> bool:
        """If not, Slurm forgets the Types of gres.conf."""
        return UNTYPED not in self.wanted

    @property
    def splits_multiple_files(self) -> bool:
        """With mps or shard in GresTypes, an older Slurm counts each of MultipleFiles= as a GPU."""
        shares = not set(SHARED).isdisjoint(self.files.gres_types)
        return shares and () < self.files.version < versions.SHARING_TAKES_MULTIPLE_FILES

    # gres.conf

    @read_once
    def conf(self) -> GresConf:
        """With its typing errors repaired."""
        return GresConf([line.statement for line in self.gres_lines], self.name)

    @read_once
    def gres_lines(self) -> list[RepairedLine]:
        """Those that Slurm reads for this node."""
        return [self.files.gres_lines[line] for line in self.files.repaired_by_node.about(self.name)]

    @read_once
    def lacks_lines(self) -> bool:
        """Whether a line about this node is beyond repair, so that counts mean nothing."""
        return any("name=" in fault.statement.text.lower() for fault in self.conf.faults)

    @read_once
    def records(self) -> list[Record]:
        """The GPU lines, with those that say Name=GPU."""
        return [record for record in self.conf.records if record.name.lower() == "gpu"]

    @property
    def detection(self) -> str:
        """The AutoDetect plugin that may run. Only the node knows whether it does."""
        return autodetect.word_in(self.conf.autodetect)

    @read_once
    def addresses(self) -> dict[str, Address | None]:
        major = self._caps_major()
        paths = {path for record in self.conf.records for path in record.paths}
        return {path: caps.identify(self.survey.machine, path, major) for path in paths}

    def _caps_major(self) -> int | None:
        return None  # The caps are then known by their names.

    def lists_slice(self, record: Record) -> bool:
        return any((address := self.addresses[path]) and address[1] is not None for path in record.paths)

    @property
    def has_mig(self) -> bool:
        return any(map(self.lists_slice, self.records))

    @read_once
    def entries(self) -> list[Entry]:
        return with_surplus(self._judged_entries())

    @property
    def _kept(self) -> Counter[Record]:
        """How many GPUs Slurm takes from each line. All of them, where we cannot tell."""
        if not self.detection and not self.lacks_lines:
            with contextlib.suppress(Problem):
                units = in_index_order(self.wanted, self.records, lambda _: False)
                if len(units) == sum(self.wanted.values()) > 0:
                    return Counter(record for record, _ in units)
        return Counter({record: len(record.units) for record in self.records})

    def _judged_entries(self) -> list[Entry]:
        return read_entries(self.records, self.addresses, {}, self._kept)

    def flawed(self, flaw: Flaw) -> list[Entry]:
        return [entry for entry in self.entries if entry.flaw is flaw]

    @property
    def needs_files(self) -> bool:
        """Whether GPU lines without device files are a fault that we can be sure of."""
        return not any("countonly" in record.flags for record in self.records)

    # Corrections that leave other nodes as they are

    @property
    def may_share_gres_conf(self) -> bool:
        return self.line is None or self.files.has_several_gpu_nodes

    def correction(self, line: Statement, cause: str, cure: str, corrected: str | None) -> Remark:
        """A finding whose corrected line of gres.conf is right for this node, but perhaps not for others."""
        if corrected and line.first_key != "nodename" and self.may_share_gres_conf:
            advice = f"change the line only if no other node reads this {os.path.basename(line.path)}"
            return Remark(line, cause, f"{cure}; {advice}")
        others = set(node_names(line)) - {self.name} if corrected and line.first_key == "nodename" else ()
        if not corrected or not others:
            return Remark(line, cause, cure, corrected)
        own = changed(Statement(line.path, line.line, corrected), "NodeName", self.name)
        both = changed(line, "NodeName", fold(others)) + "\n" + own
        return Remark(line, cause, f"{cure}; split the line, as other nodes share it", both)

    @property
    def has_own_gres(self) -> bool:
        """Whether its Gres= is on a line of slurm.conf that no other node uses."""
        return bool(self.gres_place and node_names(self.gres_place) == [self.name])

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
        return self.survey.detection

    @property
    def has_mig(self) -> bool:
        return self.survey.has_mig

    def _caps_major(self) -> int | None:
        return caps.caps_major(self.machine)

    @property
    def needs_files(self) -> bool:
        return self.expects_driver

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

    @property
    def driver_faults(self) -> list[str]:
        return self.survey.inventory["faults"] if self.expects_driver else []

    @read_once
    def devices(self) -> tuple[Row, ...]:
        """Every live slice and whole GPU."""
        rows = self.survey.hardware.device_rows() if self.expects_driver else ()
        if any(self.machine.probe(path) == DENIED for row in rows for path in row.needs):
            raise Problem("a device cgroup hides GPUs from this process", "run the check outside any job")
        return rows

    @read_once
    def devices_for_jobs(self) -> list[Row]:
        """All but the display cards. If Slurm has one card of such a model, the others are for jobs too."""
        models_in_use = {entry.device.model for entry in self.entries if entry.device}
        return [row for row in self.devices if row.model in models_in_use or not is_display_card(row)]

    def _judged_entries(self) -> list[Entry]:
        entries = read_entries(self.records, self.addresses, self.survey.instances, self._kept)
        return compare_with_hardware(entries, self.gpus, self.survey.instances, self.devices)
