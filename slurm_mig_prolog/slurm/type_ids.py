"""Slurm compares GRES Types by a weak hash, so it takes 2g.48gb and 3g.47gb for one Type."""

from __future__ import annotations

import os
from collections.abc import Iterable


def type_id(name: str) -> int:
    """As gres_build_id in Slurm's gres.c: the sum of the bytes, shifted by 0, 8, 16 and 24 bits in turn."""
    return sum(byte << 8 * (place % 4) for place, byte in enumerate(os.fsencode(name))) % (1 << 32)


def collisions(names: Iterable[str]) -> list[tuple[str, str]]:
    """Each name that Slurm takes for an earlier one, as (the earlier, the later)."""
    first_with_id: dict[int, str] = {}
    pairs = [(first_with_id.setdefault(type_id(name), name), name) for name in dict.fromkeys(names)]
    return [(first, name) for first, name in pairs if first != name]
