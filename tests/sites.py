"""Nodes and Slurm files as sites write them. Not all of them work: real Slurm decides that.

`generated_site(random, slurm)` makes one, and damage.py spoils it. node01 is the node under test.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, replace

from testnode import A30, A100_40, H100_80, H100_NVL, H200, Ci, Gpu, Hardware, Slice
from testnode.cards import CARDS, Card

DISPLAY = CARDS.setdefault("NVIDIA T400 4GB", Card("T400", "NVIDIA T400 4GB", 4096))
# Slurm takes its 2g.48gb for an H100 NVL's 3g.47gb. It has the places of an A30, with four times the memory.
_RTX_PROFILES = tuple(
    replace(profile, name=name, memory_mb=4 * profile.memory_mb)
    for profile, name in zip(A30.profiles, ("1g.24gb", "1g.24gb+me", "2g.48gb", "2g.48gb+me", "4g.96gb"))
)
_RTX_MODEL = "NVIDIA RTX PRO 6000 Blackwell Server Edition"
RTX_6000 = CARDS.setdefault(_RTX_MODEL, Card("RTX6000", _RTX_MODEL, 97887, _RTX_PROFILES))

# The machine has two sockets of 56 cores. These are ways to say so, or to divide it otherwise.
TWO_SOCKETS = "Sockets=2 CoresPerSocket=56"
SHAPES = (
    *[TWO_SOCKETS] * 4,
    "CPUs=112 Boards=1 SocketsPerBoard=2 CoresPerSocket=56 ThreadsPerCore=1",
    "CPUs=112 CoresPerSocket=56",
    "CPUs=112",
    "Sockets=4 CoresPerSocket=28",
    "Sockets=1 CoresPerSocket=112",
)
# The CPUs near the first and the second GPU: a socket, a NUMA node within it, or all.
AFFINITIES = (*[(range(56), range(56, 112))] * 4, (range(28), range(84, 112)), (range(112), range(112)))
# Which of (parent, GI cap, CI cap) a slice's line lists.
FILE_STYLES = (*[(0, 1, 2)] * 3, (1, 2), (1,), (2,), (0, 2))
TYPE_STYLES = ("model and profile", "profile", "no dots", "usable memory", "only in gres.conf", "none")
FLAGS = (
    "nvidia_gpu_env",
    "no_gpu_env",
    "amd_gpu_env",
    "intel_gpu_env",
    "opencl_env",
    "nvidia_gpu_env,opencl_env",
    "explicit",
    "explicit,nvidia_gpu_env",
    "env_uuid",
    "CountOnly",
    "one_sharing",
    "all_sharing",
)
SHARES_PER_GPU = 100
DETECTIONS = ("nvml", "nvml", "nvml", "NVML", "nvidia", "full", "rsmi", "off")
# How each node's lines begin.
PREFIXES = {
    "alone": [""],
    "alone, by name": ["NodeName=node01 "],
    "unnamed lines": [""],
    "host range": ["NodeName=node[01-02] "],
    "host list": ["NodeName=node02,node01,spare[1-3] "],
    "own lines": ["NodeName=node01 ", "NodeName=node02 "],
    "other cards": ["NodeName=node01 ", "NodeName=node02 "],
}


@dataclass(frozen=True)
class Site:
    hardware: tuple[Hardware, ...]  # of node01, and perhaps of node02
    lines: tuple[str, ...]  # gres.conf
    gres: tuple[str, ...]  # for each node
    shape: str = TWO_SOCKETS
    gres_place: str = "own line"  # or, while the nodes' Gres= are equal, "host range" or "DEFAULT"
    gres_types: str = "gpu"
    has_nvml_plugin: bool = False
    is_confined: bool = True
    overrides_hardware: bool = False  # SlurmdParameters=config_overrides
    withholds: bool = False  # node01 keeps a device from Slurm, and its settings say so
    more_slurm_conf: str = ""
    more_cgroup_conf: str = ""
    line_end: str = "\n"
    damage: str = ""
    undamaged: Site | None = None

    @property
    def gres_conf(self):
        return "".join(line + self.line_end for line in self.lines)

    @property
    def node_lines(self):
        gres = [f" Gres={value}" if value else "" for value in self.gres]
        is_shared = len(set(gres)) == 1
        if self.gres_place == "host range" and is_shared and len(gres) == 2:
            return f"NodeName=node[01-02] Port=[6821-6822] {self.shape}{gres[0]}"
        lines = [f"NodeName=node0{number} Port=682{number}" for number in range(1, len(gres) + 1)]
        if self.gres_place == "DEFAULT" and is_shared:
            return "\n".join([f"NodeName=DEFAULT {self.shape}{gres[0]}", *lines])
        return "\n".join(f"{line} {self.shape}{own}" for line, own in zip(lines, gres))

    def __str__(self):
        gpus = [
            f"  node0{number} GPU {gpu.minor}: {gpu.card.model}, CPUs {gpu.cpus[0]}-{gpu.cpus[-1]}, "
            f"MIG {gpu.mig}, {[(piece.profile, piece.gi, len(piece.cis)) for piece in gpu.slices]}"
            for number, hardware in enumerate(self.hardware, 1)
            for gpu in hardware.gpus
        ]
        facts = ("damage", "gres_types", "has_nvml_plugin", "is_confined", "overrides_hardware", "withholds")
        summary = ", ".join(f"{name}={getattr(self, name)!r}" for name in facts)
        return "\n".join([summary, *gpus, self.node_lines, self.more_slurm_conf, *self.lines])


def for_jobs(hardware):
    return [device for device in hardware.devices if hardware.gpu(device.minor).card is not DISPLAY]


def one_in(random, count):
    return random.randrange(count) == 0


@dataclass(frozen=True)
class _Style:
    """How one admin writes the lines of all nodes."""

    files: tuple[int, ...]
    types: str
    detection: str  # the value of AutoDetect=, or "" for none
    listing: str  # which devices have lines: "all", "none", "whole GPUs", or "counts" for no files
    has_lists: bool  # equal devices of one GPU that have one file each share a line
    has_cores: bool
    has_links: bool
    has_counts: bool
    flags: str
    flags_once: bool  # only on the first line, from which the others inherit them
    shared: str  # "shard", "mps" or ""
    shared_lines: str  # "none", "one" or "each file"


def generated_site(random, slurm):
    style = _style(random, slurm)
    sharing = random.choice(list(PREFIXES))
    gpus = _gpus(random, style, random.choice([H100_80, A100_40, A30, H100_NVL, H200, RTX_6000]))
    nodes = [gpus] if sharing.startswith("alone") else [gpus, gpus]
    if sharing == "other cards":
        nodes = [_gpus(random, style, card) for card in random.sample([H100_NVL, RTX_6000, A100_40], 2)]
    hardware = tuple(Hardware(own, seed=f"node{number}") for number, own in enumerate(nodes))
    withholds = sharing != "other cards" and len(for_jobs(hardware[0])) > 1 and one_in(random, 8)
    devices = [for_jobs(own)[: -1 if withholds else None] for own in hardware]

    lines = []
    for prefix, own, listed in zip(PREFIXES[sharing], hardware, devices):
        lines += [prefix + line for line in _lines(own, listed, style, slurm)]
    lines = _with_detection(random, lines, style.detection, PREFIXES[sharing])
    gres = [_gres(own, listed, style, slurm) for own, listed in zip(hardware, devices)]
    if one_in(random, 2):
        gres = [entries[::-1] for entries in gres]
    return Site(
        hardware,
        ("# The GPUs", *lines),
        tuple(",".join(entries) for entries in gres),
        shape=random.choice(SHAPES),
        gres_place=random.choice(["own line", "own line", "host range", "DEFAULT"]),
        gres_types=f"gpu,{style.shared}" if style.shared else "gpu",
        has_nvml_plugin=not one_in(random, 6) if style.detection else one_in(random, 4),
        is_confined=not one_in(random, 3),
        withholds=withholds,
        line_end="\r\n" if one_in(random, 10) else "\n",
        overrides_hardware=one_in(random, 4),
    )


def _style(random, slurm):
    detection = random.choice(DETECTIONS) if one_in(random, 3) else ""
    shared = random.choice(["shard", "shard", "mps"]) if one_in(random, 5) else ""
    if detection.lower() in ("nvml", "full", "nvidia"):
        listing = random.choice(["none", "none", "none", "all", "whole GPUs", "counts"])
    else:
        listing = random.choice(["none", "counts"]) if one_in(random, 15) else "all"
    return _Style(
        files=random.choice([(1,), (2,)] if shared and slurm == "22.05" else FILE_STYLES),
        types=random.choice(TYPE_STYLES),
        detection=detection,
        listing=listing,
        has_lists=one_in(random, 2),
        has_cores=one_in(random, 4),
        has_links=one_in(random, 10),
        has_counts=one_in(random, 8),
        flags=random.choice(FLAGS) if one_in(random, 4) else "",
        flags_once=one_in(random, 3),
        shared=shared,
        shared_lines=random.choice(["none", "one", "each file"]),
    )


def _gpus(random, style, card):
    names = [profile.name for profile in card.profiles]
    small, medium, large = (names[0], names[2], names[4]) if len(names) == 5 else (names[0], *names[3:5])
    layouts = [[small] * 2, [medium, small], [large], [medium] * 2, [medium], [names[1]], [], []]
    layouts = [[Slice(name) for name in layout] for layout in layouts]
    if 2 in style.files and not style.detection:
        layouts.append([Slice(medium, cis=[Ci(1), Ci(1)])])
    near = random.choice(AFFINITIES)[: random.choice([1, 2, 2])]
    gpus = [Gpu(card=card, slices=random.choice(layouts), cpus=cpus) for cpus in near]
    if one_in(random, 20):
        gpus = [
            Gpu(card=RTX_6000, slices=[Slice("2g.48gb")]),
            Gpu(card=H100_NVL, slices=[Slice("3g.47gb")]),
        ]
    gpus += [Gpu(card=DISPLAY)] * one_in(random, 6)
    return [replace(gpu, minor=minor) for gpu, minor in zip(gpus, random.sample(range(len(gpus)), len(gpus)))]


def _type(hardware, device, style, slurm):
    if style.types == "none":
        return ""
    if style.detection.lower() in ("nvml", "full", "nvidia") and style.listing != "all":
        name = _detected_name(hardware, device, slurm)
        return name.rpartition("_")[2] if style.types == "profile" and device.profile else name
    if style.types == "profile":
        return device.profile or device.type.lower()
    if style.types == "usable memory":
        return re.sub(r"\d+gb", f"{device.memory_mb // 1024}gb", device.type)
    return re.sub(r"[.+]", "_", device.type.lower()) if style.types == "no dots" else device.type


def _detected_name(hardware, device, slurm):
    """As "slurmd -G" prints it."""
    name = hardware.gpu(device.minor).card.model.lower().replace(" ", "_")
    name = name.partition("-")[0] if device.profile else name
    if device.profile and slurm == "22.05":
        return f"{name}_{device.profile[0]}g.{(device.memory_mb + 512) // 1024}gb"
    return f"{name}_{device.profile}" if device.profile else name


def _gres(hardware, devices, style, slurm):
    is_typed = style.types != "only in gres.conf"
    counts = Counter(_type(hardware, device, style, slurm) if is_typed else "" for device in devices)
    entries = [f"gpu:{kind}:{count}" if kind else f"gpu:{count}" for kind, count in counts.items()]
    return entries + [f"{style.shared}:{SHARES_PER_GPU * len(devices)}"] * bool(style.shared)


def _lines(hardware, devices, style, slurm):
    listed = {"none": [], "whole GPUs": [device for device in devices if not device.profile]}
    groups = {}  # the files of each device, by the line that has it
    for place, device in enumerate(listed.get(style.listing, devices)):
        files = [device.files[part] for part in style.files] if device.profile else list(device.files)
        shares_a_line = style.listing == "counts" or (style.has_lists and len(files) == 1)
        key = (_type(hardware, device, style, slurm), hardware.gpu(device.minor).cpus)
        groups.setdefault((*key, bool(device.profile), None if shares_a_line else place), []).append(files)
    lines = []
    for number, ((kind, cpus, *_), units) in enumerate(groups.items()):
        links = ["-1" if place == number else "0" for place in range(len(devices))]
        words = [
            "Name=gpu",
            kind and f"Type={kind}",
            style.listing != "counts" and _files(units),
            (style.has_counts or style.listing == "counts") and f"Count={len(units)}",
            style.has_cores and f"Cores={cpus[0]}-{cpus[-1]}",
            style.has_links and len(units) == 1 and f"Links={','.join(links)}",
            style.flags and not (style.flags_once and number) and f"Flags={style.flags}",
        ]
        lines.append(" ".join(filter(None, words)))
    if style.shared and style.shared_lines == "one":
        lines.append(f"Name={style.shared} Count={SHARES_PER_GPU * len(devices)}")
    elif style.shared and style.shared_lines == "each file" and style.listing == "all":
        units = [unit for units in groups.values() for unit in units]
        lines += [f"Name={style.shared} Count={SHARES_PER_GPU} File={unit[-1]}" for unit in units]
    return lines


def _files(units):
    if len(units) == 1:
        return f"{'MultipleFiles' if len(units[0]) > 1 else 'File'}={','.join(units[0])}"
    stems, numbers = zip(*(re.fullmatch(r"(.*?)(\d+)", unit[0]).groups() for unit in units))
    return f"File={stems[0]}[{','.join(numbers)}]"


def _with_detection(random, lines, value, prefixes):
    if not value:
        return lines
    setting = f"AutoDetect={value}"
    own = [prefix + setting for prefix in prefixes]
    forms = [[setting, *lines], [setting, *lines], [*lines, setting], [*own, *lines], [*lines, *own]]
    if prefixes[0]:
        forms.append([f"AutoDetect={'nvml' if value == 'off' else 'off'}", *own, *lines])
    if lines:
        forms.append([re.sub(r"\bName=gpu", f"{setting} Name=gpu", line) for line in lines])
        forms.append([f"{line} {setting}" for line in lines])
    return random.choice(forms)
