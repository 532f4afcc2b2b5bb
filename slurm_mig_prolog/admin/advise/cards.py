"""The cluster's GPUs: what each holds today, and each way in which it could be filled."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ...dynamic.geometry import Geometry, Size, derive_geometry
from ...dynamic.survey import dynamic_minors
from ...errors import Problem
from ...nodemap.survey import Survey
from ...nvidia import caps
from ...nvidia.inventory import Gpu
from ...nvidia.partitions import GpuInstance, Profile
from ..gres_conf.edits import present_naming
from ..gres_conf.reading import compare_node
from ..gres_conf.type_names import Naming
from ..layout.live import GpuLayout, live_gpus
from ..layout.placing import place
from .replay import DynamicModel

WHOLE = "whole"  # in place of a profile, for a GPU with MIG off

# From NVIDIA's MIG user guide. By a card's compute units, each profile's compute units, size and starts.
_USUAL_PROFILES = {
    7: [(1, 1, range(7)), (1, 2, (0, 2, 4, 6)), (2, 2, (0, 2, 4)), (3, 4, (0, 4)), (4, 4, [0]), (7, 8, [0])],
    4: [(1, 1, range(4)), (2, 2, (0, 2)), (4, 4, [0])],
}
_USUAL_GIGABYTES = (80, 40, 24, 94, 96, 141, 180, 186)


class Device(NamedTuple):
    profile: str
    type: str  # in lower case


Filling = tuple[Device, ...]  # of one GPU, sorted
Shapes = tuple[tuple[str, tuple[int, int, int], tuple[int, ...]], ...]  # a card's profiles, as a cache's key


class Node(NamedTuple):
    name: str
    gpus: list[GpuLayout]
    today: list[Filling]  # for each GPU, the devices that Slurm hands out
    unusual: set[int]  # the positions of the GPUs that the advice must leave alone
    naming: Naming
    assumes_profiles: bool


class Card(NamedTuple):
    today: Filling
    choices: tuple[Filling, ...]
    dynamic: DynamicModel | None = None  # None if the GPU stays as it is


def read_node(survey: Survey) -> Node:
    if survey.inventory["faults"]:
        raise Problem(survey.inventory["faults"][0], "repair that GPU, or leave this node out")
    if caps.some_gpu_is_denied(survey.machine):
        raise Problem("a device cgroup hides some GPUs", "take the snapshot outside any job")
    try:
        gpus, assumes_profiles = live_gpus(survey.machine, survey.settings.timeout), False
    except Problem:  # The driver shows the profiles to root alone.
        gpus = [_as_users_see_it(gpu, dynamic_minors(survey.machine)) for gpu in survey.inventory["gpus"]]
        assumes_profiles = True
    naming, rows = present_naming(compare_node(survey)), survey.hardware.device_rows()
    today, unusual = [], set()
    for gpu in gpus:
        own = [row for row in rows if row.minor == gpu.minor]
        listed = [row for row in own if (row.uuid, row.profile) in naming.in_use]
        devices = [
            Device(row.profile or WHOLE, naming.in_use[row.uuid, row.profile].lower()) for row in listed
        ]
        today.append(tuple(sorted(devices)))
        # A site does these on purpose: dynamic slices, compute instances, a device that Slurm does not get.
        has_plain_slices = Counter(row.profile for row in own if row.is_slice) == Counter(
            instance.profile for instance in gpu.instances
        )
        if gpu.is_dynamic or listed != own or not has_plain_slices:
            unusual.add(gpu.position)
    return Node(survey.node, gpus, today, unusual, naming, assumes_profiles)


def _as_users_see_it(gpu: Gpu, dynamic_minors: Collection[int]) -> GpuLayout:
    """With the usual profiles that its slices fit. With MIG on, a user cannot even read the card's memory."""
    profiles: dict[str, Profile] = {}
    instances: tuple[GpuInstance, ...] = ()
    by_likelihood = sorted(_USUAL_GIGABYTES, key=lambda gigabytes: f"{gigabytes}GB" not in gpu["name"])
    for gigabytes in by_likelihood if gpu["slices"] else ():
        usual = _usual_profiles(gpu["max_slices"], gigabytes)
        with contextlib.suppress(Problem):
            instances, profiles = place([GpuInstance(one["profile"]) for one in gpu["slices"]], usual), usual
            break
    where = gpu["index"], gpu["minor"], gpu["uuid"], "", gpu["name"]
    return GpuLayout(*where, gpu["mig"], gpu["mig"], profiles, instances, gpu["minor"] in dynamic_minors)


