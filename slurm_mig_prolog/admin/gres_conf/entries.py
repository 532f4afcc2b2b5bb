"""Each GPU that gres.conf lists, and the device behind it. An entry has at most one flaw."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from ...errors import Problem
from ...nodemap.device_files import DeviceFiles, Unclear
from ...nodemap.model import Row
from ...nvidia.caps import Address, needed_files
from ...slurm.gres_conf import Record, parse_count
from ...slurm.order import in_index_order
from .model import GresFiles, Hardware
from .type_names import fits, share_out


class Flaw(Enum):
    # The files alone show these.
    FOREIGN = auto()  # no NVIDIA file at all
    SPLIT = auto()  # File= where MultipleFiles= was meant
    MIXED = auto()
    WRONG_PARENT = auto()
    DUPLICATE = auto()
    # These need the hardware.
    NO_FILE = auto()
    AMBIGUOUS = auto()
    NO_GPU = auto()
    BARE_GPU = auto()  # a slice of a GPU that has none
    NOT_WHOLE = auto()
    GONE = auto()
    MOVED = auto()  # its GPU now has another minor
    # In place of another flaw, where it does no harm because Slurm drops the entry.
    SURPLUS = auto()


_FLAWS = {
    Unclear.NOT_NVIDIA: Flaw.FOREIGN,
    Unclear.SEVERAL_DEVICES: Flaw.MIXED,
    Unclear.WRONG_PARENT: Flaw.WRONG_PARENT,
    Unclear.SEVERAL_CIS: Flaw.AMBIGUOUS,
}


@dataclass(frozen=True)
class Entry:
    record: Record
    files: tuple[str, ...]
    named: DeviceFiles
    address: Address | None = None  # None if the files name no single device
    flaw: Flaw | None = None
    device: Row | None = None  # the one at that address; without the hardware, we assume that it exists
    meant: Row | None = None  # what a flawed entry most likely should name
    is_dropped: bool = False  # by Slurm, because Gres= counts fewer

    @property
    def stands_for(self) -> Row | None:
        return self.device if self.flaw in (None, Flaw.SPLIT) else self.meant

    @property
    def minors(self) -> set[int]:
        return {minor for minor, _, _ in self.named.addresses}


def read_entries(files: GresFiles, hardware: Hardware | None) -> list[Entry]:
    entries = list(_as_listed(files, hardware))
    if hardware:
        live = {(row.minor, row.gi, row.ci): row for row in hardware.devices if row.minor is not None}
        entries = [_with_device(entry, hardware, live) for entry in entries]
        entries = [_with_meant_files(entry, files.misspelt_paths) for entry in entries]
        entries = _with_guesses(_with_moved_gpus(entries, live), hardware)
    else:
        entries = [replace(entry, device=_assumed_device(entry.address)) for entry in entries]
    # A node works if Slurm happens to drop just the entries that are useless.
    needed = (None, Flaw.MIXED, Flaw.WRONG_PARENT, Flaw.SPLIT)
    if any(entry.is_dropped and (entry.meant or entry.flaw in needed) for entry in entries):
        return entries
    return [replace(entry, flaw=Flaw.SURPLUS) if entry.is_dropped else entry for entry in entries]


def _as_listed(files: GresFiles, hardware: Hardware | None) -> Iterator[Entry]:
    taken, seen = _taken_by_slurm(files), set()
    for record in files.records:
        if not record.paths and hardware and hardware.gpus and not files.detection:
            count = min(parse_count(record.statement.values.get("count", "1")) or 1, len(hardware.devices))
            yield from [Entry(record, (), DeviceFiles(()), flaw=Flaw.NO_FILE)] * max(count, 1)
        takes_one_cap = taken[record] == 1 and files.named_by(record.paths[:1]).instances
        is_split = not record.multiple_files and not takes_one_cap and _is_one_slice(record.paths, files)
        for place, paths in enumerate([record.paths] if is_split else record.units):
            named, is_dropped = files.named_by(paths), place >= taken[record]
            address = named.device(hardware.instances if hardware else {})
            if isinstance(address, Unclear):
                yield Entry(record, paths, named, flaw=_FLAWS[address], is_dropped=is_dropped)
            else:
                flaw = Flaw.DUPLICATE if address in seen else Flaw.SPLIT if is_split else None
                yield Entry(record, paths, named, address, flaw, is_dropped=is_dropped)
                seen.add(address)


def _taken_by_slurm(files: GresFiles) -> Counter[Record]:
    """How many GPUs Slurm takes from each line. All of them, where we cannot tell."""
    if not files.detection and not files.lacks_lines:
        with contextlib.suppress(Problem):
            units = in_index_order(files.wanted, files.records, lambda _: False)
            if len(units) == sum(files.wanted.values()) > 0:
                return Counter(record for record, _ in units)
    return Counter({record: len(record.units) for record in files.records})


def _is_one_slice(paths: Sequence[str], files: GresFiles) -> bool:
    """Whether each file is another part of one slice: its parent, its GI cap or its CI cap."""
    named = files.named_by(paths)
    parts = {(gi is None, ci is None) for _, gi, ci in named.addresses}
    minors = {minor for minor, _, _ in named.addresses}
    return len(parts) == len(paths) > 1 and len(named.instances) == len(minors) == 1


def _assumed_device(address: Address | None) -> Row | None:
    if address is None:
        return None
    minor, gi, ci = address
    return Row((), minor=minor, gi=gi, ci=ci, needs=needed_files(minor, gi, ci))


def _with_device(entry: Entry, hardware: Hardware, live: Mapping[Address, Row]) -> Entry:
    if entry.address is None:
        is_other_vendors = entry.flaw is Flaw.FOREIGN and (
            not hardware.gpus or (not hardware.instances and entry.files[0].startswith("/dev/dri/"))
        )
        return replace(entry, flaw=None) if is_other_vendors else entry
    minor, gi, _ = entry.address
    if minor not in hardware.gpus:
        return replace(entry, flaw=Flaw.NO_GPU)
    if entry.address in live:
        return replace(entry, device=live[entry.address])
    if gi is None:
        return replace(entry, flaw=Flaw.NOT_WHOLE)
    is_sliced = any(minor == other for other, _ in hardware.instances)
    return replace(entry, flaw=Flaw.GONE if is_sliced else Flaw.BARE_GPU)


def _with_meant_files(entry: Entry, misspelt_paths: frozenset[str]) -> Entry:
    """The other files, or the end of a misspelt path, still tell the device."""
    return (
        entry if entry.flaw or misspelt_paths.isdisjoint(entry.files) else replace(entry, meant=entry.device)
    )


def _with_moved_gpus(entries: list[Entry], live: Mapping[Address, Row]) -> list[Entry]:
    """The driver may hand out the minors in another order at each boot. A GPU takes its slices along."""
    by_gpu: dict[int, dict[Address, Entry]] = {}
    for entry in entries:
        if entry.address and entry.flaw is not Flaw.NO_GPU:
            by_gpu.setdefault(entry.address[0], {})[entry.address] = entry

    def describes(listed: int, minor: int) -> bool:
        types = {(minor, gi, ci): entry.record.type for (_, gi, ci), entry in by_gpu[listed].items()}
        there = {address for address in live if address[0] == minor}
        return there == types.keys() and all(fits(types[address], live[address]) for address in there)

    wrong = [minor for minor in by_gpu if not describes(minor, minor)]
    moves: dict[int, int] = {}
    for listed in wrong:
        for minor in wrong:
            if listed not in moves and minor not in moves.values() and describes(listed, minor):
                moves[listed] = minor
    breaks_a_line = any(entry.flaw for listed in moves for entry in by_gpu[listed].values())
    if set(moves) != set(moves.values()) or not breaks_a_line:
        return entries
    return [
        replace(entry, flaw=Flaw.MOVED, device=None, meant=live[moves[at[0]], at[1], at[2]])
        if (at := entry.address) and at[0] in moves and by_gpu[at[0]][at] is entry
        else entry
        for entry in entries
    ]


def _with_guesses(entries: list[Entry], hardware: Hardware) -> list[Entry]:
    """Give each flawed entry the unlisted device that it resembles most."""
    taken = {entry.stands_for for entry in entries}
    free = [device for device in hardware.devices if device not in taken]
    profiles = profiles_of_types(entries)
    fileless = Counter(entry.record.type for entry in entries if entry.flaw is Flaw.NO_FILE)
    types = share_out(fileless, free, hardware, profiles)

    def has_its_type(entry: Entry, device: Row) -> bool:
        return entry.flaw is Flaw.NO_FILE and types.get(device) == entry.record.type

    entries = list(entries)
    for resembles in (_shares_a_cap, _shares_a_gpu, has_its_type):
        for at, entry in enumerate(entries):
            kind = entry.record.type
            is_harmless_copy = entry.flaw is Flaw.DUPLICATE and entry.is_dropped
            for device in free if entry.flaw and not entry.stands_for and not is_harmless_copy else ():
                same_size = device.profile in profiles.get(kind, [device.profile])
                if same_size and resembles(entry, device) and fits(kind, device):
                    entries[at] = replace(entry, meant=device)
                    free.remove(device)
                    break
    return entries


def profiles_of_types(entries: Sequence[Entry]) -> dict[str, set[str]]:
    """What a Type such as "small" means on the lines that work."""
    profiles: dict[str, set[str]] = {}
    for entry in entries:
        if entry.device and entry.record.type:
            profiles.setdefault(entry.record.type, set()).add(entry.device.profile)
    return profiles


def _shares_a_cap(entry: Entry, device: Row) -> bool:
    return (device.minor, device.gi) in entry.named.instances


def _shares_a_gpu(entry: Entry, device: Row) -> bool:
    minors = entry.named.parents or [minor for minor, _ in entry.named.instances]
    return bool(entry.named.instances) and device.is_slice and device.minor in minors
