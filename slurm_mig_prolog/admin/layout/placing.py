"""Finding room for slices among the placements that the driver offers, or saying why there is none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from ...errors import Problem, quoted
from ...nvidia.partitions import ComputeInstance, GpuInstance, Profile, has_media_engines
from ..words import either

_FEWER = "ask for fewer or smaller slices"


def place(slices: Sequence[GpuInstance], profiles: Mapping[str, Profile]) -> tuple[GpuInstance, ...]:
    """The slices from left to right, each with its start and compute instances, in whatever order given."""
    for instance in slices:
        _check_slice(instance, profiles)
    _check_sums(slices, profiles)
    # Those with a start first, then the large ones. repr() makes the order of the file count for nothing.
    queue = sorted(
        (with_compute(instance, profiles) for instance in slices),
        key=lambda one: (one.start is None, -profiles[one.profile].size, one.profile, repr(one)),
    )
    placed = _search(queue, profiles, set())
    if placed is None:
        rules = ", ".join(
            f"{name} takes {profiles[name].size} from {either(profiles[name].starts)}"
            for name in dict.fromkeys(instance.profile for instance in queue)
        )
        pinned = any(instance.start is not None for instance in slices)
        raise Problem(
            f"the slices would overlap ({rules})", "change or leave out their starts" if pinned else _FEWER
        )
    return tuple(sorted(placed, key=lambda instance: instance.start or 0))


def with_profile_names(
    slices: Sequence[GpuInstance], profiles: Mapping[str, Profile]
) -> tuple[GpuInstance, ...]:
    """A layout may give a profile's id, such as 19, in place of its name."""
    names = {str(profile.id): name for name, profile in profiles.items()}
    return tuple(one._replace(profile=names.get(one.profile, one.profile)) for one in slices)


def by_size(profiles: Mapping[str, Profile]) -> list[Profile]:
    return sorted(profiles.values(), key=lambda profile: (profile.compute, profile.size, profile.name))


def with_compute(instance: GpuInstance, profiles: Mapping[str, Profile]) -> GpuInstance:
    """The slice with its one full compute instance written out, if it names no others."""
    if instance.compute is not None:
        return instance
    return instance._replace(compute=(ComputeInstance(profiles[instance.profile].compute, id=0),))


def memory_units(profiles: Mapping[str, Profile]) -> int:
    return max((start + profile.size for profile in profiles.values() for start in profile.starts), default=0)


def _check_slice(instance: GpuInstance, profiles: Mapping[str, Profile]) -> None:
    profile = profiles.get(instance.profile)
    if profile is None:
        by_id = instance.profile.isdigit()
        names = [f"{one.id} ({one.name})" if by_id else one.name for one in by_size(profiles)]
        raise Problem(f"there is no profile {quoted(instance.profile)}", f"use {either(names)}")
    if instance.start is not None and instance.start not in profile.starts:
        raise Problem(f"{profile.name} cannot start at {instance.start}", f"use {either(profile.starts)}")
    parts = instance.compute or ()
    if (needed := sum(part.size for part in parts)) > profile.compute:
        raise Problem(
            f"the compute instances of a {profile.name} add up to {needed}", f"keep to {profile.compute}"
        )


def _check_sums(slices: Sequence[GpuInstance], profiles: Mapping[str, Profile]) -> None:
    for name, count in Counter(instance.profile for instance in slices).items():
        if count > profiles[name].most:
            raise Problem(f"there is room for {profiles[name].most} of {name}, not {count}", _FEWER)
    chosen = [profiles[instance.profile] for instance in slices]
    media = [profile.name for profile in chosen if has_media_engines(profile.name)]
    if media[1:]:
        raise Problem(f"{media[0]} and {media[1]} both need the media engines", "keep one of them")
    for what, needed, there in (
        ("compute", sum(p.compute for p in chosen), max((p.compute for p in profiles.values()), default=0)),
        ("memory", sum(p.size for p in chosen), memory_units(profiles)),
    ):
        if needed > there:
            raise Problem(f"the slices need {needed} {what} units of its {there}", _FEWER)


def _search(
    queue: Sequence[GpuInstance], profiles: Mapping[str, Profile], used: set[int]
) -> list[GpuInstance] | None:
    if not queue:
        return []
    instance, profile = queue[0], profiles[queue[0].profile]
    for start in profile.starts if instance.start is None else [instance.start]:
        units = set(range(start, start + profile.size))
        if not units & used and (rest := _search(queue[1:], profiles, used | units)) is not None:
            return [instance._replace(start=start), *rest]
    return None
