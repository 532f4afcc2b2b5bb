"""One gres.conf for many nodes, from their snapshots."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

from ...dynamic.cli_filter import filter_text
from ...dynamic.gres import gres_by_node
from ...errors import Problem, located
from ...nodemap.survey import Survey
from ...slurm import hostlist
from ...slurm.gres_conf import GresConf
from ...slurm.slurm_conf import SlurmConf
from ...snapshot.replay import snapshots_of_nodes
from ..words import fold
from .edits import Plan
from .reading import read_gres_conf
from .render import own_text, whole_file
from .repair import RepairedFile
from .text import node_names, node_prefix


@dataclass(frozen=True)
class NodeGroup:
    """Nodes that get the same lines."""

    nodename: str | None  # a host list; None for lines without NodeName=
    gres: str
    gres_conf: list[str]


def cluster_filter(conf: SlurmConf, own_node: str, groups: Iterable[NodeGroup]) -> str:
    """cli_filter.lua for the dynamic slices of these nodes, and of the other nodes in slurm.conf."""
    by_node = gres_by_node(conf)
    for group in groups:
        by_node.update(dict.fromkeys(hostlist.expand(group.nodename or own_node), group.gres))
    return filter_text(by_node.values())


def fold_snapshots(
    paths: Iterable[str],
    slurm_conf: str | None,
    plan_for: Callable[[Survey, Collection[str]], Plan],
    say: Callable[[str], None],
) -> list[NodeGroup]:
    """`plan_for` also gets the Types that the earlier nodes were given."""
    by_node: dict[str, NodeGroup] = {}
    surveys: dict[RepairedFile, Survey] = {}  # one for each different gres.conf
    types: set[str] = set()
    for path, survey in snapshots_of_nodes(paths, slurm_conf):
        with located(path):
            plan, name = plan_for(survey, types), survey.node
            node_prefix(name)
        by_node[name] = NodeGroup(None, plan.gres, whole_file(plan, None))
        types.update(plan.counts)
        for remark in plan.remarks:
            say(f"{name}: {remark}")
        with contextlib.suppress(Problem):  # The remarks have said that it cannot be read.
            surveys.setdefault(read_gres_conf(survey), survey)
    unseen = _as_they_are(surveys, by_node)
    if kept := [name for name, group in unseen.items() if group.gres_conf]:
        say(f"there is no snapshot of {fold(kept)}, so the present lines for it are kept")
    if lineless := unseen.keys() - kept:
        say(f"there is no snapshot of {fold(lineless)}, and no line for it; add its lines by hand")
    return _folded(by_node | unseen)


def _as_they_are(surveys: dict[RepairedFile, Survey], seen: Collection[str]) -> dict[str, NodeGroup]:
    """The other nodes with GPUs or lines. Lines without NodeName= count if all snapshots have one file."""
    groups: dict[str, NodeGroup] = {}
    gres = next((gres_by_node(survey.slurm_conf) for survey in surveys.values() if survey.conf_path), {})
    for file in surveys:
        lists = {line.values["nodename"]: line for line in file.lines if line.first_key == "nodename"}
        named = [name for line in lists.values() for name in node_names(line)]
        for name in {*named, *(gres if len(surveys) == 1 else ())}.difference(seen, groups):
            conf = GresConf([line.statement for line in file.about(name)], name)
            lines = [f"AutoDetect={conf.autodetect or 'off'}"] if conf.autodetect_statement else []
            lines += [own_text(record.statement.pairs) for record in conf.records]
            groups[name] = NodeGroup(None, gres.get(name, ""), lines)
    return {name: NodeGroup(None, gres[name], []) for name in gres.keys() - seen} | groups


def _folded(by_node: dict[str, NodeGroup]) -> list[NodeGroup]:
    alike: dict[tuple[str, ...], list[str]] = {}
    for name, group in by_node.items():
        alike.setdefault((group.gres, *group.gres_conf), []).append(name)
    by_list = {fold(names): by_node[names[0]] for names in alike.values()}
    return [
        replace(group, nodename=names, gres_conf=[node_prefix(names) + line for line in group.gres_conf])
        for names, group in sorted(by_list.items())
    ]
