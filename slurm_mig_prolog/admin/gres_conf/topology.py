"""Which cores are near each GPU, in Slurm's numbering.

The driver gives the kernel's CPU numbers, which count threads and may alternate between sockets.
Slurm counts cores, socket by socket, in the geometry of the node's line in slurm.conf.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

from ...errors import Problem, trying_to
from ...nodemap.survey import Survey
from ...nvidia.nvml import with_driver
from ...slurm import versions
from ...slurm.installation import Installation
from ...slurm.slurm_conf import ConfValue, SlurmConf
from ...slurm.syntax import number_range, whole_number
from ...system.machine import Machine, read_text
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


def slurm_takes_cores(text: str, geometry: CpuGeometry | None, version: tuple[int, ...]) -> bool:
    """Whether the node's Slurm accepts this Cores=, as far as we can tell."""
    cores = parse_cores(text)
    if not cores or not geometry:
        return bool(cores)
    since = geometry.refused_since(cores)
    return max(cores) < geometry.cores and (not since or version < since)


def geometry_in_force(slurm: Installation, conf: SlurmConf, node: str) -> CpuGeometry | None:
    """An older slurmd keeps the machine's sockets where slurm.conf only divides its cores differently."""
    configured = configured_geometry(conf.node(node))
    is_older = () < slurm.version_if_known() < versions.SLURMD_TAKES_THE_CONFIGURED_SOCKETS
    if not (configured and is_older) or configured.cores_per_socket == 1:
        return configured
    if re.search("config_overrides|_as_socket", conf.value("slurmdparameters").lower()):
        return configured
    with contextlib.suppress(Problem):
        if (actual := _geometry_of(_read_cores(slurm.machine))).cores == configured.cores:
            return actual
    return configured


def detected_cores(machine: Machine, timeout: float) -> dict[int, set[int]]:
    """GPU minor -> the cores that AutoDetect finds near it."""
    affinity = machine.ask("affinity", "", lambda: with_driver(_affinity, timeout), list[_Affinity])
    cores = _read_cores(machine)
    places = {cpu: place for place, core in enumerate(cores) for cpu in core["cpus"]}
    if any(cpu not in places for gpu in affinity for cpu in gpu["cpus"]):
        raise Problem("the driver names CPUs that the kernel does not show", "bring all CPUs online")
    return {gpu["minor"]: {places[cpu] for cpu in gpu["cpus"]} for gpu in affinity}


def cores_near_gpus(survey: Survey) -> dict[int, str]:
    """GPU minor -> Cores=, one whole socket. Slurm 25.11 refuses several, unless they are all of them."""
    detected, cores = detected_cores(survey.machine, survey.settings.timeout), _read_cores(survey.machine)
    packages = list(dict.fromkeys(core["package"] for core in cores))
    conf = survey.slurm_conf_if_any
    geometry = geometry_in_force(survey.slurm, conf, survey.node) or _geometry_of(cores)
    if configured_geometry(conf.node(survey.node)) not in (None, geometry):
        return {}  # A newer Slurm would refuse the cores that fit now.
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
    for minor, own in detected.items():
        found = geometry.whole_sockets({places[core] for core in own})
        if len(found) == geometry.cores_per_socket < geometry.cores:
            near[minor] = as_ranges(sorted(found))
    return near


def _geometry_of(cores: list[_Core]) -> CpuGeometry:
    sockets = len({core["package"] for core in cores})
    return CpuGeometry(sockets, len(cores) // sockets)


def _read_cores(machine: Machine) -> list[_Core]:
    with trying_to(f"read {CPUS}", "mount /sys"):
        cores = machine.ask("cores", "", _cores_in_order, list[_Core])
    if not cores:
        raise Problem(f"{CPUS} shows no core", "mount /sys")
    return cores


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
