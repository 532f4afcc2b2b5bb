"""Changing a GPU: its MIG mode, and its instances. Root only.

A GPU is found by its UUID, because a change of mode can give it another minor.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from ..errors import Problem
from .nvml import Nvml, with_driver
from .partitions import (
    SEE_DMESG,
    ComputeInstance,
    GpuInstance,
    GpuLayout,
    Profile,
    compute_instances,
    compute_profiles,
    doing,
    gpu_instances,
    listed,
    profiles_of,
)

# Times the timeout for reading. One GPU takes dozens of calls, and each destruction about a second.
_PATIENCE = 4


class Obstacle(Enum):
    """What keeps a new MIG mode pending."""

    NEEDS_RESET = auto()
    IN_USE = auto()  # by any client of the driver, such as DCGM, which no list of processes shows


def set_mode(gpu: GpuLayout, mig: bool, timeout: float) -> Obstacle | None:
    """None if the mode took hold."""
    what = f"turn MIG {'on' if mig else 'off'} for {gpu.name}"

    def modes(nvml: Nvml) -> list[bool]:
        with doing(nvml, what):
            return list(map(bool, nvml.nvmlDeviceGetMigMode(nvml.nvmlDeviceGetHandleByUUID(gpu.uuid))))

    def switch(nvml: Nvml) -> bool:
        if modes(nvml) == [mig, mig]:
            return False
        with doing(nvml, what):
            activation = nvml.nvmlDeviceSetMigMode(nvml.nvmlDeviceGetHandleByUUID(gpu.uuid), int(mig))
        return bool(activation == nvml.NVML_ERROR_IN_USE)

    in_use = with_driver(switch, timeout * _PATIENCE)
    # In a new session, since the call may have reset the GPU.
    current, pending = with_driver(modes, timeout)
    if pending != mig:
        raise Problem(f"cannot {what}: the driver kept the old mode", SEE_DMESG)
    return None if current == mig else Obstacle.IN_USE if in_use else Obstacle.NEEDS_RESET


def set_instances(gpu: GpuLayout, wanted: Sequence[GpuInstance], timeout: float) -> None:
    """Leave a GPU with just these instances, which are placed. With MIG off there is none to remove."""

    def work(nvml: Nvml) -> None:
        with doing(nvml, f"read the layout of {gpu.name}"):
            handle = nvml.nvmlDeviceGetHandleByUUID(gpu.uuid)
            if wanted or nvml.nvmlDeviceGetMigMode(handle)[0]:
                _Cutter(nvml, gpu.name, handle).cut(wanted)

    with_driver(work, timeout * _PATIENCE)


class _Maker(NamedTuple):
    """The driver's calls for instances of one profile."""

    create: Callable[[int | None], Any]
    id_of: Callable[[Any], int]
    destroy: Callable[[Any], object]
    starts: list[int]


