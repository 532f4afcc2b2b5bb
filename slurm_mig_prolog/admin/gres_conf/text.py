"""gres.conf and Gres= for a node's live hardware. A line that works stays as the site wrote it.

text = GresText(survey)                     # in the style of the node's present files
text = GresText(survey, Naming("{MODEL}_{profile}"))
text.gres_conf("gpu[01-04]"), text.node_gres()
"""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from ...dynamic.config import read_config
from ...dynamic.gres import missing_shard_lines, stale_shard_records, with_dynamic_gres
from ...errors import Problem, quoted
from ...nodemap.join import device_files
from ...nodemap.model import Row
from ...nodemap.survey import Survey
from ...nvidia import caps
from ...slurm import versions
from ...slurm.gres_conf import ENV_FLAGS, SHARED, GresConf, Record
from ...slurm.order import UNTYPED
from ...slurm.syntax import escape, join_pairs
from ..devices import all_devices, left_out
from . import style
from .devices import omitted_on_purpose
from .present import is_gpu_line, read_present
from .topology import cores_near_gpus, listed_cores, parse_cores, slurm_takes_cores
from .type_names import Naming, infer_naming

_LINK = re.compile("-1|[0-9]+")


@dataclass(frozen=True)
class GpuLine:
    """One device."""

    type: str
    files: tuple[str, ...]
    cores: str = ""
    flags: str = ""

    def __str__(self) -> str:
        key = "MultipleFiles" if len(self.files) > 1 else "File"
        pairs = {"Type": self.type, key: ",".join(self.files), "Cores": self.cores, "Flags": self.flags}
        return written([("Name", "gpu"), *((key, value) for key, value in pairs.items() if value)])


