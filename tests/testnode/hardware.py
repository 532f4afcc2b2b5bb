"""A node's GPUs as plain values. Needs no root, and shares no code with the product.

Hardware([Gpu(slices=[Slice("3g.40gb"), Slice("1g.10gb", gi=9)]), Gpu(card=A30)])
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from uuid import NAMESPACE_OID, uuid5

from .cards import H100_80, Card


class Ids(Enum):
    """How a card numbers new GPU instances. Closed firmware decides, and reports point to the placement."""

    BY_PLACEMENT = "placement"  # rising from left to right
    MIRRORED = "mirrored"  # by placement too, but with the card's halves exchanged
    BY_ORDER = "order"  # the lowest that is free


@dataclass(frozen=True)
class Ci:
    """A compute instance; by default as large as its GPU instance."""

    compute: int | None = None
    id: int | None = None
    uuid: str | None = None


@dataclass(frozen=True)
class Slice:
    """A GPU instance, with one full-size compute instance unless `cis` lists others, or none."""

    profile: str
    gi: int | None = None
    uuid: str | None = None
    start: int | None = None
    cis: Sequence[Ci] | None = None


@dataclass(frozen=True)
class Gpu:
    """MIG is on where there are slices, or by `mig=True`. `holes` are empty places in NVML's list."""

    minor: int | None = None
    slices: Sequence[Slice] = ()
    card: Card = H100_80
    mig: bool | None = None
    uuid: str | None = None
    bus_id: str | None = None
    holes: Sequence[int] = ()
    cpus: range = range(56)
    ids: Ids = Ids.BY_PLACEMENT


@dataclass(frozen=True)
class Device:
    """What a job can be granted: a compute instance, or a whole GPU, where gi, ci and profile are None."""

    uuid: str
    type: str
    files: tuple[str, ...]
    memory_mb: int
    minor: int
    gi: int | None = None
    ci: int | None = None
    profile: str | None = None


@dataclass(frozen=True)
class Hardware:
    """GPUs in PCI order, which is NVML's. Whatever is left out gets a default; UUIDs follow `seed`."""

    gpus: Sequence[Gpu] = ()
    driver: str = "570.86.15"
    caps_major: int = 511
    seed: str = ""
    profiles_need_mig: bool = False  # a driver that lists no profiles while MIG is off

    def __post_init__(self):
        gpus = tuple(_complete_gpu(gpu, position, self.seed) for position, gpu in enumerate(self.gpus))
        object.__setattr__(self, "gpus", gpus)

    def gpu(self, minor):
        return {gpu.minor: gpu for gpu in self.gpus}[minor]

    @property
    def devices(self):
        """In hardware order, which need not be Slurm's. A UUID is as CUDA wants it under this driver."""
        return tuple(device for gpu in self.gpus for device in self._devices_of(gpu))

    @property
    def uuids(self):
        return tuple(device.uuid for device in self.devices)

    def gres_conf(self, node=None):
        prefix = f"NodeName={node} " if node else ""
        return "".join(
            f"{prefix}Name=gpu Type={d.type} {'MultipleFiles' if d.profile else 'File'}={','.join(d.files)}\n"
            for d in self.devices
        )

    def gres(self, autodetect=False):
        """The node's Gres= value; with `autodetect`, in Types that match those of AutoDetect=nvml."""
        types = [device.type for device in self.devices]
        if autodetect:
            # "7g", without the memory: 22.05 rounds that for itself, and calls an H100's 7g.80gb 7g.79gb.
            types = [d.profile.rpartition(".")[0] if d.profile else d.type.lower() for d in self.devices]
        return ",".join(f"gpu:{name}:{count}" for name, count in Counter(types).items())

    def _devices_of(self, gpu):
        parent = f"/dev/nvidia{gpu.minor}"
        if not gpu.mig:
            yield Device(gpu.uuid, gpu.card.type, (parent,), gpu.card.memory_mb, gpu.minor)
        legacy = int(self.driver.split(".")[0]) < 470
        for instance in gpu.slices:
            profile = gpu.card.profile(instance.profile)
            for ci in instance.cis:
                name = profile.name if ci.compute == profile.compute else f"{ci.compute}c.{profile.name}"
                files = (parent, cap_file(gpu.minor, instance.gi), cap_file(gpu.minor, instance.gi, ci.id))
                uuid = f"MIG-{gpu.uuid}/{instance.gi}/{ci.id}" if legacy else ci.uuid
                kind = f"{gpu.card.type}_{name}"
                yield Device(uuid, kind, files, profile.memory_mb, gpu.minor, instance.gi, ci.id, name)


def cap_minor(minor, gi, ci=None):
    return 3 + 135 * minor + 9 * gi + (0 if ci is None else 1 + ci)


def cap_file(minor, gi, ci=None):
    return f"/dev/nvidia-caps/nvidia-cap{cap_minor(minor, gi, ci)}"


def ids_by_place(gpu, profile):
    """The ids of a profile's placements, from left to right."""
    half = len(profile.gi_ids) // 2 if gpu.ids is Ids.MIRRORED else 0
    return [*profile.gi_ids[half:], *profile.gi_ids[:half]]


def _or_default(value, default):
    return default if value is None else value


def _complete_gpu(gpu, position, seed):
    minor = _or_default(gpu.minor, position)
    uuid = gpu.uuid or f"GPU-{uuid5(NAMESPACE_OID, f'{seed}/{minor}')}"
    starts = _place(gpu.card, list(gpu.slices), frozenset())
    if starts is None:
        raise ValueError(
            f"{[instance.profile for instance in gpu.slices]} do not fit on one {gpu.card.model}"
        )
    taken = {instance.gi for instance in gpu.slices}
    slices = []
    for instance, start in zip(gpu.slices, starts):
        profile = gpu.card.profile(instance.profile)
        gi = instance.gi
        if gi is None and gpu.ids is Ids.MIRRORED:
            gi = ids_by_place(gpu, profile)[start // profile.size]
        elif gi is None:
            gi = min(set(profile.gi_ids) - taken)
        taken.add(gi)
        cis = []
        for number, ci in enumerate(_or_default(instance.cis, [Ci(uuid=instance.uuid)])):
            ci_id = _or_default(ci.id, number)
            ci_uuid = ci.uuid or f"MIG-{uuid5(NAMESPACE_OID, f'{seed}/{uuid}/{gi}/{ci_id}')}"
            cis.append(Ci(ci.compute or profile.compute, ci_id, ci_uuid))
        slices.append(Slice(instance.profile, gi, cis[0].uuid if cis else None, start, tuple(cis)))
    return replace(
        gpu,
        minor=minor,
        uuid=uuid,
        bus_id=gpu.bus_id or f"0000:{0x1B + 0x0E * position:02x}:00.0",
        mig=_or_default(gpu.mig, bool(slices)),
        slices=tuple(sorted(slices, key=lambda instance: instance.gi)),
        holes=tuple(gpu.holes),
    )


def _place(card, slices, used):
    if not slices:
        return []
    profile = card.profile(slices[0].profile)
    for start in profile.starts if slices[0].start is None else [slices[0].start]:
        units = set(range(start, start + profile.size))
        if not units & used and (rest := _place(card, slices[1:], used | units)) is not None:
            return [start, *rest]
    return None
