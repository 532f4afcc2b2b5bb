"""The driver's device files, and the GPU or instance that each stands for.

A cap's minor comes from a fixed table in the driver's nv-caps.c: 32 GPUs x 15 GIs x 8 CIs.
Throughout, a GPU is named by its minor, never by its NVML index.
"""

from __future__ import annotations

import os
import re
from typing import Optional

from ..errors import Problem
from ..system.machine import DENIED, Machine

# (minor, None, None) is a GPU; (minor, gi, None) a GPU instance; (minor, gi, ci) a compute instance.
Address = tuple[int, Optional[int], Optional[int]]

DIRECTORY = "/dev/nvidia-caps"
GPU_MAJOR = 195

_FIRST_CAP, _CAPS_PER_GI, _CAPS_PER_GPU, _GPUS = 3, 9, 135, 32
_FIRST_CONTROL_MINOR = 248  # nvidiactl and nvidia-modeset share the GPUs' major
_USUAL_NAME = re.compile(r"nvidia(-cap)?([0-9]{1,5})")


def gpu_path(minor: int) -> str:
    return f"/dev/nvidia{minor}"


def cap_minor(minor: int, gi: int, ci: int | None = None) -> int:
    return _FIRST_CAP + _CAPS_PER_GPU * minor + _CAPS_PER_GI * gi + (0 if ci is None else ci + 1)


def cap_path(minor: int, gi: int, ci: int | None = None) -> str:
    return f"{DIRECTORY}/nvidia-cap{cap_minor(minor, gi, ci)}"


def cap_address(cap: int) -> Address | None:
    """None for the caps that belong to no instance: config, monitor and fabric-imex-mgmt (4323)."""
    minor, rest = divmod(cap - _FIRST_CAP, _CAPS_PER_GPU)
    gi, slot = divmod(rest, _CAPS_PER_GI)
    return (minor, gi, slot - 1 if slot else None) if 0 <= minor < _GPUS else None


def needed_files(minor: int, gi: int | None, ci: int | None) -> tuple[str, ...]:
    """What a process must be able to open to use a device."""
    if gi is None:
        return (gpu_path(minor),)
    return gpu_path(minor), cap_path(minor, gi), cap_path(minor, gi, ci)


def describe(minor: int, gi: int | None = None, ci: int | None = None) -> str:
    """A device in words. Nearly every GI has only CI 0, so that one is not named."""
    return (
        f"GPU {minor}" + ("" if gi is None else f" instance {gi}") + (f" compute instance {ci}" if ci else "")
    )


def caps_major(machine: Machine) -> int | None:
    """The caps' major number, which the kernel picks again at every boot."""
    try:
        found = re.search(r"^ *([0-9]{1,4}) nvidia-caps$", machine.read("/proc/devices"), re.MULTILINE)
    except OSError:
        return None
    return int(found[1]) if found else None


def required_caps_major(machine: Machine) -> int:
    major = caps_major(machine)
    if major is None:
        raise Problem("/proc/devices has no nvidia-caps", "load the NVIDIA driver first")
    return major


def gpu_minors(machine: Machine) -> list[int]:
    """The minors that have a /dev/nvidiaN."""

    def minors() -> list[int]:
        return sorted(int(m[2]) for m in map(_USUAL_NAME.fullmatch, os.listdir("/dev")) if m and not m[1])

    return machine.ask("gpu files", "", minors, list[int])


def some_gpu_is_denied(machine: Machine) -> bool:
    """The driver then hides it from this process, and renumbers the rest."""
    return any(machine.probe(gpu_path(minor)) == DENIED for minor in gpu_minors(machine))


def identify(machine: Machine, path: str, major: int | None) -> Address | None:
    """What a file stands for: by its device number, as the cgroup sees it, or else by its name."""
    try:
        number = machine.device_number(path)
    except OSError:
        number = None
    if number is not None and 0 <= number < 1 << 44:
        if os.major(number) == GPU_MAJOR:
            return (os.minor(number), None, None) if os.minor(number) < _FIRST_CONTROL_MINOR else None
        if os.major(number) == major:
            return cap_address(os.minor(number))
    named = _USUAL_NAME.fullmatch(os.path.basename(path))
    if not named:
        return None
    return cap_address(int(named[2])) if named[1] else (int(named[2]), None, None)
