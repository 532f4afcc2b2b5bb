"""Which files name a slice. Sites list its GI cap, its CI cap or both, with or without the parent GPU."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from ...nodemap.device_files import DeviceFiles
from ...nodemap.model import Row
from ...nvidia import caps
from ...nvidia.caps import Address

_PARENT, _GI_CAP, _CI_CAP = range(3)  # as in Row.needs


def files_for(
    device: Row, examples: Sequence[DeviceFiles], instances: Mapping[tuple[int, int], list[int]]
) -> tuple[str, ...]:
    """A device's files in the style of the other slices' lines, and above all of those on its own GPU."""
    slices = [example for example in examples if example.instances]
    if device.minor is None or device.gi is None or not slices:
        return device.needs
    beside = [example for example in slices if example.instances[0][0] == device.minor]
    ((parts, _),) = Counter(map(_parts, beside or slices)).most_common(1)
    if len(instances[device.minor, device.gi]) > 1 and _CI_CAP not in parts:
        parts = tuple(_CI_CAP if part == _GI_CAP else part for part in parts)
    return tuple(device.needs[part] for part in parts)


def denied_files(device: Row, own: DeviceFiles, listed: Collection[Address]) -> tuple[str, ...]:
    """What a slice needs and its line lacks. The cgroup denies a job each file that only other lines list."""
    if device.minor is None or not device.is_slice:
        return ()
    shared: dict[Address, str] = {
        (device.minor, None, None): caps.gpu_path(device.minor),
        (device.minor, device.gi, None): device.needs[_GI_CAP],
    }
    return tuple(
        path for address, path in shared.items() if address in listed and address not in own.addresses
    )


def _parts(example: DeviceFiles) -> tuple[int, ...]:
    parts = (_PARENT if gi is None else _GI_CAP if ci is None else _CI_CAP for _, gi, ci in example.addresses)
    return tuple(dict.fromkeys(parts))
