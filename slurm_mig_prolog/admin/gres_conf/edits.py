"""The edits that end a comparison's differences. A line keeps all that works on it, and every unknown key."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from ...dynamic.gres import has_its_dynamic_type, missing_shard_lines, stale_shard_records, with_dynamic_gres
from ...dynamic.names import SIZE_GRES
from ...dynamic.size_names import site_types_of_sizes
from ...errors import Problem, quoted
from ...nodemap.model import Row
from ...slurm.gres_conf import SHARED, Record
from ...slurm.order import UNTYPED
from ...slurm.syntax import split_pairs
from .compare import Comparison
from .device_rules import device_name
from .entries import Entry
from .model import Difference, Kind
from .style import choose_files
from .text import Pairs, counts_in, with_gpu_counts, with_value, without
from .topology import slurm_takes_cores
from .type_names import Naming, can_be_asked_for, fits, infer_naming, without_collisions

_FILE_KEYS = ("file", "files", "multiplefiles", "count")


@dataclass(frozen=True)
class Wishes:
    """Changes that the admin asks for. None means: as the present file does."""

    naming: Naming | None = None
    cores: bool | None = None
    uuid: bool | None = None


_NO_WISHES = Wishes()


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
    gres: str
    remarks: list[str]

    @property
    def counts(self) -> dict[str, int]:
        return counts_in(self.gres)

    @property
    def by_hand(self) -> list[Difference]:
        """What no edit ends, since only the admin knows what is to be shared."""
        single = {paths[0] for paths in self.files.values() if len(paths) == 1}
        found = [one for one in self.comparison.differences if one.kind is Kind.SHARED_COUNT]
        for record in self.comparison.files.shares_in_force:
            if not single.issuperset(record.paths) and self.replaced.get(record) != []:
                cause = "the line shares a file that no GPU has"
                found.append(Difference(Kind.SHARED_FILE, cause, "correct it and Gres=", record))
        for name in () if self.counts else SHARED:
            if counts_in(self.gres, name):
                cause = f"no GPU is left for the {name} of Gres=, so slurmd will not start"
                found.append(Difference(Kind.SHARED_COUNT, cause, "make slices first, or remove it too"))
        return found


def present_naming(comparison: Comparison) -> Naming:
    """The style of the node's gres.conf, or else of its Gres=, or else the default."""
    files = comparison.files
    types: list[tuple[str, Row | None]] = [(kind, row) for row, kind in comparison.types_from_gres.items()]
    if any(record.type for record in files.records) or not types:
        types += [(files.spelling[one.record.type.lower()], one.stands_for) for one in comparison.entries]
    if not any(kind for kind, _ in types):
        types += [(kind, None) for kind in files.wanted if kind or not types]
    types += [(kind, None) for kind in site_types_of_sizes(counts_in(files.gres, SIZE_GRES))]
    return infer_naming(types, comparison.hardware) if comparison.hardware else Naming()


