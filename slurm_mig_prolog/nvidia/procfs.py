"""The instances that exist, from the driver's directories in procfs. No cgroup hides them."""

from __future__ import annotations

import re

from ..system.machine import Machine

CAPABILITIES = "/proc/driver/nvidia/capabilities"
GPUS = "/proc/driver/nvidia/gpus"


def instances(machine: Machine) -> dict[tuple[int, int], list[int]]:
    """(GPU minor, GI) -> its CIs, which may be none."""
    return {
        (minor, gi): _numbered(machine, f"{CAPABILITIES}/gpu{minor}/mig/gi{gi}", "ci")
        for minor in _numbered(machine, CAPABILITIES, "gpu")
        for gi in _numbered(machine, f"{CAPABILITIES}/gpu{minor}/mig", "gi")
    }


def access_file(minor: int, gi: int, ci: int | None = None) -> str:
    """The file that is made with an instance and goes with it."""
    return f"{CAPABILITIES}/gpu{minor}/mig/gi{gi}" + ("" if ci is None else f"/ci{ci}") + "/access"


def minors_in_pci_order(machine: Machine) -> tuple[int, ...]:
    """The order of NVML's indices for a process that no cgroup confines."""
    return tuple(bus_ids(machine))


def bus_ids(machine: Machine) -> dict[int, str]:
    """By minor, in PCI order. Without the GPUs that the driver excludes."""
    found = {}
    for bus in machine.listdir(GPUS):
        text = machine.read(f"{GPUS}/{bus}/information")
        minor = re.search(r"^Device Minor:\s*([0-9]+)", text, re.MULTILINE)
        if minor and not re.search(r"^GPU Excluded:\s*Yes", text, re.MULTILINE):
            found[int(minor[1])] = bus
    return found


def _numbered(machine: Machine, directory: str, prefix: str) -> list[int]:
    matches = (re.fullmatch(prefix + "([0-9]{1,3})", name) for name in machine.listdir(directory))
    return sorted(int(match[1]) for match in matches if match)
