"""Changing a GPU: its MIG mode, and its instances. Root only.

A GPU is found by its UUID, because a change of mode can give it another minor. Its name is for messages.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any

from ..errors import Problem
from ..system.waiting import retried
from .nvml import Nvml, with_driver
from .partitions import (
    SEE_DMESG,
    ComputeInstance,
    GpuInstance,
    Profile,
    compute_instances,
    compute_profiles,
    doing,
    gpu_instances,
    listed,
    profiles_of,
)

# Times the timeout for reading. One GPU takes dozens of calls, and each destruction about a second.
_TIMEOUT_FACTOR = 4
# Whoever lists the slices has them open meanwhile, so that none can be destroyed. That can take seconds.
BUSY_SECONDS = 6


class PendingReason(Enum):
    """What keeps a new MIG mode pending."""

    NEEDS_RESET = auto()
    IN_USE = auto()  # by any client of the driver, such as DCGM, which no list of processes shows


def set_mode(uuid: str, name: str, mig: bool, timeout: float) -> PendingReason | None:
    """None if the mode took hold."""
    what = f"turn MIG {'on' if mig else 'off'} for {name}"

    def modes(nvml: Nvml) -> list[bool]:
        with doing(nvml, what):
            return list(map(bool, nvml.nvmlDeviceGetMigMode(nvml.nvmlDeviceGetHandleByUUID(uuid))))

    def switch(nvml: Nvml) -> bool:
        if modes(nvml) == [mig, mig]:
            return False
        with doing(nvml, what):
            activation = nvml.nvmlDeviceSetMigMode(nvml.nvmlDeviceGetHandleByUUID(uuid), int(mig))
        return bool(activation == nvml.NVML_ERROR_IN_USE)

    in_use = with_driver(switch, timeout * _TIMEOUT_FACTOR)
    # In a new session, since the call may have reset the GPU.
    current, pending = with_driver(modes, timeout)
    if pending != mig:
        raise Problem(f"cannot {what}: the driver kept the old mode", SEE_DMESG)
    return None if current == mig else PendingReason.IN_USE if in_use else PendingReason.NEEDS_RESET


def set_instances(uuid: str, name: str, wanted: Sequence[GpuInstance], timeout: float) -> None:
    """Leave a GPU with just these instances, which are placed. With MIG off there is none to remove."""

    def work(nvml: Nvml) -> None:
        with doing(nvml, f"read the layout of {name}"):
            handle = nvml.nvmlDeviceGetHandleByUUID(uuid)
            if wanted or nvml.nvmlDeviceGetMigMode(handle)[0]:
                _replace_instances(nvml, name, handle, wanted)

    with_driver(work, timeout * _TIMEOUT_FACTOR)


def create_instance(nvml: Nvml, gpu: object, profile: Profile, instance: GpuInstance) -> Any:
    """Create a GPU instance at its start, with the compute instances that it lists. Returns its handle."""
    place = nvml.c_nvmlGpuInstancePlacement_t(instance.start, profile.size)
    gi = nvml.nvmlDeviceCreateGpuInstanceWithPlacement(gpu, profile.id, ctypes.byref(place))
    _set_compute_instances(nvml, gi, instance.compute or ())
    return gi


def destroy_instance(nvml: Nvml, gi: object, patience: float = BUSY_SECONDS) -> None:
    _set_compute_instances(nvml, gi, (), patience)
    _when_not_in_use(nvml, lambda: nvml.nvmlGpuInstanceDestroy(gi), patience)


def _when_not_in_use(nvml: Nvml, change: Callable[[], object], patience: float) -> None:
    retried(change, nvml.NVMLError_InUse, patience, pause=0.05)


def _replace_instances(nvml: Nvml, name: str, gpu: object, wanted: Sequence[GpuInstance]) -> None:
    profiles = {profile.name: profile for profile in profiles_of(nvml, gpu)}
    # Without ids we start from an empty GPU, as a boot does, so that both give the same ids.
    all_have_ids = all(instance.id is not None for instance in wanted)
    missing = {instance._replace(compute=None): instance for instance in wanted}
    for gi, live in gpu_instances(nvml, gpu, list(profiles.values())):
        if all_have_ids and live in missing:
            with doing(nvml, f"change instance {live.id} of {name}"):
                _set_compute_instances(nvml, gi, missing.pop(live).compute or ())
        else:
            with doing(nvml, f"destroy instance {live.id} of {name}"):
                destroy_instance(nvml, gi)
    for instance in sorted(missing.values(), key=lambda one: _creation_order(one, profiles[one.profile])):
        with doing(nvml, f"create {instance.profile} at {instance.start} on {name}"):
            create_instance(nvml, gpu, profiles[instance.profile], instance)


def _creation_order(instance: GpuInstance, profile: Profile) -> tuple[float, ...]:
    """No call takes an id. It seems to follow the placement, but the order of creation may count too.

    Ids are the nodes of a binary tree (0; 1-2; 3-6; 7-14), which we go through from left to right.
    Instances without an id come last, the large ones first.
    """
    if instance.id is None:
        return 1, -profile.size, instance.start or 0
    first_of_level = 2 ** ((instance.id + 1).bit_length() - 1)
    return 0, (instance.id + 1) / first_of_level, first_of_level


def _set_compute_instances(
    nvml: Nvml, gi: object, wanted: Sequence[ComputeInstance], patience: float = BUSY_SECONDS
) -> None:
    missing = list(wanted)
    for ci, live in compute_instances(nvml, gi):
        same = [part for part in missing if part in (live, live._replace(start=None))]
        if same:
            missing.remove(same[0])
        else:
            _when_not_in_use(nvml, functools.partial(nvml.nvmlComputeInstanceDestroy, ci), patience)
    for part in sorted(missing, key=lambda p: (p.id is None, p.id or 0, p.start is None, -p.size)):
        _create_compute_instance(nvml, gi, part)


def _create_compute_instance(nvml: Nvml, gi: object, part: ComputeInstance) -> None:
    offered = [
        info.id
        for info in compute_profiles(nvml, gi)
        if info.sliceCount == part.size and part.profile_id in (None, info.id)
    ]
    if not offered:
        raise Problem(
            f"the driver offers no such compute instance of size {part.size}",
            'choose one that "nvidia-smi mig -lcip" lists',
        )
    sizes = _compute_placements(nvml, gi, offered[0])

    def create_at(start: int) -> Any:
        place = nvml.c_nvmlComputeInstancePlacement_t(start, sizes.get(start, part.size))
        return nvml.nvmlGpuInstanceCreateComputeInstanceWithPlacement(gi, offered[0], ctypes.byref(place))

    if part.start is None or not sizes:
        nvml.nvmlGpuInstanceCreateComputeInstance(gi, offered[0])
        return
    # A compute instance gets the lowest free id. While there is room, placeholders take the ids to skip.
    placeholders = []
    for start in sorted(sizes.keys() - {part.start}):
        if not part.id or {live.id for _, live in compute_instances(nvml, gi)} >= set(range(part.id)):
            break
        with contextlib.suppress(nvml.NVMLError_InsufficientResources):
            placeholders.append(create_at(start))
    create_at(part.start)
    for placeholder in placeholders:
        nvml.nvmlComputeInstanceDestroy(placeholder)


def _compute_placements(nvml: Nvml, gi: object, profile_id: int) -> dict[int, int]:
    """start -> size; empty where the driver or nvidia-ml-py is too old to place compute instances."""
    call = getattr(nvml, "nvmlGpuInstanceGetComputeInstancePossiblePlacements", None)
    try:
        places = listed(call, gi, profile_id, nvml.c_nvmlComputeInstancePlacement_t) if call else []
    except (nvml.NVMLError_FunctionNotFound, nvml.NVMLError_NotSupported):
        return {}
    return {place.start: place.size for place in places}
