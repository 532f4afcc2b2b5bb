"""Which files name a slice. Sites list its GI cap, its CI cap or both, with or without the parent GPU."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from ...nodemap.device_files import DeviceFiles
from ...nodemap.model import Row
from ...nvidia.caps import Address
from .compare import Comparison
from .device_rules import denied_files
from .entries import Entry

_PARENT, _GI_CAP, _CI_CAP = range(3)  # as in Row.needs


def choose_files(
    entry_of: Mapping[Row, Entry | None], comparison: Comparison, remarks: list[str]
) -> dict[Row, tuple[str, ...]]:
    """Each device keeps the files that it has, or gets them in the style of the other lines."""
    files, hardware = comparison.files, comparison.hardware
    others = [files.named_by(unit) for record in {*comparison.other_names.values()} for unit in record.units]
    slices = [entry for entry in comparison.entries if entry.named.instances]
    examples = [entry.named for entry in slices if not entry.flaw] + others or [
        entry.named for entry in slices
    ]
    shared = {path for record in files.shares_in_force for path in record.paths}
    # All of a GPU's slices or none: a parent that only some lines list is denied to the others.
    one_file_minors = {
        row.minor for row in entry_of if files.splits_multiple_files or not shared.isdisjoint(row.needs[1:])
    }
    chosen, named = {}, {}
    for device, entry in entry_of.items():
        cis = hardware.instances.get((device.minor or 0, device.gi or 0), []) if hardware else []
        if entry and not entry.meant:
            paths = entry.files
        else:
            paths = _in_style(device, examples, shares_its_gi=len(cis) > 1)
        if device.is_slice and device.minor in one_file_minors:
            own_caps = device.needs[_CI_CAP if len(cis) > 1 else _GI_CAP :]
            fallback = paths if len(paths) == 1 else device.needs[-1:]
            paths = next(((cap,) for cap in own_caps if cap in shared), fallback)
            if not (entry and entry.files == paths) and _ONE_FILE not in remarks:
                remarks.append(_ONE_FILE)
        chosen[device] = paths
        named[device] = entry.named if entry and entry.files == paths else _named(device, paths)
    in_use = {address for one in [*named.values(), *others] for address in one.addresses}
    return {row: (*denied_files(row, named[row], in_use).values(), *paths) for row, paths in chosen.items()}


_ONE_FILE = "slices have one file each, since this Slurm or an mps or shard line cannot use MultipleFiles="


def _in_style(device: Row, examples: Sequence[DeviceFiles], shares_its_gi: bool) -> tuple[str, ...]:
    """Above all, as the slices on its own GPU."""
    slices = [example for example in examples if example.instances]
    if not device.is_slice or not slices:
        return device.needs
    beside = [example for example in slices if example.instances[0][0] == device.minor]
    ((parts, _),) = Counter(map(_parts, beside or slices)).most_common(1)
    if shares_its_gi and _CI_CAP not in parts:
        parts = tuple(_CI_CAP if part == _GI_CAP else part for part in parts)
    return tuple(device.needs[part] for part in parts)


def _parts(example: DeviceFiles) -> tuple[int, ...]:
    parts = (_PARENT if gi is None else _GI_CAP if ci is None else _CI_CAP for _, gi, ci in example.addresses)
    return tuple(dict.fromkeys(parts))


def _named(device: Row, paths: Sequence[str]) -> DeviceFiles:
    minor = device.minor or 0
    parts: list[Address] = [(minor, None, None), (minor, device.gi, None), (minor, device.gi, device.ci)]
    return DeviceFiles(tuple(part for part, path in zip(parts, device.needs) if path in paths))