class GresText:
    """Raises a Problem unless the whole node can be seen.

    `lines` has one GpuLine for each device. As text, they are the `kept` lines of the present gres.conf and
    the `added` ones. `remarks` says what was left out, and why.

    `cores` asks for the driver's Cores=, or for none; by default they are as in the present file.
    Without `every_device`, the GPUs that the site leaves out stay out.
    """

    def __init__(
        self,
        survey: Survey,
        naming: Naming | None = None,
        cores: bool | None = None,
        every_device: bool = True,
    ) -> None:
        self._survey, self._cores = survey, cores
        self.present = read_present(survey)
        self.remarks = left_out(survey)
        if self.present.unreadable:
            self.remarks.append(f"nothing is carried over from the present files: {self.present.unreadable}")
        self._listed = {one.device: one for one in self.present.gpus if one.device}
        self._shares = [record for record in self.present.conf.records if record.name in SHARED]
        devices = self._choose_devices(every_device)
        naming = naming or infer_naming(survey)
        self.dynamic = read_config(survey.machine)
        if self.dynamic and naming.slices == UNTYPED:
            naming = Naming()  # Dynamic GPUs need Types, and Slurm takes no GPU without one beside them.
        self.stale_shards = stale_shard_records(self.present.conf, self.dynamic)
        self.added_shards = missing_shard_lines(self.present.conf, self.dynamic)
        models = {gpu["minor"]: gpu["name"] for gpu in survey.inventory["gpus"]}
        self._line_of = {
            row: GpuLine(
                naming.type_for(models[row.minor], row), files, self._cores_of(row), self._flags_of(row)
            )
            for row, files in self._choose_files(devices).items()
            if row.minor is not None
        }
        self.lines = list(self._line_of.values())
        self._devices_of: dict[Record, list[Row | None]] = {}
        for one in self.present.gpus:
            self._devices_of.setdefault(one.record, []).append(one.device)
        self.kept = self._kept_records()
        covered = {device for record in self.kept for device in self._devices_of[record]}
        self.added = {row: line for row, line in self._line_of.items() if row not in covered}
        sharable = {line.files[0] for line in self.lines if len(line.files) == 1}
        self.remarks += [
            f"{record.statement.where} shares a file that no GPU line has now; correct it and Gres= by hand"
            for record in self._shares
            if not sharable.issuperset(record.paths) and record not in self.stale_shards
        ]

    def gres_conf(self, node_name: str | None = None) -> str:
        """The node's lines. Those of other resources, such as shards, are carried over."""
        no_cores = ("cores", "cpus") if self._cores is False else ()
        by_first_device = {self._devices_of[record][0]: _text_of(record, no_cores) for record in self.kept}
        # The order of the lines decides the GRES indices, so we sort only if that moves no kept line.
        is_sorted = [row for row in self._line_of if row in by_first_device] == list(by_first_device)
        by_first_device.update({row: str(line) for row, line in self.added.items()})
        order = (
            [row for row in self._line_of if row in by_first_device] if is_sorted else list(by_first_device)
        )
        lines = ["AutoDetect=off"] if self.present.conf.autodetect_statement else []
        lines += [by_first_device[row] for row in order]
        others = [record for record in self.present.conf.records if not is_gpu_line(record)]
        lines += [_text_of(record) for record in others if record not in self.stale_shards]
        lines += self.added_shards
        return "".join(f"{node_prefix(node_name)}{line}\n" for line in lines)

    def node_gres(self) -> str:
        counts = Counter(line.type for line in self.lines)
        # Slurm takes a Gres= without Types beside lines that have them.
        if self.kept and list(self.present.counts) == [UNTYPED] and not self.dynamic:
            counts = Counter({UNTYPED: len(self.lines)})
        is_right = counts == {kind: count for kind, count in self.present.counts.items() if count}
        gres = self.present.gres if is_right else with_gpu_counts(self.present.gres, counts)
        return with_dynamic_gres(gres, self.dynamic)

    def _choose_devices(self, every_device: bool) -> list[Row]:
        devices = list(all_devices(self._survey))
        taken = {one.device: one.record for one in self.present.other_resources if one.device}
        taken = {device: record for device, record in taken.items() if device not in self._listed}
        for name, record in {record.name: record for record in reversed(taken.values())}.items():
            self.remarks.append(
                f"{record.statement.where}: the devices of Name={name} stay as they are, but only those of "
                "Name=gpu are bound; write Name=gpu there, and gpu in Gres="
            )
        devices = [device for device in devices if device not in taken]
        omitted = [] if every_device else omitted_on_purpose(self._survey, self.present, devices)
        omitted = [device for device in omitted if not device.is_dynamic]
        self.remarks += [
            f"{caps.describe(row.minor or 0, row.gi, row.ci)} ({row.model or row.profile}) is left out, "
            "as in the present files; --all lists it too"
            for row in omitted
        ]
        return [device for device in devices if device not in omitted]

    def _choose_files(self, devices: list[Row]) -> dict[Row, tuple[str, ...]]:
        survey, others = self._survey, self.present.other_resources
        shared = {path for record in self._shares for path in record.paths}
        one_file_minors = self._gpus_that_need_one_file([row for row in devices if row.is_slice], shared)
        examples = [one.named for one in [*self.present.gpus, *others]]
        files = {}
        for row in devices:
            listed = self._listed.get(row)
            files[row] = listed.files if listed else style.files_for(row, examples, survey.instances)
            if row.minor in one_file_minors and row.minor is not None and row.gi is not None:
                own_caps = row.needs[1:] if survey.instances[row.minor, row.gi] == [row.ci] else row.needs[2:]
                fallback = files[row] if len(files[row]) == 1 else row.needs[-1:]
                files[row] = next(((cap,) for cap in own_caps if cap in shared), fallback)
        major = caps.caps_major(survey.machine)
        named = {row: device_files(survey.machine, paths, major) for row, paths in files.items()}
        in_use = {
            address for one in [*named.values(), *(one.named for one in others)] for address in one.addresses
        }
        return {row: style.denied_files(row, named[row], in_use) + paths for row, paths in files.items()}

    def _gpus_that_need_one_file(self, slices: list[Row], shared: set[str]) -> set[int | None]:
        """All of a GPU's slices or none: a parent that only some lines list is denied to the others."""
        minors = {row.minor for row in slices if not shared.isdisjoint(row.needs[1:])}
        reason = "an mps or shard line can name a slice only by its File="
        with contextlib.suppress(Problem):
            if slices and splits_multiple_files(self._survey):
                minors = {row.minor for row in slices}
                reason = "this Slurm cannot mix MultipleFiles= with mps or shard"
        if any(
            row not in self._listed or self._listed[row].files[1:] for row in slices if row.minor in minors
        ):
            self.remarks.append(f"slices have one file each: {reason}")
        return minors

    def _cores_of(self, device: Row) -> str:
        if self._cores is False:
            return ""
        beside = [one for row, one in self._listed.items() if row.minor == device.minor]
        example = self._listed.get(device) or next(iter(beside), None)
        written_now = listed_cores(example.record) if example else ""
        usable = written_now if slurm_takes_cores(self._survey, written_now) else ""
        if self._cores:
            return self._near.get(device.minor, usable)
        if example and usable == written_now:
            return usable
        site_has_cores = not self.present.gpus or any(listed_cores(one.record) for one in self.present.gpus)
        return self._near.get(device.minor, "") if site_has_cores else ""

    @cached_property
    def _near(self) -> Mapping[int | None, str]:
        try:
            return dict(cores_near_gpus(self._survey).items())
        except Problem as problem:
            self.remarks.append(f"Cores= is left out of new lines: {problem}")
            return {}

    def _flags_of(self, device: Row) -> str:
        if device in self._listed and self._flags_agree and (own := _flags(self._listed[device].record)):
            return own
        in_use = {_flags(one.record) for one in self.present.gpus} - {""}
        return min(in_use) if len(in_use) == 1 else ""

    @cached_property
    def _flags_agree(self) -> bool:
        """A line without Flags= inherits them from the lines above. Other differences stop slurmd."""
        flags = [one.record.flags & ENV_FLAGS for one in self.present.gpus]
        return all(own in (frozenset(), flags[0]) for own in flags)

    def _kept_records(self) -> list[Record]:
        working = [record for record in self._devices_of if self._still_works(record)]
        if len(working) == len(self._devices_of) and len(self.present.gpus) == len(self.lines):
            return working
        # Links= has a number for each device, and inherited Flags= may come from a line that goes.
        return [
            record
            for record in working
            if not record.links
            and all(self._line_of[row].flags == _flags(record) for row in self._devices_of[record] if row)
        ]

    def _still_works(self, record: Record) -> bool:
        lines = [self._line_of[row] for row in self._devices_of[record] if row in self._line_of]
        cores, links = parse_cores(listed_cores(record)), record.links
        return (
            record.name == "gpu"
            and self._flags_agree
            and [(line.type, line.files) for line in lines] == [(record.type, unit) for unit in record.units]
            and all(self._cores is False or parse_cores(line.cores) == cores for line in lines)
            and (not links or (len(links) == len(self.lines) and all(map(_LINK.fullmatch, links))))
            and bool(lines)
        )


