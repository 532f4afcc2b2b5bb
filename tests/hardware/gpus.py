"""What NVML says of the GPUs. Asked directly, so that the checks do not lean on the product's reading."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass

import pynvml

# NVML_GPU_INSTANCE_PROFILE_* constants of the profiles without a suffix such as "+me".
PLAIN_KINDS = (0, 1, 2, 3, 4, 5, 6, 9)
MAX_KINDS = 32  # nvml.h of API 13 has 18
MAX_ITEMS = 64


@dataclass(frozen=True)
class MigDevice:
    handle: object
    minor: int
    gi: int
    ci: int
    uuid: str


@dataclass(frozen=True)
class PhysicalGpu:
    handle: object
    minor: int
    uuid: str
    model: str
    mig: bool | None  # None on a card without MIG
    slices: list[MigDevice]


@dataclass(frozen=True)
class GiProfile:
    kind: int
    id: int
    name: str
    count: int
    compute_slices: int
    multiprocessors: int
    memory_mib: int
    starts: tuple[int, ...]
    size: int

    def covers(self, start):
        return set(range(start, start + self.size))


def driver_branch():
    return int(pynvml.nvmlSystemGetDriverVersion().split(".")[0])


def error_of(call, *arguments):
    """The NVML error code that a call ends with."""
    try:
        call(*arguments)
    except pynvml.NVMLError as error:
        return error.value
    return pynvml.NVML_SUCCESS


def listed(call, parent, profile_id, item_type):
    items, count = (item_type * MAX_ITEMS)(), ctypes.c_uint(MAX_ITEMS)
    call(parent, profile_id, items, ctypes.byref(count))
    return items[: count.value]


def all_gpus():
    return [read_gpu(pynvml.nvmlDeviceGetHandleByIndex(i)) for i in range(pynvml.nvmlDeviceGetCount())]


def all_slices():
    return [device for gpu in all_gpus() for device in gpu.slices]


def read_gpu(handle):
    minor = pynvml.nvmlDeviceGetMinorNumber(handle)
    try:
        mig = bool(pynvml.nvmlDeviceGetMigMode(handle)[0])
    except pynvml.NVMLError_NotSupported:
        mig = None
    slices = []
    for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle) if mig else 0):
        try:
            device = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, index)
        except (pynvml.NVMLError_NotFound, pynvml.NVMLError_NoPermission, pynvml.NVMLError_InvalidArgument):
            continue
        ids = pynvml.nvmlDeviceGetGpuInstanceId(device), pynvml.nvmlDeviceGetComputeInstanceId(device)
        slices.append(MigDevice(device, minor, *ids, pynvml.nvmlDeviceGetUUID(device)))
    uuid, model = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
    return PhysicalGpu(handle, minor, uuid, model, mig, slices)


def offered(ask):
    """(kind, ask(kind)) for each kind of profile that the card has."""
    for kind in range(MAX_KINDS):
        try:
            yield kind, ask(kind)
        except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_InvalidArgument):
            continue


def profiles(handle):
    """Needs root."""
    version = 2 if driver_branch() >= 510 else 1  # The first has no names.
    found = []
    for kind, info in offered(lambda kind: pynvml.nvmlDeviceGetGpuInstanceProfileInfo(handle, kind, version)):
        call = pynvml.nvmlDeviceGetGpuInstancePossiblePlacements
        places = listed(call, handle, info.id, pynvml.c_nvmlGpuInstancePlacement_t)
        if places:
            found.append(
                GiProfile(
                    kind=kind,
                    id=info.id,
                    name=getattr(info, "name", f"profile {info.id}").removeprefix("MIG "),
                    count=info.instanceCount,
                    compute_slices=info.sliceCount,
                    multiprocessors=info.multiprocessorCount,
                    memory_mib=info.memorySizeMB,
                    starts=tuple(sorted(place.start for place in places)),
                    size=places[0].size,
                )
            )
    return sorted(found, key=lambda profile: (profile.size, profile.compute_slices, profile.kind))


def process_ids(handle):
    """Of the compute processes on a GPU or slice."""
    version = "_v3" if driver_branch() >= 510 else "_v2"
    return [p.pid for p in getattr(pynvml, f"nvmlDeviceGetComputeRunningProcesses{version}")(handle)]
