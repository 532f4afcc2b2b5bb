"""One gres.conf for many nodes, from their snapshots."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ...dynamic.cli_filter import filter_text
from ...dynamic.gres import gres_by_node
from ...errors import Problem, WrongCall, quoted
from ...nodemap.survey import Survey
from ...slurm import hostlist
from ...snapshot.replay import read_snapshot
from ..words import fold
from .text import GresText, node_prefix


@dataclass(frozen=True)
class NodeGroup:
    """Nodes that get the same lines."""

    nodename: str | None  # a host list; None for lines without NodeName=
    gres: str
    gres_conf: list[str]


def group_of(text: GresText, nodename: str | None) -> NodeGroup:
    return NodeGroup(nodename, text.node_gres(), text.gres_conf(nodename).splitlines())


def cluster_filter(survey: Survey, groups: Iterable[NodeGroup]) -> str:
    """cli_filter.lua for the dynamic slices of these nodes, and of the other nodes in slurm.conf."""
    by_node = gres_by_node(survey.slurm_conf) if survey.conf_path else {}
    for group in groups:
        by_node.update(dict.fromkeys(hostlist.expand(group.nodename or survey.node), group.gres))
    return filter_text(by_node.values())


def fold_snapshots(
    paths: Iterable[str],
    slurm_conf: str | None,
    text_of: Callable[[Survey], GresText],
    say: Callable[[str], None],
) -> list[NodeGroup]:
    sources: dict[str, str] = {}
    groups: dict[tuple[str, str], tuple[list[str], GresText]] = {}
    for path in paths:
        survey = read_snapshot(path, local_config=bool(slurm_conf)).survey(slurm_conf=slurm_conf)
        try:
            text, name = text_of(survey), survey.node
            node_prefix(name)
        except WrongCall:
            raise
        except Problem as problem:
            raise Problem(f"{path}: {problem.cause}", problem.cure) from None
        if name in sources:
            raise WrongCall(
                f"{sources[name]} and {path} both show {quoted(name)}", "give one snapshot of each node"
            )
        sources[name] = path
        for remark in text.remarks:
            say(f"{name}: {remark}")
        groups.setdefault((text.gres_conf(), text.node_gres()), ([], text))[0].append(name)
    texts = {fold(names): text for names, text in groups.values()}
    return [group_of(texts[nodename], nodename) for nodename in sorted(texts)]
