"""Slurm's GRES indices. They follow the Types of the node's Gres=, not the lines of gres.conf."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable

from ..errors import Problem, quoted
from .gres_conf import Record, parse_count

Unit = tuple[Record, tuple[str, ...]]

UNTYPED = ""


def wanted_counts(gres: str, name: str = "gpu") -> dict[str, int]:
    """Type -> count, in the order of a Gres= value such as "gpu:a100:2,gpu:1g.5gb:7(S:0)"."""
    if gres.startswith("'"):
        raise Problem("Gres= has single quotes, which Slurm takes for letters", "remove them")
    counts: dict[str, int] = {}
    for token in re.sub(r"\([^()]*\)", "", gres).split(","):
        resource, *fields = token.split(":")
        fields = [field for field in fields if field != "no_consume"]
        if resource != name:
            continue
        count = parse_count(fields.pop()) if fields and fields[-1][:1].isdigit() else 1
        if count is None:
            raise Problem(f"{quoted(token)} in Gres= ends in a bad count", f"write {name}:TYPE:COUNT")
        kind = fields[0] if fields else UNTYPED
        counts[kind] = counts.get(kind, 0) + count
    if len(counts) > 1 and counts.get(UNTYPED) == 0:
        del counts[UNTYPED]  # Slurm takes "gpu:0" beside typed entries, as templates write it.
    return counts


def in_index_order(
    wanted: dict[str, int], records: list[Record], skipped: Callable[[str], bool]
) -> list[Unit]:
    """The unit behind each index, as slurmd's _merge_config finds it without autodetection.

    `skipped` says which paths are not device files. Such a File= uses up its count, but gets no index.
    """
    if UNTYPED in wanted and len(wanted) > 1:
        raise Problem("Gres= mixes typed and untyped GPUs, which Slurm refuses", "give every GPU a Type")
    pools: dict[str, deque[Record]] = {}
    for record in records:
        pools.setdefault(UNTYPED if UNTYPED in wanted else record.type.lower(), deque()).append(record)
    units: list[Unit] = []
    for kind, count in wanted.items():
        pool = pools.get(kind.lower())
        while count > 0 and pool:
            record = pool.popleft()
            units += [(record, unit) for unit in record.units[:count]]
            count -= len(record.units) or parse_count(record.statement.values.get("count", "1")) or 0
    return [(record, unit) for record, unit in units if record.multiple_files or not skipped(unit[0])]


def first_shortfall(wanted: dict[str, int], units: list[Unit]) -> tuple[int | None, str]:
    """The first index of the first Type that has too few units, and the cause in words.

    Slurm takes no such node, so a slurmd that runs tasks has read other files, and numbers from there on
    differently.
    """
    start = 0
    for kind, count in wanted.items():
        found = sum(
            kind == UNTYPED or record.type.lower() == kind.lower()
            for record, _ in units[start : start + count]
        )
        if found < count:
            return start, f"gres.conf has {found} of the {count} {quoted(kind or 'gpu')} that Gres= counts"
        start += count
    return None, ""
