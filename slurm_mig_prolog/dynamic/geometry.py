"""How many shards each size of slice counts for, and where on the card a new slice goes. Pure.

Slurm only counts shards. The driver needs room in one piece, at one of a few starts. The link between
the two is the budget: the most shards that Slurm may hand out on a GPU such that every job finds a place,
whatever the sizes and their order.

The memory slices that are in use on a GPU are a bit mask, called `used`.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..errors import Problem
from ..nvidia.partitions import Profile

_PLAIN_PROFILE = re.compile(r"[0-9]+g\.[0-9]+gb")  # without +me, -me, +gfx and so on
_MOST_SHARDS = 7  # for the smallest slice; finer weights let no more sets of slices onto an H100


class Size(NamedTuple):
    profile: str
    shards: int
    length: int  # in memory slices
    starts: tuple[int, ...]

    def mask(self, start: int) -> int:
        return ((1 << self.length) - 1) << start

    def free_starts(self, used: int) -> list[int]:
        return [start for start in self.starts if not self.mask(start) & used]


class Geometry(NamedTuple):
    sizes: tuple[Size, ...]  # from the smallest to the whole card

    @property
    def shards(self) -> int:
        """Of one GPU."""
        return self.sizes[-1].shards

    def size_for(self, shards: int) -> Size | None:
        """The largest size that these shards pay for."""
        return next((size for size in reversed(self.sizes) if size.shards <= shards), None)

    def budget(self, used: int) -> int:
        return _budget(self.sizes, used)

    def best_start(self, size: Size, used: int) -> int | None:
        """The start that leaves the largest budget, and then the most room for large slices."""

        def merit(start: int) -> tuple[int, list[int]]:
            after = used | size.mask(start)
            return self.budget(after), [len(other.free_starts(after)) for other in reversed(self.sizes)]

        return max(size.free_starts(used), key=merit, default=None)

    def pad(self, used: int, held: int) -> int:
        """How many shards to keep from Slurm, if the jobs whose slices take up `used` hold `held`."""
        return max(0, self.shards - held - self.budget(used)) if used else 0


@functools.lru_cache(maxsize=1 << 12)
def _budget(sizes: tuple[Size, ...], used: int) -> int:
    """Each size sets a limit: one shard too few for it, or its shards and the budget that it leaves."""
    limits = []
    for size in sizes:
        left = [_budget(sizes, used | mask) for mask in _masks(size) if not mask & used]
        limits.append(size.shards + max(left, default=-1))
    return min(limits)


@functools.lru_cache(maxsize=1 << 8)
def _masks(size: Size) -> list[int]:
    return [size.mask(start) for start in size.starts]


def derive_geometry(profiles: Iterable[Profile]) -> Geometry:
    """Of the weights that are safe on an empty card, the lightest that allow the most sets of slices."""
    plain = [profile for profile in profiles if _PLAIN_PROFILE.fullmatch(profile.name)]
    plain.sort(key=lambda profile: (profile.size, profile.compute))
    totals = [plain[0].most * shards for shards in range(1, _MOST_SHARDS + 1)] if plain else []
    found = [sizes for total in totals for sizes in _safe_sizes(total, plain)]
    if not found:
        raise Problem("the card's MIG profiles cannot be counted in shards", "give it fixed slices")
    return Geometry(max(found, key=_count_sets))


def _safe_sizes(
    total: int, profiles: list[Profile], chosen: tuple[Size, ...] = ()
) -> Iterator[tuple[Size, ...]]:
    """Each way to give weights to `profiles` too, such that an empty card has a budget of `total`.

    The weights rise, so that a count names one size, and each size alone can fill the card.
    """
    if not profiles:
        yield chosen
        return
    profile, *larger = profiles
    lightest = max(total // (profile.most + 1), chosen[-1].shards if chosen else 0) + 1
    for shards in range(lightest if larger else max(lightest, total), total // profile.most + 1):
        sizes = (*chosen, Size(profile.name, shards, profile.size, tuple(profile.starts)))
        if _budget(sizes, 0) >= total:
            yield from _safe_sizes(total, larger, sizes)
            if len(larger) == 1:
                return  # Only the whole card follows, so a heavier weight here gains nothing.


def _count_sets(sizes: tuple[Size, ...]) -> int:
    """How many different sets of slices fit into the shards of one card."""
    sets_by_shards = [1] + [0] * sizes[-1].shards
    for size in sizes:
        for shards in range(size.shards, len(sets_by_shards)):
            sets_by_shards[shards] += sets_by_shards[shards - size.shards]
    return sum(sets_by_shards)