def plan_edits(
    comparison: Comparison, wishes: Wishes = _NO_WISHES, near: Callable[[], Mapping[int, str]] = dict
) -> Plan:
    """`near` gives the Cores= of each GPU. It is called only where needed, and may raise a Problem."""
    files, dynamic = comparison.files, comparison.hardware.dynamic if comparison.hardware else None
    if not comparison.differences and not comparison.unlisted and wishes == _NO_WISHES:
        working = {entry.device: entry for entry in comparison.entries if entry.device}
        types = {row: entry.record.type for row, entry in working.items() if row not in comparison.left_out}
        paths = {row: entry.files for row, entry in working.items()}
        return Plan(comparison, {}, [], types, paths, files.gres, _remarks(comparison, files.wanted))

    editor = _Editor(comparison, wishes, near)
    lines = {record: editor.lines_for(record) for record in files.records}
    lines |= {record: [editor.shared_line(record)] for record in files.shares}
    lines |= {record: [] for record in stale_shard_records(files.conf, dynamic) if comparison.hardware}
    replaced = {
        record: new for record, new in lines.items() if [line.pairs for line in new] != [_pairs(record)]
    }
    added = [editor.line_for(device, None) for device in comparison.unlisted]
    added += [Line(split_pairs(text)[0]) for text in missing_shard_lines(files.conf, dynamic)]

    types = {row: kind for row, kind in editor.types.items() if row not in comparison.left_out}
    other_vendors = [one for one in comparison.entries if not one.device and one.record not in replaced]
    counts = Counter([*types.values(), *(entry.record.type for entry in other_vendors)])
    # Slurm takes a Gres= without Types beside lines that have them.
    keeps_a_type = any(
        entry.record.type == types.get(entry.stands_for) for entry in comparison.entries if entry.stands_for
    )
    if list(files.wanted) == [UNTYPED] and keeps_a_type and not dynamic:
        counts = Counter({UNTYPED: sum(counts.values())})
    gres = files.gres if counts == +Counter(files.wanted) else with_gpu_counts(files.gres, counts)
    remarks = editor.remarks + _remarks(comparison, counts)
    return Plan(comparison, replaced, added, types, editor.paths, with_dynamic_gres(gres, dynamic), remarks)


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
        self._comparison, self._files = comparison, comparison.files
        self._wishes, self._ask_near = wishes, near
        self._kinds = {difference.kind for difference in comparison.differences}
        self._refused = {(difference.kind, difference.record) for difference in comparison.differences}
        self._entry_of: dict[Row, Entry | None] = {
            entry.stands_for: entry for entry in comparison.entries if entry.stands_for
        }
        # Beside new lines, Slurm might no longer drop the very line that the site leaves uncounted.
        for device in comparison.left_out if comparison.unlisted else ():
            self._entry_of.pop(device, None)
        self._entry_of.update(dict.fromkeys(comparison.unlisted))
        self._changes_devices = bool(comparison.unlisted) or len(self._entry_of) != len(comparison.entries)
        self.remarks: list[str] = []
        self.types = self._choose_types()
        self.paths = choose_files(self._entry_of, comparison, self.remarks)

    def lines_for(self, record: Record) -> list[Line]:
        """A line for several devices stays one line, unless something differs between them."""
        entries = self._comparison.entries_of[record.statement]
        if not any(entry.flaw or entry.device for entry in entries) and (
            entries or not self._files.detection
        ):
            return [Line(_pairs(record))]  # Its GPUs are another vendor's.
        devices = [
            entry.stands_for for entry in entries if entry.stands_for and entry.stands_for in self.paths
        ]
        lines = [self._with_keys(_pairs(record), device, record) for device in devices]
        if (
            lines
            and [self.paths[device] for device in devices] == record.units
            and lines == lines[:1] * len(lines)
        ):
            return [Line(lines[0], devices[0])]
        return [self.line_for(device, record) for device in devices]

    def line_for(self, device: Row, record: Record | None) -> Line:
        paths = self.paths[device]
        key = "MultipleFiles" if len(paths) > 1 else "File"
        pairs = with_value(_pairs(record) if record else [("Name", "gpu")], key, ",".join(paths), _FILE_KEYS)
        return Line(self._with_keys(pairs, device, record), device)

    def shared_line(self, record: Record) -> Line:
        """The UUID= of an mps or shard line must be that of its GPU's line."""
        device = next((device for device, paths in self.paths.items() if paths == record.paths), None)
        uuid = device.uuid if device and self._wishes.uuid is not False else ""
        return Line(_with(_pairs(record), "UUID", uuid) if record.uuid else _pairs(record))

    def _with_keys(self, pairs: Pairs, device: Row, record: Record | None) -> Pairs:
        if not (record and record.type):
            pairs = [pairs[0], ("Type", ""), *without(pairs[1:], "type")]  # It belongs after Name=.
        pairs = _with(_with(pairs, "Name", "gpu"), "Type", self.types[device])
        pairs = _with(pairs, "Cores", self._cores(device, record), "cpus")
        pairs = _with(pairs, "Flags", self._flags(record))
        pairs = _with(pairs, "UUID", self._uuid(device, record))
        if self._changes_devices or (Kind.LINKS, record) in self._refused:
            return without(pairs, "links", "link")  # It has a number for each device.
        return pairs

    def _choose_types(self) -> dict[Row, str]:
        hardware, files = self._comparison.hardware, self._files
        naming = self._wishes.naming or present_naming(self._comparison)
        if hardware and hardware.dynamic and naming.slices == UNTYPED:
            naming = Naming()  # Dynamic GPUs need Types, and Slurm takes no GPU without one beside them.
        types = {}
        for device, entry in self._entry_of.items():
            old = entry.record.type if entry else ""
            if Kind.LETTER_CASE in self._kinds:
                old = files.spelling.get(old.lower(), old)
            is_right = fits(old, device) and has_its_dynamic_type(old, device) and not self._wishes.naming
            is_right = is_right and (can_be_asked_for(old) or not files.is_typed)
            stays = entry and (is_right or device.minor in self._comparison.intent.left_alone)
            if not hardware or (stays and old):
                types[device] = old
            else:
                types[device] = naming.type_for(hardware.model_of(device), device)
        names = without_collisions(types.values(), files.cluster_types)
        self.remarks += [
            f"Slurm would take the Type {quoted(kind)} for another one, so it is written as {quoted(name)}"
            for kind, name in names.items()
            if name != kind
        ]
        return {device: names[kind] for device, kind in types.items()}

    def _cores(self, device: Row, record: Record | None) -> str:
        if self._wishes.cores is False or (Kind.CORES_NOT_DETECTED, record) in self._refused:
            return ""
        example = record or self._record_on_gpu.get(device.minor)
        written = example.cores if example else ""
        is_usable = slurm_takes_cores(written, self._files.geometry, self._files.version) if written else True
        usable = written if is_usable else ""
        if self._wishes.cores:
            return self._near.get(device.minor or 0, usable)
        if example and is_usable:
            return written
        site_has_cores = not self._files.records or any(one.cores for one in self._files.records)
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
        first = self._files.records[0] if self._files.records else None
        first_stays = any(entry.stands_for in self.paths for entry in self._comparison.entries[:1])
        if record and Kind.MIXED_FLAGS not in self._kinds and (record.flags or first_stays):
            flags = _flags_of(record)
        else:
            flags = _flags_of(first) if first and (Kind.MIXED_FLAGS, first) not in self._refused else []
        if self._wishes.uuid is not None:
            flags = [flag for flag in flags if flag.lower() != "env_uuid"]
        return ",".join([*flags, "env_uuid"] if self._wishes.uuid else flags)

    def _uuid(self, device: Row, record: Record | None) -> str:
        if self._wishes.uuid is not None:
            return device.uuid if self._wishes.uuid else ""
        if record:
            return (device.uuid or record.uuid) if "uuid" in record.statement.values else ""
        return device.uuid if any(other.uuid for other in self._files.records) else ""


def _pairs(record: Record) -> Pairs:
    return without(record.statement.pairs, "nodename")


def _with(pairs: Pairs, key: str, value: str, old_key: str = "") -> Pairs:
    """A value that is right already keeps its key's spelling."""
    is_right = value and [old for name, old in pairs if name.lower() in (key.lower(), old_key)] == [value]
    return pairs if is_right else with_value(pairs, key, value, (old_key,))


def _flags_of(record: Record) -> list[str]:
    """As they are written. CountOnly is for lines without files."""
    flags = record.statement.values.get("flags", "").split(",")
    return [flag for flag in flags if flag.lower() not in ("", "countonly")]
