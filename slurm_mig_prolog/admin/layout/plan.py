"""A layout held against the hardware: what each GPU is to become, and whether it is that already."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from ...errors import Problem
from ...nvidia.partitions import ComputeInstance, GpuInstance, GpuLayout, Profile
from .placing import place, with_compute
from .reading import ALL, LayoutEntry

Item = TypeVar("Item")


class GpuPlan(NamedTuple):
    gpu: GpuLayout
    entry: LayoutEntry | None  # None: the layout leaves this GPU alone
    profiles: Mapping[str, Profile]
    slices: tuple[GpuInstance, ...]  # placed, unless the driver keeps its profiles to itself until MIG is on
    differs: bool

    @property
    def mig(self) -> bool:
        return self.entry.mig if self.entry else bool(self.gpu.mig)

    @property
    def has_other_ids(self) -> bool:
        """Ids never make a GPU differ: where the driver will not give them, each run would start over."""
        return bool(self.entry and not self.differs and not _matches(self.gpu, self.entry, ids=True))


def plan_gpus(
    entries: Sequence[LayoutEntry], gpus: Sequence[GpuLayout], rebuild: bool = False
) -> list[GpuPlan]:
    """A plan for each GPU of the node. With `rebuild`, each with slices in the layout differs."""
    assigned = _assign(entries, gpus)
    offers = {gpu.model: gpu.profiles for gpu in gpus if gpu.profiles}
    return [
        plan_gpu(gpu, assigned.get(gpu.uuid), gpu.profiles or offers.get(gpu.model, {}), rebuild)
        for gpu in gpus
    ]


def plan_gpu(
    gpu: GpuLayout, entry: LayoutEntry | None, profiles: Mapping[str, Profile], rebuild: bool = False
) -> GpuPlan:
    if entry is None:
        return GpuPlan(gpu, None, profiles, gpu.instances, False)
    try:
        if entry.mig and gpu.mig is None:
            raise Problem("there is no MIG mode", 'leave it out, or write "mig: false"')
        slices = place(entry.slices, profiles) if profiles or gpu.mig else entry.slices
    except Problem as problem:
        raise Problem(f"{entry.where}: on {gpu.name}, {gpu.model}, {problem.cause}", problem.cure) from None
    if bool(gpu.mig) == bool(gpu.pending) == entry.mig and _matches(gpu, entry) and not (rebuild and slices):
        return GpuPlan(gpu, entry, profiles, gpu.instances, False)
    return GpuPlan(gpu, entry, profiles, slices, True)


def changing(plans: Sequence[GpuPlan]) -> list[GpuLayout]:
    return [plan.gpu for plan in plans if plan.differs]


def summary(mig: bool | None, slices: Sequence[GpuInstance]) -> str:
    """Such as "2 x 3g.40gb"."""
    counts = Counter(map(label, slices))
    listed = ", ".join(f"{count} x {name}" for name, count in counts.items())
    return listed or ("no slices" if mig else "MIG off")


def label(instance: GpuInstance) -> str:
    """The profile, and its compute instances unless one fills it."""
    sizes = None if instance.compute is None else [f"{part.size}c" for part in instance.compute]
    if sizes is None or sizes == [instance.profile.partition("g")[0] + "c"]:
        return instance.profile
    return f"{instance.profile} ({' '.join(sizes) or 'empty'})"


def _assign(entries: Sequence[LayoutEntry], gpus: Sequence[GpuLayout]) -> dict[str, LayoutEntry]:
    """GPU UUID -> its entry. One that names a GPU wins over "all"."""
    uuids = {name: gpu.uuid for gpu in gpus for name in (str(gpu.position), gpu.bus_id, gpu.uuid)}
    uuids[ALL] = ALL
    assigned: dict[str, LayoutEntry] = {}
    for entry in entries:
        for name in entry.gpus:
            if name not in uuids:
                known = ", ".join(f"{gpu.position} ({gpu.bus_id})" for gpu in gpus) or "none"
                raise Problem(f"{entry.where}: this node has no GPU {name}", f"its GPUs are {known}")
            if earlier := assigned.get(uuids[name]):
                raise Problem(f"{entry.where}: names GPU {name}, as {earlier.where} does", "keep one of them")
            assigned[uuids[name]] = entry
    if rest := assigned.pop(ALL, None):
        capable = {gpu.uuid: rest for gpu in gpus if gpu.mig is not None}
        if rest.mig and not capable:
            raise Problem(f"{rest.where}: no GPU here has a MIG mode", "use this layout on another node")
        return {**capable, **assigned}
    return assigned


def _matches(gpu: GpuLayout, entry: LayoutEntry, ids: bool = False) -> bool:
    def alike(want: GpuInstance | ComputeInstance, live: GpuInstance | ComputeInstance) -> bool:
        return want.start in (None, live.start) and (not ids or want.id in (None, live.id))

    def same_compute(want: ComputeInstance, live: ComputeInstance) -> bool:
        return want.size == live.size and want.profile_id in (None, live.profile_id) and alike(want, live)

    def same_slice(want: GpuInstance, live: GpuInstance) -> bool:
        return (
            want.profile == live.profile
            and alike(want, live)
            and _match_one_to_one(
                with_compute(want, gpu.profiles).compute or (), live.compute or (), same_compute
            )
        )

    return _match_one_to_one(entry.slices, gpu.instances, same_slice)


def _match_one_to_one(
    wanted: Sequence[Item], live: Sequence[Item], fits: Callable[[Item, Item], bool]
) -> bool:
    """Whether each wanted item has a live item of its own, with none left over."""
    if len(wanted) != len(live) or not wanted:
        return len(wanted) == len(live)
    return any(
        fits(wanted[0], item) and _match_one_to_one(wanted[1:], [*live[:at], *live[at + 1 :]], fits)
        for at, item in enumerate(live)
    )
