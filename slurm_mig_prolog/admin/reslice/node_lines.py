"""Giving some nodes of a host range in slurm.conf a line of their own."""

from __future__ import annotations

from collections.abc import Collection

from ...dynamic.gres import same_sizes
from ...slurm import hostlist
from ...slurm.files import Statement
from ...slurm.order import wanted_counts
from ...slurm.slurm_conf import expand
from ..gres_conf.text import written
from ..words import fold
from .gres import same_counts

_ONE_FOR_EACH_NODE = ("nodeaddr", "nodehostname", "bcastaddr", "port")


def same_gres(present: str, wanted: str) -> bool:
    return same_counts(wanted_counts(present), wanted_counts(wanted)) and same_sizes(present, wanted)


def line_for(line: Statement, nodes: Collection[str], gres: str | None = None) -> str:
    """The line for these of its nodes, optionally with another Gres=."""
    names = expand(line, "nodename")
    places = [place for place, name in enumerate(names) if name in nodes]
    pairs, has_lists = [], False
    for key, value in line.pairs[1:]:
        if key.lower() in _ONE_FOR_EACH_NODE and names[1:]:
            # Slurm reads Port=6001-6004 as a range, too.
            values = hostlist.expand(f"[{value.strip('[]')}]" if key.lower() == "port" else value)
            if len(values) == len(names):
                value, has_lists = ",".join(values[place] for place in places), True
        if gres is None or key.lower() != "gres":
            pairs.append((key, value))
    kept = [names[place] for place in places]
    node_name = ",".join(kept) if has_lists else fold(kept)  # Folding sorts the names.
    return written([("NodeName", node_name), *pairs, *([] if gres is None else [("Gres", gres)])])
