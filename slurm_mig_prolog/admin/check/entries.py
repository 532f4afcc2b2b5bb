"""Each GPU that gres.conf lists, judged once against the hardware. An entry has at most one flaw."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from ...nodemap.model import Row
from ...nvidia.caps import Address
from ...nvidia.inventory import Gpu
from ...slurm.gres_conf import Record
from ..gres_conf.type_names import PROFILE
from .repair import with_files


class Flaw(Enum):
    FOREIGN = auto()  # no NVIDIA file at all
    SPLIT = auto()  # File= where MultipleFiles= was meant
    MIXED = auto()
    WRONG_PARENT = auto()
    NO_GPU = auto()
    BARE_GPU = auto()  # a slice of a GPU that has none
    NOT_WHOLE = auto()
    GONE = auto()
    AMBIGUOUS = auto()
    DUPLICATE = auto()


@dataclass
class Entry:
    record: Record
    files: tuple[str, ...]
    addresses: list[Address]
    flaw: Flaw | None = None
    device: Row | None = None  # what it names
    meant: Row | None = None  # what a flawed one most likely should name

    @property
    def parents(self) -> list[int]:
        return sorted({minor for minor, gi, _ in self.addresses if gi is None})

    @property
    def instances(self) -> list[tuple[int, int]]:
        return sorted({(minor, gi) for minor, gi, _ in self.addresses if gi is not None})

    @property
    def cis(self) -> list[int]:
        return sorted({ci for _, _, ci in self.addresses if ci is not None})

    @property
    def fix(self) -> str | None:
        return self.naming(self.meant) if self.meant else None

    def naming(self, device: Row) -> str | None:
        """The line, changed to name a device in full. None where it lists other GPUs too."""
        alone = self.files == self.record.paths
        return with_files(self.record.statement, device.needs) if alone else None


def judge(
    records: Iterable[Record],
    addresses: Mapping[str, Address | None],
    gpus: Mapping[int, Gpu],
    instances: Mapping[tuple[int, int], list[int]],
    devices: Sequence[Row],
) -> list[Entry]:
    def entry(record: Record, files: tuple[str, ...]) -> Entry:
        return Entry(record, files, [address for path in files if (address := addresses[path])])

    live = {(row.minor, row.gi, row.ci): row for row in devices}
    free = dict.fromkeys(devices)
    entries = []
    for record in records:
        whole = entry(record, record.paths)
        kinds = {(gi is None, ci is None) for _, gi, ci in whole.addresses}
        if len(record.units) > 1 and len(whole.instances) == 1 and len(kinds) == len(record.units):
            whole.flaw = Flaw.SPLIT
            entries.append(whole)
            continue
        for unit in (entry(record, files) for files in record.units):
            found = _named(unit, gpus, instances)
            if isinstance(found, Flaw):
                unit.flaw = found
            else:
                unit.device = live.get(found)
                unit.flaw = Flaw.GONE if not unit.device else None if unit.device in free else Flaw.DUPLICATE
                if unit.device:
                    free.pop(unit.device, None)
            entries.append(unit)
    flawed = [one for one in entries if one.flaw and one.files == one.record.paths]
    for resembles in (_shares_a_cap, _is_alike):
        for one in flawed:
            one.meant = one.meant or next((row for row in free if resembles(one, row)), None)
            if one.meant:
                free.pop(one.meant, None)
    return entries


def fits(kind: str, device: Row) -> bool:
    """Whether a Type names no size, or the device's."""
    said, real = PROFILE.search(kind), PROFILE.search(device.profile)
    if not said or not real:
        return not said
    # Slurm 22.05 and slurm-mig-discovery round the memory for themselves: 7g.79gb, 3g.39gb.
    near = abs(int(said["gb"]) - int(real["gb"])) <= 1
    return near and said["g"] == real["g"] and said["c"] in (None, real["c"] or real["g"])


def _named(
    entry: Entry, gpus: Mapping[int, Gpu], instances: Mapping[tuple[int, int], list[int]]
) -> Address | Flaw:
    if not entry.addresses:
        return Flaw.FOREIGN
    if len(entry.instances) > 1 or len(entry.cis) > 1 or (not entry.instances and len(entry.parents) > 1):
        return Flaw.MIXED
    minor, gi = entry.instances[0] if entry.instances else (entry.parents[0], None)
    if entry.parents not in ([], [minor]):
        return Flaw.WRONG_PARENT
    if minor not in gpus:
        return Flaw.NO_GPU
    if gi is None:
        return Flaw.NOT_WHOLE if gpus[minor]["mig"] else (minor, None, None)
    if not any(owner == minor for owner, _ in instances):
        return Flaw.BARE_GPU
    cis = entry.cis or instances.get((minor, gi)) or [0]
    return Flaw.AMBIGUOUS if len(cis) > 1 else (minor, gi, cis[0])


def _shares_a_cap(entry: Entry, device: Row) -> bool:
    return (device.minor, device.gi) in entry.instances and fits(entry.record.type, device)


def _is_alike(entry: Entry, device: Row) -> bool:
    minors = entry.parents or [minor for minor, _ in entry.instances]
    return (
        bool(entry.instances)
        and device.is_slice
        and device.minor in minors
        and fits(entry.record.type, device)
    )
