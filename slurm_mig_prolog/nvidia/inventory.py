"""The GPUs and slices that the driver shows this process. A device cgroup hides the rest."""

from __future__ import annotations

import contextlib
import re
import threading
import time
from typing import Optional, TypedDict

from ..system.machine import Machine
from .nvml import Nvml, or_none, with_driver


class Slice(TypedDict):
    gi: int
    ci: int
    uuid: str
    profile: str
    memory_mib: Optional[int]


class Gpu(TypedDict):
    index: int  # NVML's, in PCI order; it is renumbered under a cgroup
    minor: int
    uuid: str
    name: str
    memory_mib: Optional[int]
    mig: bool
    max_slices: int  # 0 unless MIG is on; also the compute units, the "g" of profiles
    slices: list[Slice]


class _RequiredFacts(TypedDict):
    version: str
    gpus: list[Gpu]
    faults: list[str]  # one for each GPU or slice that could not be read


class Inventory(_RequiredFacts, total=False):
    """With the facts that an older snapshot may lack."""

    timed_out: bool  # some GPU did not answer in time


_FIRST_WITH_MIG_UUIDS = (470, 42, 1)


def read_inventory(machine: Machine, timeout: float) -> Inventory:
    # The reading stops a little early, to hand over what it has before the child is abandoned.
    deadline = time.monotonic() + timeout * 0.9
    return machine.ask(
        "driver", "", lambda: with_driver(lambda nvml: _read_gpus(nvml, deadline), timeout), Inventory
    )


def version_numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]{1,9}", version)))


def _read_gpus(nvml: Nvml, deadline: float) -> Inventory:
    """Each GPU gets a thread, so that one which hangs does not hide those after it."""
    version = nvml.nvmlSystemGetDriverVersion()
    count = nvml.nvmlDeviceGetCount()
    gpus: dict[int, Gpu] = {}
    faults = {index: [f"NVML device {index} did not answer in time"] for index in range(count)}

    def read(index: int) -> None:
        found: list[str] = []
        try:
            gpus[index] = _read_gpu(nvml, index, version, found)
        except nvml.NVMLError_NoPermission:
            pass  # Some drivers count the GPUs that a cgroup denies.
        except nvml.NVMLError as error:
            found.append(f'NVML device {index} answered "{error}"')
        faults[index] = found

    threads = []
    for index in range(count):
        thread = threading.Thread(target=read, args=(index,), daemon=True)
        try:
            thread.start()
        except RuntimeError:  # A job's ulimit -s, -u or -v can leave no room for one.
            read(index)
            continue
        threads.append(thread)
        # One GPU at a time, unless one is slow.
        thread.join((deadline - time.monotonic()) / (2 * count))
    for thread in threads:
        thread.join(deadline - time.monotonic())
    return {
        "version": version,
        "gpus": [gpus[index] for index in range(count) if index in gpus],
        "faults": [fault for index in range(count) for fault in faults[index]],
        "timed_out": any(thread.is_alive() for thread in threads),
    }


def _read_gpu(nvml: Nvml, index: int, version: str, faults: list[str]) -> Gpu:
    handle = nvml.nvmlDeviceGetHandleByIndex(index)
    memory = or_none(nvml, nvml.nvmlDeviceGetMemoryInfo, handle)
    mig = mig_is_on(nvml, handle)
    gpu: Gpu = {
        "index": index,
        "minor": nvml.nvmlDeviceGetMinorNumber(handle),
        "uuid": nvml.nvmlDeviceGetUUID(handle),
        "name": or_none(nvml, nvml.nvmlDeviceGetName, handle) or "",
        "memory_mib": memory.total >> 20 if memory else None,
        "mig": mig,
        "max_slices": nvml.nvmlDeviceGetMaxMigDeviceCount(handle) if mig else 0,
        "slices": [],
    }
    for slot in range(gpu["max_slices"]):
        try:
            device = nvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, slot)
            gpu["slices"].append(_read_slice(nvml, device, gpu["uuid"], version))
        except (nvml.NVMLError_NotFound, nvml.NVMLError_InvalidArgument, nvml.NVMLError_NoPermission):
            continue
        except nvml.NVMLError as error:
            faults.append(f'MIG device {slot} of GPU {gpu["minor"]} answered "{error}"')
    return gpu


def mig_devices(nvml: Nvml, gpu: object) -> dict[tuple[int, int], object]:
    """The handles of those that answer, by GI and CI."""
    devices = {}
    for slot in range(nvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
        with contextlib.suppress(nvml.NVMLError):
            device = nvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, slot)
            devices[instance_ids(nvml, device)] = device
    return devices


def instance_ids(nvml: Nvml, device: object) -> tuple[int, int]:
    return nvml.nvmlDeviceGetGpuInstanceId(device), nvml.nvmlDeviceGetComputeInstanceId(device)


def mig_is_on(nvml: Nvml, handle: object) -> bool:
    try:
        return bool(nvml.nvmlDeviceGetMigMode(handle)[0])
    except (nvml.NVMLError_NotSupported, nvml.NVMLError_FunctionNotFound):
        return False


def _read_slice(nvml: Nvml, device: object, gpu_uuid: str, version: str) -> Slice:
    gi, ci = instance_ids(nvml, device)
    attributes = or_none(nvml, nvml.nvmlDeviceGetAttributes, device)
    profile = (or_none(nvml, nvml.nvmlDeviceGetName, device) or "").partition(" MIG ")[2]
    if attributes and not profile:
        profile = f"{attributes.gpuInstanceSliceCount}g.{-(-attributes.memorySizeMB // 1024)}gb"
    return {
        "gi": gi,
        "ci": ci,
        "uuid": slice_uuid(nvml, device, gpu_uuid, version),
        "profile": profile,
        "memory_mib": attributes.memorySizeMB if attributes else None,
    }


def slice_uuid(nvml: Nvml, device: object, gpu_uuid: str, version: str) -> str:
    """A MIG device's name for CUDA_VISIBLE_DEVICES, under this version of the driver."""
    if version_numbers(version) >= _FIRST_WITH_MIG_UUIDS:
        return str(nvml.nvmlDeviceGetUUID(device))
    gi, ci = instance_ids(nvml, device)
    return f"MIG-{gpu_uuid}/{gi}/{ci}"
