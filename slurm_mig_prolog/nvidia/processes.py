"""The processes on each GPU and slice, and the memory in use, as the driver reports them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Optional, TypedDict

from ..system.machine import Machine
from .inventory import mig_devices, mig_is_on
from .nvml import Nvml, or_none, with_driver


class Process(TypedDict):
    pid: int
    memory_mib: Optional[int]


class Usage(TypedDict):
    minor: int
    gi: Optional[int]
    ci: Optional[int]
    used_mib: Optional[int]
    processes: list[Process]
    fault: Optional[str]  # why the processes are not known


def read_usage(machine: Machine, timeout: float) -> list[Usage]:
    """An entry for each whole GPU and each slice that the driver shows. One that is missing may be in use."""
    return machine.ask("usage", "", lambda: with_driver(_read_all, timeout), list[Usage])


def _processes_on(nvml: Nvml, handle: object) -> list[Process]:
    """Raises NVMLError. Anyone may ask about a slice; only root about the whole of a GPU in MIG mode."""
    found = _mib_by_pid(nvml, "Compute", handle)
    # nvml.h lets the driver keep the list of graphics processes from users.
    unavailable = nvml.NVMLError_NotSupported, nvml.NVMLError_FunctionNotFound, nvml.NVMLError_NoPermission
    for kind in ("Graphics", "MPSCompute"):
        with contextlib.suppress(*unavailable):
            found = {**_mib_by_pid(nvml, kind, handle), **found}
    return [Process(pid=pid, memory_mib=found[pid]) for pid in sorted(found)]


def _mib_by_pid(nvml: Nvml, kind: str, handle: object) -> dict[int, int | None]:
    name = f"nvmlDeviceGet{kind}RunningProcesses"
    try:
        # Name the version: without one, nvidia-ml-py does not raise NVMLError for a missing function.
        listed = getattr(nvml, f"{name}_v3")(handle)
    except nvml.NVMLError_FunctionNotFound:
        # Older drivers have no _v3, and older nvidia-ml-py has no _v2.
        if not hasattr(nvml, f"{name}_v2"):
            raise
        listed = getattr(nvml, f"{name}_v2")(handle)
    return {p.pid: None if p.usedGpuMemory is None else p.usedGpuMemory >> 20 for p in listed}


def _read_all(nvml: Nvml) -> list[Usage]:
    found: list[Usage] = []
    for index in range(nvml.nvmlDeviceGetCount()):
        with contextlib.suppress(nvml.NVMLError):  # The inventory says what is wrong with that GPU.
            found.extend(_devices_of(nvml, nvml.nvmlDeviceGetHandleByIndex(index)))
    return found


def _devices_of(nvml: Nvml, gpu: object) -> Iterator[Usage]:
    minor = nvml.nvmlDeviceGetMinorNumber(gpu)
    if not mig_is_on(nvml, gpu):
        yield _usage(nvml, gpu, minor, None, None)
        return
    for (gi, ci), device in mig_devices(nvml, gpu).items():
        yield _usage(nvml, device, minor, gi, ci)


def _usage(nvml: Nvml, handle: object, minor: int, gi: int | None, ci: int | None) -> Usage:
    try:
        processes, fault = _processes_on(nvml, handle), None
    except nvml.NVMLError as error:
        processes, fault = [], f'the driver answered "{error}"'
    memory = or_none(nvml, nvml.nvmlDeviceGetMemoryInfo, handle)
    used_mib = memory.used >> 20 if memory else None
    return Usage(minor=minor, gi=gi, ci=ci, used_mib=used_mib, processes=processes, fault=fault)
