"""Nodes and Slurm files as sites write them, and the damage that people do to them.

    healthy_sites("24.11")   a hypothesis strategy: on this Slurm, every device boots and binds
    damaged_sites("24.11")   the same after one or two mistakes, which may be harmless

`boot(slurm, site.confinement, **site.options)` starts a site. node01 is the node under test.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, replace

from hypothesis import HealthCheck, Phase, assume, given, seed, settings
from hypothesis import strategies as st
from testnode import A30, A100_40, H100_80, H100_NVL, H200, Ci, Gpu, Hardware, Slice
from testnode.cards import CARDS, Card
from testnode.config import RESOURCES, Config

DISPLAY = CARDS.setdefault("NVIDIA T400 4GB", Card("T400", "NVIDIA T400 4GB", 4096))
# Which of (parent, GI cap, CI cap) a slice's line lists.
FILE_STYLES = {
    "all": (0, 1, 2),
    "both caps": (1, 2),
    "GI cap": (1,),
    "CI cap": (2,),
    "parent and CI cap": (0, 2),
}
TYPE_STYLES = ("model and profile", "profile", "no dots", "usable memory", "only in gres.conf", "none")
SHARING = ("alone", "alone, by name", "own lines", "host range", "unnamed lines")


@dataclass(frozen=True)
class Site:
    hardware: tuple[Hardware, ...]  # of node01, and perhaps of node02
    lines: tuple[str, ...]  # gres.conf
    gres: tuple[str, ...]  # for each node
    one_node_line: bool = False  # NodeName=node[01-02] in slurm.conf, while their Gres= is equal
    gres_types: str = "gpu"
    autodetect: bool = False
    confinement: str = "v2"
    more_cgroup_conf: str = ""
    line_end: str = "\n"
    damage: tuple[str, ...] = ()

    @property
    def gres_conf(self):
        return "".join(line + self.line_end for line in self.lines)

    @property
    def options(self):
        if self.one_node_line and len(set(self.gres)) == 1 and len(self.gres) == 2:
            node_lines = f"NodeName=node[01-02] Port=[6821-6822] {RESOURCES} Gres={self.gres[0]}"
        else:
            node_lines = None
        cgroup_conf = Config(confinement=self.confinement).files()["/etc/slurm/cgroup.conf"]
        return {
            "hardware": list(self.hardware),
            "gres_conf": self.gres_conf,
            "gres": {f"node{number:02}": gres for number, gres in enumerate(self.gres, 1)},
            "node_lines": node_lines,
            "slurm_conf": f"GresTypes={self.gres_types}",
            "cgroup_conf": cgroup_conf + self.more_cgroup_conf,
            "nvml_plugin": self.autodetect,
        }


def for_jobs(hardware):
    return [device for device in hardware.devices if hardware.gpu(device.minor).card is not DISPLAY]


def examples(strategy, count):
    """The same values on every run."""
    return [example(strategy, number) for number in range(count)]


def example(strategy, number):
    """Each has its own seed, because hypothesis follows a value with a few that are much like it."""
    found = []

    @seed(number)
    @settings(max_examples=2, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(strategy)
    def collect(value):
        found.append(value)

    collect()
    return found[-1]  # The first is always the plainest.


# Healthy sites


@st.composite
def _gpus(draw, can_split_instances):
    card = draw(st.sampled_from([H100_80, A100_40, A30, H100_NVL, H200]))
    names = [profile.name for profile in card.profiles]
    small, medium, large = (names[0], names[2], names[-1]) if card is A30 else (names[0], names[3], names[4])
    layouts = [
        [small] * 2,
        [medium, small],
        [large],
        [medium, medium],
        [medium, small, small],
        [names[1]],
        [],
    ]
    layouts = [[Slice(name) for name in layout] for layout in layouts]
    if can_split_instances:
        layouts.append([Slice(medium, cis=[Ci(1), Ci(1)])])
    chosen = draw(st.lists(st.sampled_from(layouts), min_size=1, max_size=2))
    sockets = [range(56), range(56, 112)]
    gpus = [Gpu(card=card, slices=slices, cpus=sockets[place]) for place, slices in enumerate(chosen)]
    gpus += [Gpu(card=DISPLAY)] * draw(_one_in(5))
    return [replace(gpu, minor=minor) for gpu, minor in zip(gpus, draw(st.permutations(range(len(gpus)))))]


@st.composite
def healthy_sites(draw, slurm):
    autodetect, shards = draw(_one_in(6)), draw(_one_in(5))
    styles = ["GI cap", "CI cap"] if shards and slurm == "22.05" else list(FILE_STYLES)
    files = FILE_STYLES[draw(st.sampled_from(styles))]
    types, sharing = draw(st.sampled_from(TYPE_STYLES)), draw(st.sampled_from(SHARING))
    gpus = draw(_gpus(can_split_instances=2 in files and not autodetect))
    if autodetect and not all(gpu.slices for gpu in gpus if gpu.card is not DISPLAY):
        gpus = [gpu for gpu in gpus if gpu.card is not DISPLAY]  # Slurm may refuse the whole GPUs' Links.
    nodes = 1 if sharing.startswith("alone") else 2
    hardware = tuple(Hardware(gpus, seed=f"node{number}") for number in range(nodes))
    devices = for_jobs(hardware[0])
    if autodetect:
        shards = shards and slurm != "22.05"
        lines = ["AutoDetect=nvml"]
        is_untyped = types == "none" and gpus[-1].card is not DISPLAY  # Slurm could take the display card.
        kinds = ["" if is_untyped else _detected_name(hardware[0], device, slurm) for device in devices]
    else:
        kinds = [_type(device, types) for device in devices]
        extras = draw(st.sampled_from(["", "", "Cores", "Flags=nvidia_gpu_env"]))
        lines = _gpu_lines(hardware[0], kinds, files, extras, lists=draw(st.booleans()))
        lines += [f"Name=shard Count={2 * len(devices)}"] * (shards and draw(st.booleans()))
        prefixes = {
            "alone, by name": ["NodeName=node01 "],
            "own lines": ["NodeName=node01 ", "NodeName=node02 "],
            "host range": ["NodeName=node[01-02] "],
        }
        lines = [prefix + line for prefix in prefixes.get(sharing, [""]) for line in lines]
    counts = Counter("" if types == "only in gres.conf" and not autodetect else kind for kind in kinds)
    gres = [f"gpu:{kind}:{count}" if kind else f"gpu:{count}" for kind, count in counts.items()]
    gres = draw(st.permutations(gres)) + [f"shard:{2 * len(devices)}"] * shards
    return Site(
        hardware,
        ("# The GPUs", *lines),
        (",".join(gres),) * nodes,
        one_node_line=draw(st.booleans()),
        gres_types="gpu,shard" if shards else "gpu",
        autodetect=autodetect,
        confinement=draw(st.sampled_from(["v2", "v2", "none"])),
        line_end="\r\n" if draw(_one_in(8)) else "\n",
    )


def _one_in(count):
    return st.sampled_from([False] * (count - 1) + [True])


def _type(device, style):
    if style == "none":
        return ""
    if style == "profile":
        return device.profile or device.type.lower()
    if style == "usable memory":
        return re.sub(r"\d+gb", f"{device.memory_mb // 1024}gb", device.type)
    return re.sub(r"[.+]", "_", device.type.lower()) if style == "no dots" else device.type


def _detected_name(hardware, device, slurm):
    """As "slurmd -G" prints it."""
    name = hardware.gpu(device.minor).card.model.lower().replace(" ", "_")
    name = name.partition("-")[0] if device.profile else name
    if device.profile and slurm == "22.05":
        return f"{name}_{device.profile[0]}g.{(device.memory_mb + 512) // 1024}gb"
    return f"{name}_{device.profile}" if device.profile else name


def _gpu_lines(hardware, kinds, style, extras, lists):
    """With `lists`, equal devices of one GPU that have one file each share a line."""
    groups = {}
    for place, (device, kind) in enumerate(zip(for_jobs(hardware), kinds)):
        files = [device.files[part] for part in style] if device.profile else list(device.files)
        key = (device.minor, kind, len(files) > 1, None if lists and len(files) == 1 else place)
        groups.setdefault(key, []).extend(files)
    lines = []
    for (minor, kind, is_multiple, _), files in groups.items():
        cpus = hardware.gpu(minor).cpus
        if is_multiple or len(files) == 1:
            listed = f"{'MultipleFiles' if is_multiple else 'File'}={','.join(files)}"
        else:
            listed = (
                f"File=/dev/nvidia-caps/nvidia-cap[{','.join(path.rpartition('cap')[2] for path in files)}]"
            )
        extra = f"Cores={cpus[0]}-{cpus[-1]}" if extras == "Cores" else extras
        lines.append(" ".join(filter(None, ["Name=gpu", kind and f"Type={kind}", listed, extra])))
    return lines


# Damage. Each function gives the damaged site, or an equal one if the damage cannot happen to it.


def _in_a_line(pattern, replacement):
    def damage(draw, site):
        places = [at for at, line in enumerate(site.lines) if "Name=gpu" in line and "=node02" not in line]
        places = [at for at in places if re.search(pattern, site.lines[at])]
        if not places:
            return site
        at = draw(st.sampled_from(places))
        new = re.sub(pattern, replacement, site.lines[at], count=1)
        return replace(site, lines=(*site.lines[:at], *filter(None, new.split("\n")), *site.lines[at + 1 :]))

    return damage


def _added_line(line):
    return lambda draw, site: replace(site, lines=(*site.lines, line))


def _in_gres(pattern, replacement):
    def damage(draw, site):
        gres = re.sub(pattern, replacement, site.gres[0], count=1)
        return replace(site, gres=(gres,) * len(site.gres) if site.one_node_line else (gres, *site.gres[1:]))

    return damage


def _on_a_sliced_gpu(change):
    def damage(draw, site):
        gpus = list(site.hardware[0].gpus)
        places = [at for at, gpu in enumerate(gpus) if gpu.slices]
        if not places:
            return site
        at = draw(st.sampled_from(places))
        gpus[at] = change(gpus[at])
        return replace(site, hardware=(Hardware(gpus), *site.hardware[1:]))

    return damage


def _with_another_id(gpu):
    *others, last = gpu.slices
    free = set(gpu.card.profile(last.profile).gi_ids) - {piece.gi for piece in gpu.slices}
    return replace(gpu, slices=[*others, replace(last, gi=min(free, default=last.gi))])


def _swapped_minors(draw, site):
    gpus = site.hardware[0].gpus
    swapped = [replace(gpu, minor=other.minor) for gpu, other in zip(gpus, reversed(gpus))]
    return replace(site, hardware=(replace(site.hardware[0], gpus=swapped), *site.hardware[1:]))


def _with_a_display_card(draw, site):
    gpus = site.hardware[0].gpus
    display = Gpu(card=DISPLAY, minor=max(gpu.minor for gpu in gpus) + 1)
    return replace(site, hardware=(Hardware([*gpus, display]), *site.hardware[1:]))


DAMAGE = {
    "a slice has another id": _on_a_sliced_gpu(_with_another_id),
    "a line is lost": _in_a_line(r".+", ""),
    "minors are swapped": _swapped_minors,
    "a slice is gone": _on_a_sliced_gpu(lambda gpu: replace(gpu, slices=gpu.slices[:-1])),
    "MIG is off": _on_a_sliced_gpu(lambda gpu: replace(gpu, slices=[], mig=False)),
    "a display card is added": _with_a_display_card,
    "a line is there twice": _in_a_line(r".+", r"\g<0>\n\g<0>"),
    "a line is wrapped": _in_a_line(r" (?=(Multiple)?Files?=)", "\n"),
    "a key is misspelt": _in_a_line("Type=", "Typ="),
    "a key of slurmd -G": _in_a_line("$", " UniqueId=MIG-1"),
    "a Type is missing": _in_a_line(r" Type=\S+", ""),
    "a Type is misspelt": _in_a_line(r"Type=\S+", r"\g<0>x"),
    "a Type in another case": _in_a_line(r"(?<=Type=)\S+", lambda found: found[0].swapcase()),
    "single quotes": _in_a_line(r"(?<=Type=)\S+", r"'\g<0>'"),
    "a no-break space": _in_a_line(r" (?=(Multiple)?Files?=)", "\xa0"),
    "Name=GPU": _in_a_line("Name=gpu", "Name=GPU"),
    "File for MultipleFiles": _in_a_line("MultipleFiles", "File"),
    "a parent is missing": _in_a_line(r"/dev/nvidia\d,", ""),
    "one line has a parent": _in_a_line(
        r" File=(\S+cap(\d+))", lambda m: f" MultipleFiles=/dev/nvidia{(int(m[2]) - 3) // 135},{m[1]}"
    ),
    "another parent": _in_a_line(r"(?<=nvidia)\d(?=,)", lambda found: str(int(found[0]) ^ 1)),
    "a digit is lost": _in_a_line(r"(?<=cap\d\d)\d(?!\S)", ""),
    "a wrong Count": _in_a_line("$", " Count=7"),
    "Cores of half a socket": _in_a_line(r"( Cores=\S+)?$", " Cores=0-27"),
    "Cores counts threads": _in_a_line(r"( Cores=\S+)?$", " Cores=112-167"),
    "Links of a larger node": _in_a_line("$", " Links=-1,0,0,0"),
    "flags on one line": _in_a_line(r"( Flags=\S+)?$", " Flags=no_gpu_env"),
    "a comment without #": _added_line("The second GPU"),
    "a bad node range": _added_line("NodeName=node[9-2] Name=gpu File=/dev/nvidia0"),
    "NUL bytes": _added_line("\0" * 8),
    "AutoDetect is left in": _added_line("AutoDetect=nvml"),
    "AutoDetect=all": _added_line("AutoDetect=all"),
    "a bare Name=gpu": _added_line("Name=gpu"),
    "Gres= counts one more": _in_gres(r"\d+(?=,|$)", lambda found: str(int(found[0]) + 1)),
    "Gres= counts one less": _in_gres(r"\d+(?=,|$)", lambda found: str(int(found[0]) - 1)),
    "Gres= has another size": _in_gres(r"\d+(?=gb[:+])", lambda found: str(int(found[0]) - 1)),
    "Gres= lacks a Type": _in_gres(r"(?<=gpu:)[^:,]+:", ""),
    "GresTypes lacks gpu": lambda draw, site: replace(site, gres_types=site.gres_types.replace("gpu", "GPU")),
    "a key of cgroup.conf": lambda draw, site: replace(site, more_cgroup_conf="TaskAffinity=no\n"),
    "carriage returns": lambda draw, site: replace(site, line_end="\r"),
}


@st.composite
def damaged_sites(draw, slurm, kinds=tuple(DAMAGE), second_kinds=None):
    """With one of these kinds of damage, and now and then a second."""
    site = draw(healthy_sites(slurm))
    for choices in [list(kinds), list(second_kinds or kinds)][: 1 + draw(_one_in(4))]:
        name = draw(st.sampled_from(choices))
        if (damaged := DAMAGE[name](draw, site)) != site:
            site = replace(damaged, damage=(*site.damage, name))
        assume(site.damage)
    return site


def numbered_site(slurm, number):
    """The kinds of damage take turns, with more turns for what check can correct, and for none at all."""
    turns = [*DAMAGE, *[*list(DAMAGE)[:2], None] * 4]
    name = turns[number % len(turns)]
    return example(damaged_sites(slurm, [name], DAMAGE) if name else healthy_sites(slurm), number)