def _flags(record: Record) -> str:
    return record.statement.values.get("flags", "")


def _text_of(record: Record, without: tuple[str, ...] = ()) -> str:
    dropped = ("nodename", "autodetect", *without)
    pairs = [pair for pair in record.statement.pairs if pair[0].lower() not in dropped]
    return written(sorted(pairs, key=lambda pair: pair[0].lower() != "name"))


def splits_multiple_files(survey: Survey) -> bool:
    """With mps or shard in GresTypes, an older Slurm will count each of MultipleFiles= as a GPU."""
    shares = not set(survey.slurm_conf.value("grestypes").lower().split(",")).isdisjoint(SHARED)
    return shares and survey.slurm.version() < versions.SHARING_TAKES_MULTIPLE_FILES


def with_gpu_counts(gres: str, counts: Mapping[str, int]) -> str:
    """A Gres= value with other GPUs. Its other resources stay, as does its order, which decides indices."""
    tokens = [token.split(":") for token in re.sub(r"\([^()]*\)", "", gres).split(",") if token]
    order = [fields[1] for fields in tokens if fields[0] == "gpu" and len(fields) > 1]
    kinds = [kind for kind in dict.fromkeys([*order, *counts]) if counts.get(kind)]
    gpus = [f"gpu:{kind}:{counts[kind]}" if kind else f"gpu:{counts[kind]}" for kind in kinds]
    return ",".join(gpus + [":".join(fields) for fields in tokens if fields[0].lower() != "gpu"])


def names_node(conf: GresConf) -> bool:
    """Whether a node's lines start with NodeName=."""
    return any(record.statement.first_key == "nodename" for record in conf.records)


def node_prefix(node_name: str | None) -> str:
    if node_name is not None and not re.fullmatch(r"[][\w.,-]+", node_name, re.ASCII):
        raise Problem(f"{quoted(node_name)} is no node name", "give the name that slurm.conf has")
    return f"NodeName={node_name} " if node_name else ""


def written(pairs: list[tuple[str, str]]) -> str:
    return escape(join_pairs(pairs))
