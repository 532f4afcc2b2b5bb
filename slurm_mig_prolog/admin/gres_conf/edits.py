"""The edits that end a comparison's differences. A line keeps all that works on it, and every unknown key."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ...dynamic.gres import missing_shard_lines, stale_shard_records, with_dynamic_gres
from ...dynamic.size_names import site_types_of_sizes
from ...errors import Problem, quoted
from ...nodemap.model import Row
from ...slurm.gres_conf import ENV_FLAGS, Record
from ...slurm.order import UNTYPED
from ...slurm.syntax import split_pairs
from .compare import Comparison, has_its_dynamic_type
from .device_rules import device_name
from .entries import Entry
from .model import Difference, Kind
from .style import choose_files
from .text import Pairs, with_gpu_counts, with_value, without
from .topology import listed_cores, slurm_takes_cores
from .type_names import Naming, fits, infer_naming, without_collisions

_FILE_KEYS = ("file", "files", "multiplefiles", "count")


@dataclass(frozen=True)
class Wishes:
    """Changes that the admin asks for. None means: as the present file does."""

    naming: Naming | None = None
    cores: bool | None = None
    uuid: bool | None = None


@dataclass(frozen=True)
class Line:
    """A line of gres.conf after the edits, without NodeName=."""

    pairs: Pairs
    device: Row | None = None  # its first


@dataclass(frozen=True)
class Plan:
    comparison: Comparison
    replaced: dict[Record, list[Line]]  # the lines that change; no line in its place removes one
    added: list[Line]
    types: dict[Row, str]  # of each device that jobs get
    files: dict[Row, tuple[str, ...]]
    counts: dict[str, int]
    gres: str
    remarks: list[str]

    @property
    def by_hand(self) -> list[Difference]:
        """What no edit ends, since only the admin knows what is to be shared."""
        single = {paths[0] for paths in self.files.values() if len(paths) == 1}
        files = self.comparison.files
        stale = [
            Difference(
                Kind.SHARED_FILE, "the line shares a file that no GPU has", "correct it and Gres=", record
            )
            for record in files.shares_in_force
            if not single.issuperset(record.paths) and self.replaced.get(record) != []
        ]
        return stale + [one for one in self.comparison.differences if one.kind is Kind.SHARED_COUNT]


def present_naming(comparison: Comparison) -> Naming:
    """The style of the node's gres.conf, or else of its Gres=, or else the default."""
    files = comparison.files
    types: list[tuple[str, Row | None]] = [(kind, row) for row, kind in comparison.types_from_gres.items()]
    if any(record.type for record in files.records) or not types:
        types += [(files.spelling[one.record.type.lower()], one.stands_for) for one in comparison.entries]
    if not any(kind for kind, _ in types):
        types += [(kind, None) for kind in files.wanted if kind or not types]
    types += [(kind, None) for kind in site_types_of_sizes(files.gres)]
    return infer_naming(types, comparison.hardware) if comparison.hardware else Naming()


def plan_edits(
    comparison: Comparison, wishes: Wishes | None = None, near: Callable[[], Mapping[int, str]] = dict
) -> Plan:
    """`near` gives the Cores= of each GPU. It is called only where needed, and may raise a Problem."""
    files, dynamic = comparison.files, comparison.hardware.dynamic if comparison.hardware else None
    editor = _Editor(comparison, wishes or Wishes(), near)
    replaced = {record: editor.lines_for(record) for record in files.records}
    for record in files.shares:
        is_stale = comparison.hardware and record in stale_shard_records(files.conf, dynamic)
        pairs = without(record.statement.pairs, "nodename")
        keeps_uuid = not editor.has_differences and editor.wishes.uuid is not False
        replaced[record] = [] if is_stale else [Line(pairs if keeps_uuid else without(pairs, "uuid"))]
    added = [editor.line_for(device, None) for device in comparison.unlisted]
    added += [Line(split_pairs(text)[0]) for text in missing_shard_lines(files.conf, dynamic)]
    replaced = {
        record: lines
        for record, lines in replaced.items()
        if [line.pairs for line in lines] != [without(record.statement.pairs, "nodename")]
    }
    types = {row: kind for row, kind in editor.types.items() if row not in comparison.left_out}
    counts = Counter(types.values())
    counts.update(entry.record.type for entry in comparison.entries if not (entry.flaw or entry.device))
    # Slurm takes a Gres= without Types beside lines that have them.
    keeps_a_line = any(entry.stands_for and entry.record not in replaced for entry in comparison.entries)
    if list(files.wanted) == [UNTYPED] and (keeps_a_line or editor.keeps_types) and not dynamic:
        counts = Counter({UNTYPED: sum(counts.values())})
    gres = files.gres if counts == +Counter(files.wanted) else with_gpu_counts(files.gres, counts)
    if comparison.hardware and (editor.has_differences or gres != files.gres):
        gres = with_dynamic_gres(gres, dynamic)
    remarks = editor.remarks + _remarks(comparison, counts)
    return Plan(comparison, replaced, added, types, editor.paths, dict(counts), gres, remarks)


