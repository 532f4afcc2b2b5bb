"""The processes on each GPU and slice, and the memory in use, as the driver reports them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Optional, TypedDict

from ..system.machine import Machine
from .inventory import mig_is_on
from .nvml import Nvml, with_driver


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
    """An entry for each whole GPU and each slice that the driver shows. A missing one is not known idle."""
    return machine.ask("usage", "", lambda: with_driver(lambda nvml: list(_walk(nvml)), timeout), list[Usage])


def _processes_on(nvml: Nvml, handle: object) -> list[Process]:
    """Raises NVMLError. Anyone may ask about a slice; only root about the whole of a GPU in MIG mode."""
    found = _listed(nvml, "Compute", handle)
    # nvml.h lets the driver keep the list of graphics processes from users.
    untold = (
        nvml.NVML_ERROR_NOT_SUPPORTED,
        nvml.NVML_ERROR_FUNCTION_NOT_FOUND,
        nvml.NVML_ERROR_NO_PERMISSION,
    )
    for kind in ("Graphics", "MPSCompute"):
        try:
            found = {**_listed(nvml, kind, handle), **found}
        except nvml.NVMLError as error:
            if error.value not in untold:
                raise
    return [{"pid": pid, "memory_mib": None if used is None else used >> 20} for pid, used in found.items()]


def _listed(nvml: Nvml, kind: str, handle: object) -> dict[int, int | None]:
    name = f"nvmlDeviceGet{kind}RunningProcesses"
    try:
        # By its version: the call without one turns FUNCTION_NOT_FOUND into an exception of another family.
        listed = getattr(nvml, f"{name}_v3")(handle)
    except nvml.NVMLError as error:
        # Older drivers have no _v3, and older nvidia-ml-py has no _v2.
        if error.value != nvml.NVML_ERROR_FUNCTION_NOT_FOUND or not hasattr(nvml, f"{name}_v2"):
            raise
        listed = getattr(nvml, f"{name}_v2")(handle)
    return {process.pid: process.usedGpuMemory for process in listed}


def _walk(nvml: Nvml) -> Iterator[Usage]:
    for index in range(nvml.nvmlDeviceGetCount()):
        try:
            yield from _gpu(nvml, nvml.nvmlDeviceGetHandleByIndex(index))
        except nvml.NVMLError:
            continue  # The inventory says what is wrong with it.


def _gpu(nvml: Nvml, gpu: object) -> Iterator[Usage]:
    minor = nvml.nvmlDeviceGetMinorNumber(gpu)
    if not mig_is_on(nvml, gpu):
        yield _usage(nvml, gpu, minor, None, None)
        return
    for slot in range(nvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
        try:
            device = nvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, slot)
            gi, ci = nvml.nvmlDeviceGetGpuInstanceId(device), nvml.nvmlDeviceGetComputeInstanceId(device)
        except nvml.NVMLError:
            continue
        yield _usage(nvml, device, minor, gi, ci)


def _usage(nvml: Nvml, handle: object, minor: int, gi: int | None, ci: int | None) -> Usage:
    usage: Usage = {"minor": minor, "gi": gi, "ci": ci, "used_mib": None, "processes": [], "fault": None}
    try:
        usage["processes"] = sorted(_processes_on(nvml, handle), key=lambda process: process["pid"])
    except nvml.NVMLError as error:
        usage["fault"] = f'the driver answered "{error}"'
    with contextlib.suppress(nvml.NVMLError):
        usage["used_mib"] = nvml.nvmlDeviceGetMemoryInfo(handle).used >> 20
    return usage
