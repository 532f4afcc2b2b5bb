"""The instances of each GPU, and the profiles that it offers. The driver shows this to root alone."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Optional

from ..errors import Problem
from .nvml import Nvml


class ComputeInstance(NamedTuple):
    """A compute instance. In a layout file, None lets the driver choose."""

    size: int
    start: Optional[int] = None
    id: Optional[int] = None
    profile_id: Optional[int] = None  # only where it is not the usual profile of its size


class GpuInstance(NamedTuple):
    """A GPU instance. In a layout file, None lets us choose; for `compute` it means one that fills it."""

    profile: str
    start: Optional[int] = None
    id: Optional[int] = None
    compute: Optional[tuple[ComputeInstance, ...]] = None


class Profile(NamedTuple):
    name: str
    id: int
    compute: int  # the 3 of 3g.40gb
    most: int  # how many fit on one GPU
    size: int  # in the units of a placement, of which most cards have 8
    starts: list[int]
    memory_mib: Optional[int] = None  # older snapshots lack it


SEE_DMESG = 'look for the reason in "dmesg"'

# How many NVML_*_INSTANCE_PROFILE_* constants API 13 has. These "kinds" are not the profiles' ids.
_GI_KINDS, _CI_KINDS = 18, 9
_MEDIA_KINDS = (7, 8)
_MAX_ITEMS = 64  # far more than any of the driver's lists holds


@contextlib.contextmanager
def doing(nvml: Nvml, what: str) -> Iterator[None]:
    """Name the step in which the driver fails."""
    try:
        yield
    except nvml.NVMLError as error:
        cause = f'cannot {what}: the driver answered "{error}"'
        if error.value == nvml.NVML_ERROR_NO_PERMISSION:
            raise Problem(cause, "run this as root") from None
        if error.value == nvml.NVML_ERROR_IN_USE:
            raise Problem(cause, "stop what has the GPU open, such as DCGM") from None
        if error.value == nvml.NVML_ERROR_FUNCTION_NOT_FOUND:
            raise Problem(cause, "upgrade the driver, which is too old for layouts") from None
        raise Problem(cause, SEE_DMESG) from None


def profiles_of(nvml: Nvml, gpu: object) -> list[Profile]:
    profiles = []
    for kind, info in _kinds(nvml, lambda kind: _profile_info(nvml, gpu, kind), _GI_KINDS):
        call, place = nvml.nvmlDeviceGetGpuInstancePossiblePlacements, nvml.c_nvmlGpuInstancePlacement_t
        if places := if_offered(nvml, listed, call, gpu, info.id, place):
            name = getattr(info, "name", "").removeprefix("MIG ") or (
                f"{info.sliceCount}g.{-(-info.memorySizeMB // 1024)}gb" + "+me" * (kind in _MEDIA_KINDS)
            )
            starts = sorted(place.start for place in places)
            size, memory = places[0].size, info.memorySizeMB
            # The A30's instanceCount is wrong. Only one slice of a card can have the media engines.
            most = 1 if has_media_engines(name) else len(starts)
            profiles.append(Profile(name, info.id, info.sliceCount, most, size, starts, memory))
    return profiles


def has_media_engines(profile_name: str) -> bool:
    """Such as 1g.10gb+me and 2g.48gb+me.all."""
    return "+me" in profile_name


def _profile_info(nvml: Nvml, gpu: object, kind: int) -> Any:
    try:
        return nvml.nvmlDeviceGetGpuInstanceProfileInfo(gpu, kind)
    except nvml.NVMLError_FunctionNotFound:  # Older drivers have only the call that gives no name.
        return nvml.nvmlDeviceGetGpuInstanceProfileInfo(gpu, kind, version=1)


def gpu_instances(nvml: Nvml, gpu: object, profiles: list[Profile]) -> list[tuple[Any, GpuInstance]]:
    """(handle, instance without its compute instances), from left to right."""
    found = []
    for profile in profiles:
        for handle in listed(nvml.nvmlDeviceGetGpuInstances, gpu, profile.id, nvml.c_nvmlGpuInstance_t):
            info = nvml.nvmlGpuInstanceGetInfo(handle)
            found.append((handle, GpuInstance(profile.name, info.placement.start, info.id)))
    return sorted(found, key=lambda pair: pair[1].start or 0)


def compute_profiles(nvml: Nvml, gi: object) -> list[Any]:
    """The driver's records, by size. The first of each size is the usual one."""
    call = nvml.nvmlGpuInstanceGetComputeInstanceProfileInfo
    engines = nvml.NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED
    kinds = _kinds(nvml, lambda kind: call(gi, kind, engines, version=1), _CI_KINDS)
    offered = {info.id: info for _, info in kinds}.values()  # Nothing promises that two kinds differ.
    full = max((info.sliceCount for info in offered), default=0)
    # A 1g instance with double memory offers two of full size, and the lesser leaves multiprocessors idle.
    return sorted(
        offered, key=lambda info: (info.sliceCount, -info.multiprocessorCount * (info.sliceCount == full))
    )


def compute_instances(nvml: Nvml, gi: object) -> list[tuple[Any, ComputeInstance]]:
    found = []
    for size, profiles in itertools.groupby(compute_profiles(nvml, gi), lambda info: info.sliceCount):
        for unusual, profile in enumerate(profiles):
            call = nvml.nvmlGpuInstanceGetComputeInstances
            for handle in listed(call, gi, profile.id, nvml.c_nvmlComputeInstance_t):
                info = nvml.nvmlComputeInstanceGetInfo(handle)
                part = ComputeInstance(size, info.placement.start, info.id, profile.id if unusual else None)
                found.append((handle, part))
    return sorted(found, key=lambda pair: pair[1].id or 0)


def listed(call: Callable[..., object], parent: object, profile_id: int, item: Any) -> list[Any]:
    """nvidia-ml-py leaves the buffer of these calls to its caller."""
    items, count = (item * _MAX_ITEMS)(), ctypes.c_uint(_MAX_ITEMS)
    call(parent, profile_id, items, ctypes.byref(count))
    return list(items[: count.value])


def _kinds(nvml: Nvml, ask: Callable[[int], Any], known: int) -> Iterator[tuple[int, Any]]:
    """Each kind that is offered. A newer driver has more, and nvml.h says to go on until one is invalid."""
    for kind in range(_MAX_ITEMS):
        try:
            yield kind, ask(kind)
        except nvml.NVMLError_NotSupported:
            continue
        except nvml.NVMLError_InvalidArgument:
            if kind >= known:
                return


def if_offered(nvml: Nvml, call: Callable[..., Any], *arguments: object) -> Any:
    try:
        return call(*arguments)
    except (nvml.NVMLError_NotSupported, nvml.NVMLError_InvalidArgument):
        return None
