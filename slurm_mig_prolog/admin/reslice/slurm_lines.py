"""The lines that slurm.conf needs: a setting, or a line of their own for some nodes of a host range."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ...dynamic.gres import same_sizes
from ...slurm import hostlist
from ...slurm.files import Statement
from ...slurm.order import wanted_counts
from ...slurm.slurm_conf import ConfValue, SlurmConf, expand
from ..gres_conf.text import written
from ..words import fold
from .gres import same_counts

_ONE_FOR_EACH_NODE = ("nodeaddr", "nodehostname", "bcastaddr", "port")


@dataclass(frozen=True)
class MissingLine:
    text: str
    advice: str = ""  # such as the line that it replaces


def setting_line(conf: SlurmConf, key: str, value: str) -> MissingLine:
    return replacing(conf.settings.get(key.lower(), []), written([(key, value)]))


def replacing(old: Sequence[ConfValue], text: str) -> MissingLine:
    return MissingLine(text, f"in place of {old[-1].statement.where}" if old else "")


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
