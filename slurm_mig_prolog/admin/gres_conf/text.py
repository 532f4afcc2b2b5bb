"""Reading and changing one line of gres.conf, or one value of Gres=."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ...errors import Problem, quoted
from ...slurm import hostlist
from ...slurm.files import Statement
from ...slurm.order import wanted_counts
from ...slurm.syntax import escape, join_pairs

Pairs = list[tuple[str, str]]


def written(pairs: Pairs) -> str:
    return escape(join_pairs(pairs))


def without(pairs: Pairs, *keys: str) -> Pairs:
    return [pair for pair in pairs if pair[0].lower() not in keys]


def with_value(pairs: Pairs, key: str, value: str, instead_of: tuple[str, ...] = ()) -> Pairs:
    """A line with one value replaced or added; an empty one is taken out."""
    gone = {key.lower(), *instead_of}
    places = [place for place, (old, _) in enumerate(pairs) if old.lower() in gone]
    pairs = without(pairs, *gone)
    if value:
        pairs.insert(places[0] if places else len(pairs), (key, value))
    return pairs


def changed(statement: Statement, key: str, value: str, instead_of: tuple[str, ...] = ()) -> str:
    return written(with_value(statement.pairs, key, value, instead_of))


def node_names(line: Statement, limit: int = hostlist.MAX_NAMES) -> list[str]:
    """For Slurm, a NodeName= with a bad range names no node."""
    try:
        return hostlist.expand(line.values["nodename"], limit)
    except Problem:
        return []


def node_prefix(node_name: str | None) -> str:
    if node_name is not None and not re.fullmatch(r"[][\w.,-]+", node_name, re.ASCII):
        raise Problem(f"{quoted(node_name)} is no node name", "give the name that slurm.conf has")
    return f"NodeName={node_name} " if node_name else ""


def counts_in(gres: str, resource: str = "gpu") -> dict[str, int]:
    """By Type. Empty where Gres= cannot be read, which is a difference of its own."""
    try:
        return wanted_counts(gres, resource)
    except Problem:
        return {}


def with_gpu_counts(gres: str, counts: Mapping[str, int]) -> str:
    """A Gres= value with other GPUs. Its other resources stay, as does its order, which decides indices."""
    tokens = [token.split(":") for token in re.sub(r"\([^()]*\)", "", gres).split(",") if token]
    order = [fields[1] for fields in tokens if fields[0] == "gpu" and len(fields) > 1]
    kinds = [kind for kind in dict.fromkeys([*order, *counts]) if counts.get(kind)]
    gpus = [f"gpu:{kind}:{counts[kind]}" if kind else f"gpu:{counts[kind]}" for kind in kinds]
    return ",".join(gpus + [":".join(fields) for fields in tokens if fields[0].lower() != "gpu"])
