"""The GPU nodes that --partition and --nodelist choose."""

from __future__ import annotations

from collections.abc import Mapping

from ..errors import Problem, WrongCall, quoted
from ..slurm import hostlist
from ..slurm.node_record import NodeRecord, UnknownNode


def choose_gpu_nodes(
    nodes: Mapping[str, NodeRecord], partition: str | None, nodelist: str | None
) -> list[NodeRecord]:
    """With both, the nodes must be in both. `partition` may name several, with commas between."""
    chosen = list(nodes.values()) if nodelist in (None, "ALL") else _named(nodes, nodelist or "")
    if partition is not None:
        names = set(partition.split(","))
        if unknown := names.difference(*(node.partition_names for node in nodes.values())):
            raise Problem(f"no node is in a partition {quoted(min(unknown))}", 'check the name with "sinfo"')
        chosen = [node for node in chosen if names & node.partition_names]
    return [node for node in chosen if any(node.gpus.values())]


def _named(nodes: Mapping[str, NodeRecord], nodelist: str) -> list[NodeRecord]:
    try:
        names = dict.fromkeys(hostlist.expand(nodelist))
    except Problem as problem:
        raise WrongCall(f"--nodelist {problem.cause}", problem.cure) from None
    if not names:
        raise WrongCall("--nodelist is empty", "name nodes, as in gpu[01-04]")
    for name in names:
        if name not in nodes:
            raise UnknownNode(name)
    return [nodes[name] for name in names]