def _usual_profiles(compute_units: int, gigabytes: int) -> dict[str, Profile]:
    """NVIDIA names each by its share of the memory, and rounds a half up."""
    profiles, usual = {}, _USUAL_PROFILES.get(compute_units, [])
    for compute, size, starts in usual:
        name = f"{compute}g.{int(gigabytes * size / usual[-1][1] + 0.5)}gb"
        profiles[name] = Profile(name, -1, compute, len(starts), size, list(starts))
    return profiles


def with_all_profiles(nodes: Sequence[Node]) -> list[Node]:
    """Many drivers list no profiles while MIG is off. A GPU of the same model on any node may then tell."""
    known = {gpu.model: gpu.profiles for node in nodes for gpu in node.gpus if gpu.profiles}

    def completed(gpu: GpuLayout) -> GpuLayout:
        return gpu if gpu.profiles or gpu.mig is None else gpu._replace(profiles=known.get(gpu.model, {}))

    return [node._replace(gpus=list(map(completed, node.gpus))) for node in nodes]


def cards_of(nodes: Sequence[Node], asked: Collection[str], keep: Collection[str]) -> list[list[Card]]:
    """By node, the GPUs and their choices among the Types `asked` for. A GPU with a Type to `keep` stays."""
    elsewhere = {
        (gpu.model, device.profile): device.type
        for node in nodes
        for gpu, filling in zip(node.gpus, node.today)
        for device in filling
    }

    def card(node: Node, gpu: GpuLayout, today: Filling) -> Card:
        types = {}
        for profile in (*gpu.profiles, WHOLE):
            own = own_type(node, gpu, profile)
            is_in_use = own in asked or Device(profile, own) in today
            types[profile] = own if is_in_use else elsewhere.get((gpu.model, profile), own)
        wanted = tuple(sorted(Device(*pair) for pair in types.items() if pair[1] in asked))
        is_special = any(kind in keep or types.get(profile) != kind for profile, kind in today)
        if gpu.position in node.unusual or is_special or not (gpu.profiles and wanted):
            return Card(today, (today,))
        shapes = tuple((p.name, (p.compute, p.most, p.size), tuple(p.starts)) for p in gpu.profiles.values())
        geometry = _geometry(shapes)
        return Card(today, _fillings(wanted, shapes), _dynamic_model(wanted, geometry) if geometry else None)

    return [[card(node, gpu, today) for gpu, today in zip(node.gpus, node.today)] for node in nodes]


def own_type(node: Node, gpu: GpuLayout, profile: str) -> str:
    """The Type that reslice would give a new device."""
    return node.naming.type_of(gpu.model, "" if profile == WHOLE else profile).lower()


def count_types(fillings: Iterable[Filling]) -> Counter[str]:
    return Counter(device.type for filling in fillings for device in filling)


def dynamic_models(cards: Iterable[Card]) -> list[DynamicModel]:
    """A device that stays as it is counts as a GPU with one size."""
    models = []
    for card in cards:
        if card.dynamic:
            models.append(card.dynamic)
        else:
            sizes = [(device.type, Size(device.profile, 1, 1, (0,))) for device in card.today]
            models += [DynamicModel(Geometry((size,)), ((kind, size),)) for kind, size in sizes]
    return models


def _profiles(shapes: Shapes) -> dict[str, Profile]:
    return {name: Profile(name, -1, *numbers, list(starts)) for name, numbers, starts in shapes}


@functools.cache
def _fillings(devices: Filling, shapes: Shapes) -> tuple[Filling, ...]:
    """Each set of these devices that fits on the card, and leaves no room for another."""
    profiles = _profiles(shapes)
    slices = [device for device in devices if device.profile != WHOLE]

    @functools.cache
    def fits(filling: Filling) -> bool:
        with contextlib.suppress(Problem):
            return bool(place([GpuInstance(device.profile) for device in filling], profiles))
        return False

    full: list[Filling] = [(device,) for device in devices if device.profile == WHOLE]
    growing: set[Filling] = {(device,) for device in slices}
    while growing:
        larger = {old: set(filter(fits, (tuple(sorted((*old, new))) for new in slices))) for old in growing}
        full += [filling for filling in growing if not larger[filling]]
        growing = set().union(*larger.values())
    return tuple(sorted(full))


@functools.cache
def _geometry(shapes: Shapes) -> Geometry | None:
    with contextlib.suppress(Problem):
        return derive_geometry(_profiles(shapes).values())
    return None


def _dynamic_model(devices: Filling, geometry: Geometry) -> DynamicModel:
    """A job for a whole GPU gets the largest slice, and one for 1g.10gb+me a plain 1g.10gb."""
    sizes = {size.profile: size for size in geometry.sizes}
    plain = {kind: profile.partition("gb")[0] + "gb" for profile, kind in devices}
    return DynamicModel(geometry, tuple((kind, sizes.get(plain[kind], geometry.sizes[-1])) for kind in plain))
