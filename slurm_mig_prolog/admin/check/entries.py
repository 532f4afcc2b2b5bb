"""Each GPU that gres.conf lists, judged once against the hardware. An entry has at most one flaw."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from ...nodemap.device_files import DeviceFiles, Unclear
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
    flaw: Flaw | None = None
    device: Row | None = None  # what it names
    meant: Row | None = None  # what a flawed one most likely should name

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
        return Entry(record, files, DeviceFiles(tuple(filter(None, map(addresses.get, files)))))

    live = {(row.minor, row.gi, row.ci): row for row in devices}
    free = dict.fromkeys(devices)
    entries = []
    for record in records:
        whole = entry(record, record.paths)
        kinds = {(gi is None, ci is None) for _, gi, ci in whole.named.addresses}
        if len(record.units) > 1 and len(whole.named.instances) == 1 and len(kinds) == len(record.units):
            entries.append(replace(whole, flaw=Flaw.SPLIT))
            continue
        for unit in (entry(record, files) for files in record.units):
            found = _named(unit, gpus, instances)
            if isinstance(found, Flaw) or found not in live:
                entries.append(replace(unit, flaw=found if isinstance(found, Flaw) else Flaw.GONE))
            else:
                flaw = None if live[found] in free else Flaw.DUPLICATE
                entries.append(replace(unit, device=live[found], flaw=flaw))
                free.pop(live[found], None)
    for resembles in (_shares_a_cap, _is_alike):
        for at, one in enumerate(entries):
            needs_one = one.flaw and not one.meant and one.files == one.record.paths
            if needs_one and (meant := next((row for row in free if resembles(one, row)), None)):
                entries[at] = replace(one, meant=meant)
                del free[meant]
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
    address = entry.named.device(instances)
    if isinstance(address, Unclear):
        return _FLAWS[address]
    minor, gi, _ = address
    if minor not in gpus:
        return Flaw.NO_GPU
    if gi is None:
        return Flaw.NOT_WHOLE if gpus[minor]["mig"] else (minor, None, None)
    if not any(owner == minor for owner, _ in instances):
        return Flaw.BARE_GPU
    return address


def _shares_a_cap(entry: Entry, device: Row) -> bool:
    return (device.minor, device.gi) in entry.named.instances and fits(entry.record.type, device)


def _is_alike(entry: Entry, device: Row) -> bool:
    minors = entry.named.parents or [minor for minor, _ in entry.named.instances]
    return (
        bool(entry.named.instances)
        and device.is_slice
        and device.minor in minors
        and fits(entry.record.type, device)
    )
