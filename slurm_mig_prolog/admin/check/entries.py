"""Each GPU that gres.conf lists, judged once. An entry has at most one flaw."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from ...nodemap.device_files import DeviceFiles, Unclear
from ...nodemap.model import Row
from ...nvidia.caps import Address
from ...nvidia.inventory import Gpu
from ...slurm.gres_conf import Record
from ..gres_conf.type_names import fits

Instances = Mapping[tuple[int, int], list[int]]


class Flaw(Enum):
    # The files alone show these.
    FOREIGN = auto()  # no NVIDIA file at all
    SPLIT = auto()  # File= where MultipleFiles= was meant
    MIXED = auto()
    WRONG_PARENT = auto()
    DUPLICATE = auto()
    # These need the hardware.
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
    device: Row | None = None  # the live device at that address
    meant: Row | None = None  # what a flawed entry most likely should name
    is_dropped: bool = False  # by Slurm, because Gres= counts fewer


def read_entries(
    records: Iterable[Record],
    addresses: Mapping[str, Address | None],
    instances: Instances,
    kept: Mapping[Record, int],
) -> list[Entry]:
    """`kept` says how many GPUs Slurm takes from each line."""

    def entry(record: Record, files: tuple[str, ...], place: int = 0) -> Entry:
        named = DeviceFiles(tuple(filter(None, map(addresses.get, files))))
        return Entry(record, files, named, is_dropped=place >= kept[record])

    entries = []
    seen = set()
    for record in records:
        units = [entry(record, files, place) for place, files in enumerate(record.units)]
        takes_one_cap = kept[record] == 1 and units and units[0].named.instances
        if len(units) > 1 and not takes_one_cap and _is_one_slice(whole := entry(record, record.paths)):
            entries.append(replace(whole, flaw=Flaw.SPLIT))
            continue
        for unit in units:
            address = unit.named.device(instances)
            if isinstance(address, Unclear):
                entries.append(replace(unit, flaw=_FLAWS[address]))
            else:
                flaw = Flaw.DUPLICATE if address in seen else None
                entries.append(replace(unit, address=address, flaw=flaw))
                seen.add(address)
    return entries


def with_surplus(entries: list[Entry]) -> list[Entry]:
    """A node works if Slurm happens to drop just the entries that are useless."""
    needed = (None, Flaw.MIXED, Flaw.WRONG_PARENT, Flaw.SPLIT)
    if any(entry.is_dropped and (entry.meant or entry.flaw in needed) for entry in entries):
        return entries
    return [replace(entry, flaw=Flaw.SURPLUS) if entry.is_dropped else entry for entry in entries]


def compare_with_hardware(
    entries: Iterable[Entry], gpus: Mapping[int, Gpu], instances: Instances, devices: Sequence[Row]
) -> list[Entry]:
    live = {(row.minor, row.gi, row.ci): row for row in devices if row.minor is not None}
    sliced = {minor for minor, _ in instances}

    def compared(entry: Entry) -> Entry:
        if entry.address is None:
            return entry
        minor, gi, _ = entry.address
        if minor not in gpus:
            return replace(entry, flaw=Flaw.NO_GPU)
        if gi is None and gpus[minor]["mig"] and entry.address not in live:  # A dynamic GPU is there.
            return replace(entry, flaw=Flaw.NOT_WHOLE)
        if gi is not None and minor not in sliced:
            return replace(entry, flaw=Flaw.BARE_GPU)
        device = live.get(entry.address)
        return replace(entry, device=device) if device else replace(entry, flaw=Flaw.GONE)

    return _with_guesses(_with_moved_gpus([compared(entry) for entry in entries], live), devices)


def _is_one_slice(entry: Entry) -> bool:
    """Whether each file is another part of one slice: its parent, its GI cap or its CI cap."""
    parts = {(gi is None, ci is None) for _, gi, ci in entry.named.addresses}
    minors = {minor for minor, _, _ in entry.named.addresses}
    return len(entry.named.instances) == len(minors) == 1 and len(parts) == len(entry.files)


def _with_moved_gpus(entries: list[Entry], live: Mapping[Address, Row]) -> list[Entry]:
    """The driver may hand out the minors in another order at each boot. A GPU takes its slices along."""
    by_gpu: dict[int, dict[Address, Entry]] = {}
    for entry in entries:
        if entry.address:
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
        if (at := entry.address) and at[0] in moves
        else entry
        for entry in entries
    ]


def _with_guesses(entries: list[Entry], devices: Sequence[Row]) -> list[Entry]:
    """Give each flawed entry the unlisted device that it resembles most."""
    taken = {device for entry in entries for device in (entry.device, entry.meant)}
    free = [device for device in devices if device not in taken]
    profiles: dict[str, set[str]] = {}  # what a Type such as "small" means on its other lines
    for entry in entries:
        if entry.device and entry.record.type:
            profiles.setdefault(entry.record.type, set()).add(entry.device.profile)
    entries = list(entries)
    for resembles in (_shares_a_cap, _shares_a_gpu):
        for at, entry in enumerate(entries):
            kind = entry.record.type
            for device in free if entry.flaw and not entry.meant else ():
                same_size = fits(kind, device) and device.profile in profiles.get(kind, [device.profile])
                if resembles(entry, device) and same_size:
                    entries[at] = replace(entry, meant=device)
                    free.remove(device)
                    break
    return entries


def _shares_a_cap(entry: Entry, device: Row) -> bool:
    return (device.minor, device.gi) in entry.named.instances


def _shares_a_gpu(entry: Entry, device: Row) -> bool:
    minors = entry.named.parents or [minor for minor, _ in entry.named.instances]
    return bool(entry.named.instances) and device.is_slice and device.minor in minors