def _remarks(comparison: Comparison, counts: Mapping[str, int]) -> list[str]:
    firsts = {record.name: record for record in reversed(comparison.other_names.values())}
    remarks = [
        f"{record.statement.where}: the devices of Name={name} stay as they are, but only those of "
        "Name=gpu are bound; write Name=gpu there, and gpu in Gres="
        for name, record in firsts.items()
    ]
    remarks += [
        f"{device_name(row)}{f' ({row.model})' if row.model else ''} is left out, as in the present files; "
        "--all lists it too"
        for row in comparison.left_out
    ]
    return remarks + [
        f"no device has the Type {quoted(kind)} any more, so jobs that ask for it cannot run here"
        for kind, count in comparison.files.wanted.items()
        if kind and count and kind not in counts
    ]


class _Editor:
    """Works out each device's line. The site's style is applied here, and nowhere else."""

    def __init__(self, comparison: Comparison, wishes: Wishes, near: Callable[[], Mapping[int, str]]) -> None:
        self._comparison, self._files, self.wishes, self._ask_near = (
            comparison,
            comparison.files,
            wishes,
            near,
        )
        self._kinds = {difference.kind for difference in comparison.differences}
        self._refused = {(difference.kind, difference.record) for difference in comparison.differences}
        self.has_differences = bool(comparison.differences)
        self.remarks: list[str] = []
        # Beside other edits, Slurm might no longer drop the very line that the site leaves out.
        self._entry_of: dict[Row, Entry | None] = {
            device: entry
            for entry in comparison.entries
            if (device := entry.stands_for) and not (self.has_differences and device in comparison.left_out)
        }
        self._entry_of.update(dict.fromkeys(comparison.unlisted))
        self.types = self._choose_types()
        self.keeps_types = any(
            one and one.record.type == self.types[row] for row, one in self._entry_of.items()
        )
        self.paths = choose_files(self._entry_of, comparison, self.remarks)

    def lines_for(self, record: Record) -> list[Line]:
        """Devices that still differ only in their one file stay on one line."""
        entries = self._comparison.entries_of[record.statement]
        is_other_vendors = any(not (entry.flaw or entry.device) for entry in entries)
        if is_other_vendors or not (entries or self._files.detection):
            return [Line(without(record.statement.pairs, "nodename"))]
        lines = []
        each = [
            (self.line_for(row, one), self.paths[row])
            for one in entries
            if (row := one.stands_for) in self.paths
        ]
        for _, group in itertools.groupby(each, lambda one: (one[0].pairs, one[1][1:])):
            (first, _), *_ = members = list(group)
            units = [paths for _, paths in members]
            lines.append(first if units == record.units else self._with_files(first, units))
        return lines

    def line_for(self, device: Row, entry: Entry | None) -> Line:
        """The line of an entry keeps its old files, since it may be for several devices."""
        record = entry.record if entry else None
        pairs = without(record.statement.pairs, "nodename") if record else []
        values = record.statement.values if record else {}
        if not record or record.name != "gpu":
            pairs = with_value(pairs, "Name", "gpu")
        if "type" not in values and self.types[device]:
            pairs.insert(1, ("Type", self.types[device]))
        elif values.get("type", "") != self.types[device]:
            pairs = with_value(pairs, "Type", self.types[device])
        if not record:
            pairs = self._with_files(Line(pairs), [self.paths[device]]).pairs
        if (cores := self._cores(device, record)) != (listed_cores(record) if record else ""):
            pairs = with_value(pairs, "Cores", cores, ("cpus",))
        if (flags := self._flags(record)) != values.get("flags", ""):
            pairs = with_value(pairs, "Flags", flags)
        if (uuid := self._uuid(device, record)) != values.get("uuid", None if uuid else ""):
            pairs = with_value(pairs, "UUID", uuid)
        if self._changes_devices or (Kind.LINKS, record) in self._refused:
            pairs = without(pairs, "links", "link")  # It has a number for each device.
        return Line(pairs, device)

    def _with_files(self, line: Line, units: Sequence[tuple[str, ...]]) -> Line:
        key = "MultipleFiles" if len(units[0]) > 1 else "File"
        paths = ",".join(path for unit in units for path in unit)
        return Line(with_value(line.pairs, key, paths, _FILE_KEYS), line.device)

    @cached_property
    def _changes_devices(self) -> bool:
        is_gone = any(entry.flaw and not entry.stands_for for entry in self._comparison.entries)
        return is_gone or bool(self._comparison.unlisted)

    def _choose_types(self) -> dict[Row, str]:
        hardware, files = self._comparison.hardware, self._files
        naming = self.wishes.naming or present_naming(self._comparison)
        if hardware and hardware.dynamic and naming.slices == UNTYPED:
            naming = Naming()  # Dynamic GPUs need Types, and Slurm takes no GPU without one beside them.
        types = {}
        for device, entry in self._entry_of.items():
            old = entry.record.type if entry else ""
            if Kind.LETTER_CASE in self._kinds:
                old = files.spelling.get(old.lower(), old)
            is_right = fits(old, device) and has_its_dynamic_type(old, device) and not self.wishes.naming
            stays = entry and (is_right or device.minor in self._comparison.intent.left_alone)
            if not hardware or (stays and (old or not self.has_differences)):
                types[device] = old
            else:
                types[device] = naming.type_for(hardware.model_of(device), device)
        if list(files.wanted) == [UNTYPED] and not (self.has_differences or self.wishes.naming):
            return types  # Slurm forgets them.
        names = without_collisions(types.values(), files.cluster_types)
        self.remarks += [
            f"Slurm would take the Type {quoted(kind)} for another one, so it is written as {quoted(name)}"
            for kind, name in names.items()
            if name != kind
        ]
        return {device: names[kind] for device, kind in types.items()}

    def _cores(self, device: Row, record: Record | None) -> str:
        if self.wishes.cores is False:
            return ""
        if (Kind.CORES_NOT_DETECTED, record) in self._refused:
            return ""
        example = record or self._record_on_gpu.get(device.minor)
        written = listed_cores(example) if example else ""
        is_usable = slurm_takes_cores(written, self._files.geometry, self._files.version) if written else True
        usable = written if is_usable else ""
        if self.wishes.cores:
            return self._near.get(device.minor or 0, usable)
        if example and is_usable:
            return written
        site_has_cores = not self._files.records or any(map(listed_cores, self._files.records))
        return self._near.get(device.minor or 0, "") if site_has_cores else ""

    @cached_property
    def _record_on_gpu(self) -> dict[int | None, Record]:
        return {device.minor: entry.record for device, entry in self._entry_of.items() if entry}

    @cached_property
    def _near(self) -> Mapping[int, str]:
        try:
            return self._ask_near()
        except Problem as problem:
            self.remarks.append(f"Cores= is left out of new lines: {problem}")
            return {}

    def _flags(self, record: Record | None) -> str:
        """A line without Flags= inherits those of the first one, unless that goes."""
        inherits = any(one.stands_for in self.paths for one in self._comparison.entries[:1])
        if record and Kind.MIXED_FLAGS not in self._kinds and (record.flags or inherits):
            flags = _flags_of(record)
        else:
            flags = self._usual_flags
        if self.wishes.uuid is not None:
            flags = [flag for flag in flags if flag.lower() != "env_uuid"] + ["env_uuid"] * self.wishes.uuid
        return ",".join(flags)

    @cached_property
    def _usual_flags(self) -> list[str]:
        records = self._files.records
        if Kind.MIXED_FLAGS not in self._kinds:
            return _flags_of(records[0]) if records else []
        in_use = {record.flags - {"countonly"}: record for record in records if _flags_of(record)}
        flags, record = in_use.popitem() if len(in_use) == 1 else (frozenset(), None)
        is_refused = "no_gpu_env" in flags and len(flags & ENV_FLAGS) > 1
        return _flags_of(record) if record and not is_refused else []

    def _uuid(self, device: Row, record: Record | None) -> str:
        if self.wishes.uuid is not None:
            return device.uuid if self.wishes.uuid else ""
        if record and "uuid" in record.statement.values:
            return device.uuid or record.uuid
        return device.uuid if not record and any(one.uuid for one in self._files.records) else ""


def _flags_of(record: Record) -> list[str]:
    """As they are written. CountOnly is for lines without files."""
    flags = record.statement.values.get("flags", "").split(",")
    return [flag for flag in flags if flag.lower() not in ("", "countonly")]