class _Cutter:
    def __init__(self, nvml: Nvml, name: str, gpu: object) -> None:
        self._nvml, self._name, self._gpu = nvml, name, gpu
        self._profiles = {profile.name: profile for profile in profiles_of(nvml, gpu)}

    def cut(self, wanted: Sequence[GpuInstance]) -> None:
        # Open ids must not depend on what was here before, or they would differ after a reboot.
        pinned = all(instance.id is not None for instance in wanted)
        keep = {instance._replace(compute=None) for instance in wanted if pinned}
        kept = {}
        for gi, live in gpu_instances(self._nvml, self._gpu, list(self._profiles.values())):
            if live in keep:
                kept[live] = gi
                continue
            with doing(self._nvml, f"destroy instance {live.id} of {self._name}"):
                self._fill(gi, ())
                self._nvml.nvmlGpuInstanceDestroy(gi)
        for instance in sorted(wanted, key=self._turn):
            with doing(self._nvml, f"create {instance.profile} at {instance.start} on {self._name}"):
                gi = kept.get(instance._replace(compute=None))
                if gi is None:
                    profile = self._profiles[instance.profile]
                    # Profiles of one size share their ids, and a GPU holds only one with media engines.
                    alike = [other for other in self._profiles.values() if other.size == profile.size]
                    filler = self._gi_maker(max(alike, key=lambda other: other.most))
                    gi = self._create(self._gi_maker(profile), filler, instance.start, instance.id)
                self._fill(gi, instance.compute or ())

    def _turn(self, instance: GpuInstance) -> tuple[float, ...]:
        """Ids are nodes of a binary tree (0; 1-2; 3-6; 7-14): take them from left to right, then the rest."""
        if instance.id is None:
            return 1, -self._profiles[instance.profile].size, instance.start or 0
        level = 1 << (instance.id + 1).bit_length() - 1
        return 0, (instance.id + 1 - level) / level, level

    def _fill(self, gi: object, wanted: Sequence[ComputeInstance]) -> None:
        missing = list(wanted)
        for ci, live in compute_instances(self._nvml, gi):
            same = [part for part in missing if part in (live, live._replace(start=None))]
            if same:
                missing.remove(same[0])
            else:
                self._nvml.nvmlComputeInstanceDestroy(ci)
        for part in sorted(missing, key=lambda p: (p.id is None, p.id or 0, p.start is None, -p.size)):
            maker = self._ci_maker(gi, part)
            self._create(maker, maker, part.start, part.id)

    def _create(self, maker: _Maker, filler: _Maker, start: int | None, wanted_id: int | None) -> Any:
        """No call takes an id. Where the driver gives a lower one, let a placeholder take it, and retry."""
        made = maker.create(start)
        if wanted_id is None or start is None:
            return made
        placeholders = []
        last = -1
        while last < (given := maker.id_of(made)) < wanted_id:
            last = given
            maker.destroy(made)
            placeholders += self._placeholder(filler, start)
            made = self._unless_full(maker, start)
            if made is None:
                break
        for placeholder in placeholders:
            maker.destroy(placeholder)
        return maker.create(start) if made is None else made

    def _placeholder(self, maker: _Maker, avoid: int) -> list[Any]:
        """One, as far away as there is room; or none."""
        for start in sorted(set(maker.starts) - {avoid}, key=lambda start: -abs(start - avoid)):
            if (made := self._unless_full(maker, start)) is not None:
                return [made]
        return []

    def _unless_full(self, maker: _Maker, start: int) -> Any:
        try:
            return maker.create(start)
        except self._nvml.NVMLError as error:
            if error.value != self._nvml.NVML_ERROR_INSUFFICIENT_RESOURCES:
                raise
            return None

    def _gi_maker(self, profile: Profile) -> _Maker:
        nvml = self._nvml

        def create(start: int | None) -> Any:
            place = nvml.c_nvmlGpuInstancePlacement_t(start, profile.size)
            return nvml.nvmlDeviceCreateGpuInstanceWithPlacement(self._gpu, profile.id, ctypes.byref(place))

        return _Maker(
            create,
            lambda gi: nvml.nvmlGpuInstanceGetInfo(gi).id,
            nvml.nvmlGpuInstanceDestroy,
            profile.starts,
        )

    def _ci_maker(self, gi: object, part: ComputeInstance) -> _Maker:
        nvml = self._nvml
        offered = [
            info.id
            for info in compute_profiles(nvml, gi)
            if info.sliceCount == part.size and part.profile_id in (None, info.id)
        ]
        if not offered:
            raise Problem(
                f"{self._name} offers no such compute instance of size {part.size} there",
                'choose one that "nvidia-smi mig -lcip" lists',
            )
        sizes = self._ci_places(gi, offered[0])

        def create(start: int | None) -> Any:
            if start is None or not sizes:
                return nvml.nvmlGpuInstanceCreateComputeInstance(gi, offered[0])
            place = nvml.c_nvmlComputeInstancePlacement_t(start, sizes.get(start, part.size))
            return nvml.nvmlGpuInstanceCreateComputeInstanceWithPlacement(gi, offered[0], ctypes.byref(place))

        return _Maker(
            create,
            lambda ci: nvml.nvmlComputeInstanceGetInfo(ci).id,
            nvml.nvmlComputeInstanceDestroy,
            list(sizes),
        )

    def _ci_places(self, gi: object, profile_id: int) -> dict[int, int]:
        """start -> size; empty where the driver or nvidia-ml-py is too old to place compute instances."""
        nvml = self._nvml
        call = getattr(nvml, "nvmlGpuInstanceGetComputeInstancePossiblePlacements", None)
        try:
            places = listed(call, gi, profile_id, nvml.c_nvmlComputeInstancePlacement_t) if call else []
        except nvml.NVMLError as error:
            if error.value not in (nvml.NVML_ERROR_FUNCTION_NOT_FOUND, nvml.NVML_ERROR_NOT_SUPPORTED):
                raise
            return {}
        return {place.start: place.size for place in places}
