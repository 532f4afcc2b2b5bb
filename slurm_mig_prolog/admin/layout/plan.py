"""A layout compared with the hardware: what each GPU is to become, and whether it is that already."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from ...errors import Problem
from ...nvidia.partitions import ComputeInstance, GpuInstance, Profile
from .live import GpuLayout
from .placing import place, with_compute, with_profile_names
from .reading import ALL, LayoutEntry

Item = TypeVar("Item")


class GpuPlan(NamedTuple):
    gpu: GpuLayout
    entry: LayoutEntry | None  # None: the layout leaves this GPU alone
    profiles: Mapping[str, Profile]
    slices: tuple[GpuInstance, ...]  # placed, unless the driver lists no profiles while MIG is off
    differs: bool

    @property
    def mig(self) -> bool:
        return self.entry.mig if self.entry else bool(self.gpu.mig)

    @property
    def is_dynamic(self) -> bool:
        return self.entry.is_dynamic if self.entry else self.gpu.is_dynamic

    @property
    def has_other_ids(self) -> bool:
        """Ids never make a GPU differ: where the driver will not give them, each run would start over."""
        return bool(self.entry and not self.differs and not _matches(self.gpu, self.entry, ids=True))


def plan_gpus(
    entries: Sequence[LayoutEntry], gpus: Sequence[GpuLayout], rebuild: bool = False
) -> list[GpuPlan]:
    """A plan for each GPU of the node. With `rebuild`, each with slices in the layout differs."""
    plans, problems = plan_working_gpus(entries, gpus, rebuild)
    if problems:
        raise problems[0]
    return plans


def plan_working_gpus(
    entries: Sequence[LayoutEntry], gpus: Sequence[GpuLayout], rebuild: bool = False
) -> tuple[list[GpuPlan], list[Problem]]:
    """A plan for each GPU that can have one, and a Problem for each that is missing or does not fit."""
    assigned, problems = _assign(entries, gpus)
    plans = []
    for gpu in gpus:
        try:
            plans.append(plan_gpu(gpu, assigned.get(gpu.uuid), offered_profiles(gpu, gpus), rebuild))
        except Problem as problem:
            problems.append(problem)
    return plans, problems


def offered_profiles(gpu: GpuLayout, gpus: Sequence[GpuLayout]) -> Mapping[str, Profile]:
    """Some drivers list none while MIG is off. Another GPU of the same model may then tell."""
    return gpu.profiles or next((g.profiles for g in gpus if g.model == gpu.model and g.profiles), {})


def plan_gpu(
    gpu: GpuLayout, entry: LayoutEntry | None, profiles: Mapping[str, Profile], rebuild: bool = False
) -> GpuPlan:
    if entry is None:
        return GpuPlan(gpu, None, profiles, gpu.instances, False)
    try:
        if entry.mig and gpu.mig is None:
            raise Problem("there is no MIG mode", 'leave it out, or write "mig: false"')
        entry = entry._replace(slices=with_profile_names(entry.slices, profiles))
        slices = place(entry.slices, profiles) if profiles or gpu.mig else entry.slices
    except Problem as problem:
        raise Problem(f"{entry.where}: on {gpu.name}, {gpu.model}, {problem.cause}", problem.cure) from None
    if bool(gpu.mig) == bool(gpu.pending) == entry.mig and _matches(gpu, entry) and not (rebuild and slices):
        return GpuPlan(gpu, entry, profiles, gpu.instances, False)
    return GpuPlan(gpu, entry, profiles, slices, True)


def changing(plans: Sequence[GpuPlan]) -> list[GpuLayout]:
    return [plan.gpu for plan in plans if plan.differs]


def unverified(plans: Sequence[GpuPlan]) -> list[str]:
    """A warning, if there is a GPU whose slices could not be compared with its profiles."""
    names = ", ".join(plan.gpu.name for plan in plans if plan.differs and plan.slices and not plan.profiles)
    text = (
        f"cannot verify the profiles for {names}, or that the slices fit, as the driver lists none while MIG "
        "is off; a mistake will show only in the real run"
    )
    return [text] if names else []


def other_ids(plans: Sequence[GpuPlan], just_built: bool) -> list[str]:
    """A warning, if some slices have other instance ids than the layout gives."""
    names = ", ".join(plan.gpu.name for plan in plans if plan.has_other_ids)
    cure = 'write this node\'s own gres.conf lines with "mig-resolve gres-conf", and save the layout again'
    if not just_built:
        cure = f'get the ids of the next boot with "mig-resolve layout apply --rebuild", then {cure}'
    cause = f"the slices of {names} have other ids than the file gives, which can happen on equal cards"
    return [f"{cause}; {cure}"] if names else []


def names_of(gpu: GpuLayout) -> set[str]:
    """All that a layout can call a GPU."""
    return {str(gpu.position), gpu.bus_id, gpu.uuid}


def summary(mig: bool | None, slices: Sequence[GpuInstance], is_dynamic: bool = False) -> str:
    """Such as "2 x 3g.40gb"."""
    if mig and is_dynamic:
        return "dynamic slices"
    counts = Counter(map(label, slices))
    listed = ", ".join(f"{count} x {name}" for name, count in counts.items())
    return listed or ("no slices" if mig else "MIG off")


def device_profiles(plan: GpuPlan) -> list[str]:
    """As the driver will name each device; "" is a whole GPU."""
    if not plan.mig or plan.is_dynamic:
        return [""]
    return [
        instance.profile
        if size is None or instance.profile.startswith(f"{size}g")
        else f"{size}c.{instance.profile}"
        for instance in plan.slices
        for size in ([None] if instance.compute is None else [part.size for part in instance.compute])
    ]


def label(instance: GpuInstance) -> str:
    """The profile, and its compute instances unless one fills it."""
    sizes = None if instance.compute is None else [f"{part.size}c" for part in instance.compute]
    if instance.profile.isdigit():
        return f"profile {instance.profile}"
    if sizes is None or sizes == [instance.profile.partition("g")[0] + "c"]:
        return instance.profile
    return f"{instance.profile} ({' '.join(sizes) or 'empty'})"


def _assign(
    entries: Sequence[LayoutEntry], gpus: Sequence[GpuLayout]
) -> tuple[dict[str, LayoutEntry], list[Problem]]:
    """GPU UUID -> its entry, and a Problem for each missing GPU. A GPU's own entry wins over "all"."""
    uuids = {name: gpu.uuid for gpu in gpus for name in names_of(gpu)}
    uuids[ALL] = ALL
    assigned: dict[str, LayoutEntry] = {}
    missing = []
    for entry in entries:
        for name in entry.gpus:
            if name not in uuids:
                known = ", ".join(f"{gpu.position} ({gpu.bus_id})" for gpu in gpus) or "none"
                missing.append(
                    Problem(f"{entry.where}: this node has no GPU {name}", f"its GPUs are {known}")
                )
            elif earlier := assigned.get(uuids[name]):
                raise Problem(f"{entry.where}: names GPU {name}, as {earlier.where} does", "keep one of them")
            else:
                assigned[uuids[name]] = entry
    if rest := assigned.pop(ALL, None):
        capable = {gpu.uuid: rest for gpu in gpus if gpu.mig is not None}
        if rest.mig and not capable:
            missing.append(
                Problem(f"{rest.where}: no GPU here has a MIG mode", "use this layout on another node")
            )
        assigned = {**capable, **assigned}
    return assigned, missing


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

    return entry.is_dynamic == gpu.is_dynamic and _match_one_to_one(entry.slices, gpu.instances, same_slice)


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
