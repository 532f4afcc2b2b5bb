"""Which cores are near each GPU, in Slurm's numbering.

The driver gives the kernel's CPU numbers, which count threads and may alternate between sockets.
Slurm counts cores, socket by socket, in the geometry of the node's line in slurm.conf.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

from ...errors import Problem
from ...nodemap.survey import Survey
from ...nvidia.nvml import with_driver
from ...slurm import versions
from ...slurm.gres_conf import Record
from ...slurm.slurm_conf import ConfValue
from ...slurm.syntax import number_range, whole_number
from ...system.machine import read_text
from ..words import as_ranges

CPUS = "/sys/devices/system/cpu"
MAX_CORES = 1 << 16

_AFFINITY_WORDS, _WORD_BITS = 64, 64


class _Core(TypedDict):
    package: int
    cpus: list[int]


class _Affinity(TypedDict):
    minor: int
    cpus: list[int]


@dataclass(frozen=True)
class CpuGeometry:
    sockets: int
    cores_per_socket: int

    @property
    def cores(self) -> int:
        return self.sockets * self.cores_per_socket

    def whole_sockets(self, cores: set[int]) -> set[int]:
        size = self.cores_per_socket
        return {socket * size + core for socket in {core // size for core in cores} for core in range(size)}

    def refused_since(self, cores: set[int]) -> tuple[int, int] | None:
        """The first Slurm that refuses a Cores= with these cores of the node. None if all take it."""
        if cores != self.whole_sockets(cores):
            return versions.CORES_MUST_BE_WHOLE_SOCKETS
        is_one_or_all = len(cores) in (self.cores_per_socket, self.cores)
        return None if is_one_or_all else versions.CORES_MUST_BE_ONE_SOCKET_OR_ALL


def configured_geometry(line: Mapping[str, ConfValue] | None) -> CpuGeometry | None:
    """What a node's line in slurm.conf says, with Slurm's defaults; None for a node without a line."""
    if line is None:
        return None
    said = {key: whole_number(setting.value) or 0 for key, setting in line.items()}
    per_socket = said.get("corespersocket") or 1
    cpus = said.get("cpus") or said.get("procs") or 0
    sockets = (
        said.get("socketsperboard", 0) * (said.get("boards") or 1)
        or said.get("sockets")
        or cpus // (per_socket * (said.get("threadspercore") or 1))
        or 1
    )
    return CpuGeometry(sockets, per_socket) if sockets * per_socket <= MAX_CORES else None


def parse_cores(text: str) -> set[int] | None:
    """The cores of a Cores= value; None for anything but ranges."""
    cores: set[int] = set()
    listed = 0
    for part in text.strip("[]").split(","):
        span = number_range(part)
        if span is None:
            return None
        first, last = span
        listed += last - first
        if listed > MAX_CORES:
            return None
        cores.update(range(first, last + 1))
    return cores


def listed_cores(record: Record) -> str:
    """A line's Cores=, whose old name is CPUs=."""
    values = record.statement.values
    return values.get("cores", values.get("cpus", ""))


def slurm_takes_cores(text: str, geometry: CpuGeometry | None, version: tuple[int, ...]) -> bool:
    """Whether the node's Slurm accepts this Cores=, as far as we can tell."""
    cores = parse_cores(text)
    if not cores or not geometry:
        return bool(cores)
    since = geometry.refused_since(cores)
    return max(cores) < geometry.cores and (not since or version < since)


def cores_near_gpus(survey: Survey) -> dict[int, str]:
    """GPU minor -> Cores=, one whole socket. Slurm 25.11 refuses several, unless they are all of them."""
    timeout = survey.settings.timeout
    affinity = survey.machine.ask("affinity", "", lambda: with_driver(_affinity, timeout), list[_Affinity])
    try:
        cores = survey.machine.ask("cores", "", _cores_in_order, list[_Core])
    except OSError as error:
        raise Problem(f"cannot read {CPUS}: {error.strerror}", "mount /sys") from None
    packages = list(dict.fromkeys(core["package"] for core in cores))
    if not packages or not {cpu for gpu in affinity for cpu in gpu["cpus"]} <= {
        cpu for core in cores for cpu in core["cpus"]
    }:
        raise Problem("the driver names CPUs that the kernel does not show", "bring all CPUs online")
    line = survey.slurm_conf.node(survey.node) if survey.conf_path else None
    geometry = configured_geometry(line) or CpuGeometry(len(packages), len(cores) // len(packages))
    if geometry.cores == len(cores) and geometry.cores_per_socket > 1:
        places = list(range(len(cores)))
    elif geometry.sockets == len(packages):
        places = [packages.index(core["package"]) * geometry.cores_per_socket for core in cores]
    else:
        raise Problem(
            f"slurm.conf gives {survey.node} {geometry.sockets} sockets of {geometry.cores_per_socket} "
            f"cores, but it has {len(packages)} of {len(cores) // len(packages)}",
            'take Sockets= and CoresPerSocket= from "slurmd -C"',
        )
    near = {}
    for gpu in affinity:
        cpus = set(gpu["cpus"])
        found = geometry.whole_sockets(
            {place for place, core in zip(places, cores) if cpus & {*core["cpus"]}}
        )
        if len(found) == geometry.cores_per_socket < geometry.cores:
            near[gpu["minor"]] = as_ranges(sorted(found))
    return near


def _affinity(nvml: Any) -> list[_Affinity]:
    gpus: list[_Affinity] = []
    for handle in map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount())):
        words = list(nvml.nvmlDeviceGetCpuAffinity(handle, _AFFINITY_WORDS))
        cpus = [
            cpu for cpu in range(len(words) * _WORD_BITS) if words[cpu // _WORD_BITS] >> cpu % _WORD_BITS & 1
        ]
        gpus.append({"minor": nvml.nvmlDeviceGetMinorNumber(handle), "cpus": cpus})
    return gpus


def _cores_in_order() -> list[_Core]:
    """As hwloc, and so Slurm, orders them: packages, their NUMA nodes and their cores, each by lowest CPU."""
    cores: dict[tuple[int, str, str], list[int]] = {}
    for cpu in sorted(int(name[3:]) for name in os.listdir(CPUS) if re.fullmatch("cpu[0-9]+", name)):
        entries = os.listdir(f"{CPUS}/cpu{cpu}")
        if "topology" in entries:  # An offline CPU has none.
            package = int(read_text(f"{CPUS}/cpu{cpu}/topology/physical_package_id"))
            numa = next((name for name in entries if re.fullmatch("node[0-9]+", name)), "")
            siblings = read_text(f"{CPUS}/cpu{cpu}/topology/thread_siblings_list")
            cores.setdefault((package, numa, siblings), []).append(cpu)
    lowest: dict[object, int] = {}
    for (package, numa, _), cpus in cores.items():
        lowest.setdefault(package, cpus[0])
        lowest.setdefault((package, numa), cpus[0])
    ordered = sorted(cores, key=lambda key: (lowest[key[0]], lowest[key[:2]], cores[key][0]))
    return [{"package": key[0], "cpus": cores[key]} for key in ordered]
