"""The nodes that --node, --nodelist and --partition name.

--node names this machine in Slurm's files. It does not reach another machine, as one might expect.
"""

from __future__ import annotations

from collections.abc import Mapping

from ..dynamic.offers import NodeOffers
from ..errors import Problem, WrongCall, quoted
from ..nodemap.survey import Survey
from ..slurm import hostlist
from ..slurm.daemons import running_slurmd
from ..slurm.node_record import UnknownNode


def node_name_mismatch(survey: Survey) -> str | None:
    """In words, where this machine is known to be another node than the one that was named."""
    own = Survey(survey.machine, conf_path=survey.conf_path)
    try:
        if own.node == survey.node:
            return None
        # slurmd can also find its line by an address, and then only --node tells us.
        slurmd = running_slurmd(survey.machine)
        known = (slurmd and (slurmd["node"] or slurmd["dynamic"])) or own.slurm_conf.node(own.node)
    except Problem:
        return None
    return f"this machine is {own.node}, not {survey.node}" if known else None


def require_own_node(survey: Survey) -> None:
    """Otherwise this machine's devices would be shown, or changed, under another node's name."""
    if cause := node_name_mismatch(survey):
        raise WrongCall(cause, f"run the command on {survey.node}")


def choose_gpu_nodes(
    nodes: Mapping[str, NodeOffers], partition: str | None, nodelist: str | None
) -> list[NodeOffers]:
    """With both, the nodes must be in both. `partition` may name several, with commas between."""
    chosen = list(nodes.values()) if nodelist in (None, "ALL") else _named(nodes, nodelist or "")
    if partition is not None:
        names = set(partition.split(","))
        if unknown := names.difference(*(node.partition_names for node in nodes.values())):
            raise Problem(f"no node is in a partition {quoted(min(unknown))}", 'check the name with "sinfo"')
        chosen = [node for node in chosen if names & node.partition_names]
    return [node for node in chosen if any(node.gpus.values())]


def _named(nodes: Mapping[str, NodeOffers], nodelist: str) -> list[NodeOffers]:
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
