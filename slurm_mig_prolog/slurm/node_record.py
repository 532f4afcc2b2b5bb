"""What slurmctld says of a node. Live only. The Prolog imports this module, so it stays light."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..errors import Problem, quoted
from .installation import Installation
from .order import wanted_counts
from .task import parse_indices

# Shards and MPS count in the GPUs' order. 22.05 shows their indices, and later versions a share of each
# GPU, as in "shard:(null):1(1/4,0/4)".
_IN_USE = re.compile(r"(?:^|,)(?:gpu|shard|mps):[^,]*?\((?:IDX:([-,0-9]+)|([0-9]+/[0-9/,]+))\)")


class UnknownNode(Problem):
    """slurmctld answers, and has no node of that name."""

    def __init__(self, name: str) -> None:
        super().__init__(f"slurmctld has no node {quoted(name)}", "name one node with --node")


@dataclass(frozen=True)
class NodeRecord:
    name: str
    state: str  # such as "IDLE+DRAIN"
    gpus: dict[str, int]  # by Type, in slurmctld's order
    partitions: str
    memory_mib: int
    reason: str  # why it is drained or down, without who said so and when
    slurmd_started: str  # empty until it registers
    used_indices: frozenset[int] = frozenset()  # the GPUs that jobs hold, or hold shards of

    @property
    def is_out_of_service(self) -> bool:
        """Whether the node takes no new jobs until somebody resumes it."""
        return not {"DRAIN", "DOWN", "FAIL"}.isdisjoint(self.state.replace("*", "").split("+"))


def read_node(slurm: Installation, name: str) -> NodeRecord:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise UnknownNode(name)
    try:
        report = slurm.run("scontrol", "--all", "--details", "show", "node", name)
    except Problem as problem:
        # scontrol exits with 1 whatever went wrong, so ask for the whole list.
        raise (UnknownNode(name) if _is_absent(slurm, name) else problem) from None

    def field(key: str) -> str:
        found = re.search(rf"(?:^|\s){key}=(\S*)", report)
        return found[1] if found else ""

    reason = re.search(r"^ +Reason=(.*?)(?: \[[^][]*@[^][]*\])?$", report, re.MULTILINE)
    return NodeRecord(
        name,
        field("State"),
        wanted_counts(field("Gres")),
        field("Partitions"),
        int(field("RealMemory") or 0),
        reason[1] if reason else "",
        field("SlurmdStartTime").removeprefix("None"),
        indices_in_use(field("GresUsed")),
    )


def indices_in_use(gres_used: str) -> frozenset[int]:
    """From a GresUsed= value such as "gpu:1g.10gb:2(IDX:0,3),gpu:3g.40gb:0(IDX:N/A)"."""
    indices: set[int] = set()
    for ranges, shares in _IN_USE.findall(gres_used):
        if ranges:
            indices.update(parse_indices(ranges))
        else:
            indices.update(i for i, share in enumerate(shares.split(",")) if not share.startswith("0/"))
    return frozenset(indices)


def _is_absent(slurm: Installation, name: str) -> bool:
    return f"\nNodeName={name} " not in "\n" + slurm.run("scontrol", "--all", "show", "node")
