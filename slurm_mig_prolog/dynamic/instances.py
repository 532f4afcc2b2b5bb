"""Creating and destroying one job's slice, and giving its cap files to the job's user. Root only."""

from __future__ import annotations

import os
import stat
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from ..errors import Problem
from ..nvidia import caps, procfs
from ..nvidia.cap_files import CapFile, make_cap_file
from ..nvidia.inventory import slice_uuid
from ..nvidia.nvml import Nvml, with_driver
from ..nvidia.partitions import (
    SEE_DMESG,
    ComputeInstance,
    GpuInstance,
    Profile,
    doing,
    gpu_instances,
    profiles_of,
)
from ..nvidia.repartition import create_instance, destroy_instance
from ..system.files import remove
from ..system.machine import Machine
from .geometry import Geometry, Size

_OWNER_ONLY = 0o400
_CI = 0  # The driver gives this id to the first compute instance of a GPU instance.


class NoRoom(Problem):
    """Slurm started a job that the GPU has no place for. A pad was missing."""


@dataclass(frozen=True)
class JobSlice:
    profile: str
    gi: int
    mask: int  # its memory slices
    uuid: str


@dataclass(frozen=True)
class Leftover:
    """A GPU instance that no job is known to hold."""

    profile: str
    gi: int
    mask: int
    fault: str  # why it could not be destroyed; empty if we did not try


def create_slice(minor: int, size: Size, geometry: Geometry, timeout: float) -> JobSlice:
    """The place is chosen from the instances that the driver lists, not from our records."""

    def create(nvml: Nvml) -> tuple[str, int, int, str] | None:
        with doing(nvml, f"create a {size.profile} slice on GPU {minor}"):
            gpu, profiles = _open(nvml, minor)
            if size.profile not in profiles:
                raise Problem(f"GPU {minor} has no profile {size.profile}")
            used = sum(_mask(live, profiles) for _, live in gpu_instances(nvml, gpu, list(profiles.values())))
            start = geometry.best_start(size, used)
            if start is None:
                return None
            profile = profiles[size.profile]
            wanted = GpuInstance(profile.name, start, compute=(ComputeInstance(profile.compute),))
            gi = nvml.nvmlGpuInstanceGetInfo(create_instance(nvml, gpu, profile, wanted)).id
            return size.profile, gi, size.mask(start), _uuid(nvml, gpu, gi)

    if created := with_driver(create, timeout):
        return JobSlice(*created)
    raise NoRoom(f"GPU {minor} has no room for a {size.profile} slice", "submit the job again")


def destroy_slices(
    minor: int, unclaimed: Collection[int], spared: Collection[int], timeout: float
) -> list[Leftover]:
    """Destroy the `unclaimed` GPU instances but for the `spared`, both by id. Returns those that stay."""

    def destroy(nvml: Nvml) -> list[tuple[str, int, int, str]]:
        with doing(nvml, f"list the slices of GPU {minor}"):
            gpu, profiles = _open(nvml, minor)
            found = gpu_instances(nvml, gpu, list(profiles.values()))
        staying = []
        for handle, live in found:
            if live.id is None or live.id not in unclaimed:
                continue
            try:
                if live.id in spared:
                    staying.append((live.profile, live.id, _mask(live, profiles), ""))
                else:
                    destroy_instance(nvml, handle)
            except nvml.NVMLError as error:
                staying.append(
                    (live.profile, live.id, _mask(live, profiles), f'the driver answered "{error}"')
                )
        return staying

    return [Leftover(*values) for values in with_driver(destroy, timeout)]


def give_cap_files(machine: Machine, minor: int, gi: int, uid: int) -> None:
    """The device cgroup confines a job only to its GPU. The files' owner keeps other users off its slice."""
    major = caps.caps_major(machine)
    if major is None:
        raise Problem("/proc/devices has no nvidia-caps")
    for ci in (None, _CI):
        # Otherwise any user could have the setuid nvidia-modprobe make the file readable by all.
        with open(procfs.access_file(minor, gi, ci), "w") as entry:
            entry.write("DeviceFileModify: 0\n")
        device = os.makedev(major, caps.cap_minor(minor, gi, ci))
        make_cap_file(CapFile(caps.cap_path(minor, gi, ci), device, _OWNER_ONLY, (uid, 0), may_change=False))


def remove_cap_files(minor: int, gi: int) -> None:
    """Another user's slice may get the same id, and with it the same files."""
    for ci in (None, _CI):
        remove(caps.cap_path(minor, gi, ci))


def cap_file_owner(minor: int, gi: int) -> int | None:
    """The user to whom give_cap_files gave this instance, if any."""
    try:
        status = os.lstat(caps.cap_path(minor, gi))
    except FileNotFoundError:
        return None
    return status.st_uid if status.st_uid or stat.S_IMODE(status.st_mode) == _OWNER_ONLY else None


def _open(nvml: Nvml, minor: int) -> tuple[Any, dict[str, Profile]]:
    failure = ""
    for position in range(nvml.nvmlDeviceGetCount()):
        try:
            gpu = nvml.nvmlDeviceGetHandleByIndex(position)
            if nvml.nvmlDeviceGetMinorNumber(gpu) != minor:
                continue
        except nvml.NVMLError as error:  # One broken GPU must not stop the jobs on the others.
            failure = f' (a GPU answered "{error}")'
            continue
        if not nvml.nvmlDeviceGetMigMode(gpu)[0]:
            raise Problem(f"MIG is off on GPU {minor}", 'ask your admin to run "mig-resolve layout apply"')
        return gpu, {profile.name: profile for profile in profiles_of(nvml, gpu)}
    raise Problem(f"the driver does not show GPU {minor}{failure}", SEE_DMESG)


def _mask(instance: GpuInstance, profiles: dict[str, Profile]) -> int:
    return ((1 << profiles[instance.profile].size) - 1) << (instance.start or 0)


def _uuid(nvml: Nvml, gpu: object, gi: int) -> str:
    for slot in range(nvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
        try:
            device = nvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, slot)
        except nvml.NVMLError_NotFound:
            continue
        if (nvml.nvmlDeviceGetGpuInstanceId(device), nvml.nvmlDeviceGetComputeInstanceId(device)) == (
            gi,
            _CI,
        ):
            return slice_uuid(nvml, device, nvml.nvmlDeviceGetUUID(gpu), nvml.nvmlSystemGetDriverVersion())
    raise Problem("the driver does not list the slice that it has just created", SEE_DMESG)
