"""Creating and destroying one job's slice. Root only. The driver is asked about that GPU alone."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

from ..errors import Problem
from ..nvidia import caps, procfs
from ..nvidia.cap_files import make_instance_files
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
from ..nvidia.repartition import BUSY_SECONDS, create_instance, destroy_instance
from ..system.files import remove
from ..system.machine import Machine
from .fence import COMPUTE_INSTANCE
from .geometry import Geometry, Size


class NoRoom(Problem):
    """Slurm started a job that the GPU has no place for. A pad was missing."""


class JobSlice(NamedTuple):
    profile: str
    gi: int
    mask: int  # its memory slices
    uuid: str


class Leftover(NamedTuple):
    """A GPU instance that no job is known to hold."""

    profile: str
    gi: int
    mask: int
    fault: str  # why it could not be destroyed; empty if we did not try


def create_slice(machine: Machine, minor: int, size: Size, geometry: Geometry, timeout: float) -> JobSlice:
    """The place is chosen from the instances that the driver lists, not from our records."""

    def create(nvml: Nvml) -> tuple[str, int, int, str] | None:
        with doing(nvml, f"create a {size.profile} slice on GPU {minor}"):
            gpu, profiles = _open(nvml, machine, minor)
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
        made = JobSlice(*created)
        make_instance_files(machine, minor, made.gi, [COMPUTE_INSTANCE])
        return made
    raise NoRoom(f"GPU {minor} has no room for a {size.profile} slice", "submit the job again")


def destroy_slices(
    machine: Machine,
    minor: int,
    unclaimed: Collection[int],
    spared: Collection[int],
    timeout: float,
    patient: bool,
) -> list[Leftover]:
    """Destroy the `unclaimed` GPU instances but for the `spared`, both by id. Returns those that stay.

    If `patient`, wait a moment for a process that has one open.
    """
    patience = BUSY_SECONDS if patient else 0
    # Root too reaches an instance only through its files, and NVML does not always make them.
    for (on_gpu, gi), cis in procfs.instances(machine).items():
        if on_gpu == minor and gi in unclaimed:
            make_instance_files(machine, minor, gi, cis)

    def destroy(nvml: Nvml) -> list[tuple[str, int, int, str]]:
        with doing(nvml, f"list the slices of GPU {minor}"):
            gpu, profiles = _open(nvml, machine, minor)
            found = gpu_instances(nvml, gpu, list(profiles.values()))
        staying = []
        for handle, live in found:
            if live.id is None or live.id not in unclaimed:
                continue
            try:
                if live.id in spared:
                    staying.append((live.profile, live.id, _mask(live, profiles), ""))
                else:
                    destroy_instance(nvml, handle, patience)
            except nvml.NVMLError as error:
                staying.append(
                    (live.profile, live.id, _mask(live, profiles), f'the driver answered "{error}"')
                )
        return staying

    leftovers = [Leftover(*values) for values in with_driver(destroy, timeout + patience)]
    for gi in set(unclaimed) - {leftover.gi for leftover in leftovers}:
        for ci in (None, COMPUTE_INSTANCE):
            remove(caps.cap_path(minor, gi, ci))
    return leftovers


def _open(nvml: Nvml, machine: Machine, minor: int) -> tuple[Any, dict[str, Profile]]:
    bus_id = procfs.bus_ids(machine).get(minor)
    if not bus_id:
        raise Problem(f"the driver does not show GPU {minor}", SEE_DMESG)
    gpu = nvml.nvmlDeviceGetHandleByPciBusId(bus_id.encode())
    if not nvml.nvmlDeviceGetMigMode(gpu)[0]:
        raise Problem(f"MIG is off on GPU {minor}", 'ask your admin to run "mig-resolve layout apply"')
    return gpu, {profile.name: profile for profile in profiles_of(nvml, gpu)}


def _mask(instance: GpuInstance, profiles: dict[str, Profile]) -> int:
    return ((1 << profiles[instance.profile].size) - 1) << (instance.start or 0)


def _uuid(nvml: Nvml, gpu: object, gi: int) -> str:
    for slot in range(nvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
        try:
            device = nvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, slot)
        except nvml.NVMLError_NotFound:
            continue
        ids = nvml.nvmlDeviceGetGpuInstanceId(device), nvml.nvmlDeviceGetComputeInstanceId(device)
        if ids == (gi, COMPUTE_INSTANCE):
            return slice_uuid(nvml, device, nvml.nvmlDeviceGetUUID(gpu), nvml.nvmlSystemGetDriverVersion())
    raise Problem("the driver does not list the slice that it has just created", SEE_DMESG)
