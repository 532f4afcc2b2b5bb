"""The layout that each GPU has now. The driver shows it to root alone."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple, Optional

from ...dynamic.survey import dynamic_minors
from ...errors import Problem
from ...nvidia import caps, procfs
from ...nvidia.nvml import Nvml, with_driver
from ...nvidia.partitions import (
    GpuInstance,
    Profile,
    compute_instances,
    doing,
    gpu_instances,
    if_offered,
    profiles_of,
)
from ...system.machine import Machine
from ...system.schema import WrongSchema, as_data, parse


class GpuLayout(NamedTuple):
    position: int  # NVML's index: PCI order, as nvidia-smi counts
    minor: int
    uuid: str
    bus_id: str
    model: str
    mig: Optional[bool]  # None on a card without MIG
    pending: Optional[bool]  # the mode after the next reset
    profiles: dict[str, Profile]  # many drivers list none while MIG is off
    instances: tuple[GpuInstance, ...]
    is_dynamic: bool = False  # its instances belong to jobs, and are left out

    @property
    def name(self) -> str:
        return f"GPU {self.minor}" + (
            "" if self.minor == self.position else f" (nvidia-smi's {self.position})"
        )


def live_gpus(machine: Machine, timeout: float) -> list[GpuLayout]:
    """All GPUs or a Problem: a part would shift their numbers, or be saved as if it were the whole."""
    gpus, problems = read_working_gpus(machine, timeout)
    if problems:
        raise problems[0]
    return gpus


def read_working_gpus(machine: Machine, timeout: float) -> tuple[list[GpuLayout], list[Problem]]:
    """The GPUs that the driver describes in full, and a Problem for each of the others."""
    if caps.some_gpu_is_denied(machine):
        raise Problem("a device cgroup hides GPUs from this process", "run the command outside any job")
    dynamic = dynamic_minors(machine)

    def read() -> list[dict[str, Any]]:
        return with_driver(lambda nvml: _walk(nvml, dynamic), timeout)

    report = machine.ask("partitions", "", read, list[dict[str, Any]])
    problems = [Problem(str(data["cause"]), str(data.get("cure"))) for data in report if "cause" in data]
    gpus = [_gpu(data) for data in report if "cause" not in data]
    known = {
        (gpu.minor, instance.id, ci)
        for gpu in gpus
        for instance in gpu.instances
        for ci in (None, *(part.id for part in instance.compute or ()))
    }
    unlisted: dict[int, Problem] = {}
    for (minor, gi), cis in procfs.instances(machine).items():
        for ci in (None, *cis):
            if (minor, gi, ci) not in known and minor not in dynamic:
                what = ("" if ci is None else f"compute instance {ci} of ") + caps.describe(minor, gi)
                unlisted.setdefault(
                    minor, Problem(f"NVML does not list {what}, which procfs has", "try again")
                )
    return [gpu for gpu in gpus if gpu.minor not in unlisted], [*problems, *unlisted.values()]


def _gpu(data: dict[str, Any]) -> GpuLayout:
    """In the driver's report, and so in a snapshot, the profiles are a list."""
    try:
        profiles = {profile.name: profile._asdict() for profile in parse(list[Profile], data.get("profiles"))}
        gpu: GpuLayout = parse(GpuLayout, {**data, "profiles": profiles})
    except WrongSchema:
        raise Problem("the record of the GPUs' layout is damaged", "take the snapshot again") from None
    return gpu


def _walk(nvml: Nvml, dynamic: Collection[int]) -> list[dict[str, Any]]:
    gpus = []
    for position in range(nvml.nvmlDeviceGetCount()):
        try:
            with doing(nvml, f"read the layout of nvidia-smi's GPU {position}"):
                gpus.append(_read_gpu(nvml, position, dynamic))
        except Problem as problem:
            gpus.append({"cause": problem.cause, "cure": problem.cure})
    return gpus


def _read_gpu(nvml: Nvml, position: int, dynamic: Collection[int]) -> dict[str, Any]:
    handle = nvml.nvmlDeviceGetHandleByIndex(position)
    minor = nvml.nvmlDeviceGetMinorNumber(handle)
    pci = nvml.nvmlDeviceGetPciInfo(handle)
    modes = if_offered(nvml, nvml.nvmlDeviceGetMigMode, handle)
    mig, pending = map(bool, modes) if modes else (None, None)
    profiles = profiles_of(nvml, handle) if modes else []
    instances = [
        instance._replace(compute=tuple(part for _, part in compute_instances(nvml, gi)))
        for gi, instance in (gpu_instances(nvml, handle, profiles) if mig and minor not in dynamic else [])
    ]
    return {
        "position": position,
        "minor": minor,
        "is_dynamic": minor in dynamic,
        "uuid": nvml.nvmlDeviceGetUUID(handle),
        "bus_id": f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0",
        "model": nvml.nvmlDeviceGetName(handle),
        "mig": mig,
        "pending": pending,
        "profiles": as_data(tuple(profiles)),
        "instances": as_data(tuple(instances)),
    }
