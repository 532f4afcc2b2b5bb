"""What slurmctld says of a node. Live only. The Prolog imports this module, so it stays light."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ..errors import Problem, quoted
from .installation import Installation
from .order import UNTYPED, wanted_counts
from .task import parse_indices

# One entry of GresUsed=. Shards and MPS count in the GPUs' order. 22.05 shows their indices, and later
# versions a share of each GPU of the Type, as in "shard:a100:1(1/4,0/4)". A share is "-/4" where a job
# holds the whole GPU, and "d/4" or "d1/4" where the GPU is drained.
_IN_USE = re.compile(
    r"(?:^|,)(?P<name>gpu|shard|mps)(?::(?P<type>[^:,]+))?:(?P<count>[0-9]+)"
    r"(?:\((?:IDX:(?P<ranges>[-,0-9]+)|(?P<shares>[-d0-9]+/[-d0-9/,]+))\))?"
)
# One entry of 26.11's DrainedTRES=, such as "gres/gpu(IDX:0,2-3)(the reason)".
_DRAINED = re.compile(r"(?:^|\),)gres/gpu(?::[^(]+)?\(IDX:([-,0-9]+)\)\(")
# These come last in a record. scontrol prints them as they are, so they may span lines.
_FREE_TEXT = re.compile(r"^   (?=(?:Reason|Comment|Extra|InstanceId|InstanceType)=)", re.MULTILINE)
# These values may hold spaces, and fill their line.
_WHOLE_LINE = ("AvailableFeatures=", "ActiveFeatures=", "OS=", "DrainedTRES=")
_REASON = re.compile(r"Reason=(.*?)(?: \[[^][]*@[^][]*\])?$", re.MULTILINE)
_NODE_NAME = re.compile(r"\w[\w.-]*")

_OUT_OF_SERVICE = frozenset(("DOWN", "DRAIN", "FAIL"))
_TAKES_NO_JOBS = _OUT_OF_SERVICE | {"FUTURE", "INVALID_REG", "NOT_RESPONDING", "UNKNOWN"}


class UnknownNode(Problem):
    """slurmctld answers, and has no node of that name."""

    def __init__(self, name: str) -> None:
        super().__init__(f"slurmctld has no node {quoted(name)}", 'check the name with "sinfo -N"')


class NodeRecord(NamedTuple):
    name: str
    state: str  # such as "IDLE+DRAIN"
    gres: str
    gpus: dict[str, int]  # by Type, in slurmctld's order
    partitions: str
    memory_mib: int
    reason: str  # why it is drained or down, without who said so and when
    slurmd_started: str  # empty until it registers
    # The GPUs that jobs hold, or hold shards of. All of them where slurmctld only gives a count.
    used_indices: frozenset[int]
    used_gpus: Counter[str]  # how many those really are, by Type
    gres_used: dict[tuple[str, str], int]  # by resource and Type, as in ("shard", "a100")
    drained_indices: frozenset[int]
    free_cpus: int
    free_memory_mib: int

    @property
    def flags(self) -> set[str]:
        """The parts of the state. A star means that the node does not respond."""
        return set(self.state.replace("*", "+NOT_RESPONDING").split("+"))

    @property
    def is_out_of_service(self) -> bool:
        """Whether the node takes no new jobs until somebody resumes it."""
        return bool(self.flags & _OUT_OF_SERVICE)

    @property
    def takes_jobs(self) -> bool:
        """A node that is powered down does: Slurm starts it."""
        return not self.flags & _TAKES_NO_JOBS

    @property
    def is_reserved(self) -> bool:
        return bool(self.flags & {"MAINTENANCE", "MAINT", "RESERVED"})

    @property
    def partition_names(self) -> set[str]:
        return set(self.partitions.split(","))

    @property
    def is_full(self) -> bool:
        """Whether jobs hold all its CPUs or all its memory, so that no other job can use its GPUs."""
        return self.free_cpus <= 0 or self.free_memory_mib <= 0

    @property
    def drained_gpus(self) -> Counter[str]:
        """Those that no job holds, by Type."""
        return self.types_at(self.drained_indices - self.used_indices)

    def types_at(self, indices: Collection[int]) -> Counter[str]:
        """The indices run through the Types in the order of Gres=."""
        types = enumerate(Counter(self.gpus).elements()) if indices else ()
        return Counter(kind for index, kind in types if index in indices)


def read_node(slurm: Installation, name: str) -> NodeRecord:
    if not _NODE_NAME.fullmatch(name):
        raise UnknownNode(name)
    try:
        return _parse(slurm.show("node", name))
    except Problem as problem:
        # scontrol exits with 1 whatever went wrong, so ask for the whole list.
        raise (problem if name in read_nodes(slurm) else UnknownNode(name)) from None


def read_nodes(slurm: Installation) -> dict[str, NodeRecord]:
    """Every node by its name, with a few calls however many there are."""
    report = slurm.show("node")
    texts = re.split(r"^(?=NodeName=)", report, flags=re.MULTILINE)[1:]
    names = [_fields(text)["NodeName"] for text in texts]
    doubtful = set()
    if _FREE_TEXT.search(report):
        # A comment may look like another record. sinfo's list has no free text, but lacks a node
        # that is in no partition. So we ask again about each name that it lacks, or that comes twice.
        real = set(slurm.run("sinfo", "--noheader", "--all", "--local", "--Node", "--format=%N").split())
        doubtful = {name for name, count in Counter(names).items() if count > 1 or name not in real}
    nodes = {}
    for name, text in dict(zip(names, texts)).items():
        if name not in doubtful:
            nodes[name] = _parse(text)
        elif _NODE_NAME.fullmatch(name):
            with contextlib.suppress(Problem):
                nodes[name] = _parse(slurm.show("node", name))
    return nodes


def _fields(report: str) -> dict[str, str]:
    """The fields of the first record, up to its free text. Of that, only the reason's first line."""
    fixed, *free = _FREE_TEXT.split(report, maxsplit=1)
    fields: dict[str, str] = {}
    for line in map(str.lstrip, fixed.split("\n")):
        for word in [line] if line.startswith(_WHOLE_LINE) else line.split():
            key, _, value = word.partition("=")
            fields.setdefault(key, value)
    if free and (reason := _REASON.match(free[0])):
        fields["Reason"] = reason[1]
    # Slurm 26.11 does not document whether this line comes before the free text.
    if "DEGRADED" in fields.get("State", "") and (drained := re.search(r"\n   DrainedTRES=(.*)", report)):
        fields["DrainedTRES"] = drained[1]
    return fields


def _parse(report: str) -> NodeRecord:
    fields = _fields(report)

    def number(key: str) -> int:
        return int(fields.get(key) or 0)

    gpus, gres_used = wanted_counts(fields.get("Gres", "")), fields.get("GresUsed", "")
    used_gpus: Counter[str] = Counter()
    used_indices: set[int] = set()
    for kind, count, indices in _gpus_in_use(gres_used):
        used_gpus[UNTYPED if UNTYPED in gpus else kind] += count
        used_indices.update(indices or range(sum(gpus.values())))
    drained = _DRAINED.findall(fields.get("DrainedTRES", ""))
    return NodeRecord(
        name=fields.get("NodeName", ""),
        state=fields.get("State", ""),
        gres=fields.get("Gres", ""),
        gpus=gpus,
        partitions=fields.get("Partitions", ""),
        memory_mib=number("RealMemory"),
        reason=fields.get("Reason", ""),
        slurmd_started=fields.get("SlurmdStartTime", "").removeprefix("None"),
        used_indices=frozenset(used_indices),
        used_gpus=used_gpus,
        gres_used={
            (entry["name"], entry["type"]): int(entry["count"]) for entry in _IN_USE.finditer(gres_used)
        },
        drained_indices=frozenset(index for ranges in drained for index in parse_indices(ranges)),
        free_cpus=(number("CPUEfctv") or number("CPUTot")) - number("CPUAlloc"),
        free_memory_mib=number("RealMemory") - number("MemSpecLimit") - number("AllocMem"),
    )


def _gpus_in_use(gres_used: str) -> Iterator[tuple[str, int, list[int]]]:
    """(Type, count, indices) from a value such as "gpu:1g.10gb:2(IDX:0,3),gpu:3g.40gb:0(IDX:N/A)".

    Under an untyped Gres=, slurmctld may write only "gpu:2". The indices are then empty.
    """
    first_index: Counter[str] = Counter()
    for entry in _IN_USE.finditer(gres_used):
        indices = parse_indices(entry["ranges"]) if entry["ranges"] else []
        if entry["shares"]:
            shares = list(enumerate(entry["shares"].split(","), first_index[entry["name"]]))
            indices = [index for index, share in shares if re.match(r"d?[1-9]", share)]
            first_index[entry["name"]] += len(shares)
        if int(entry["count"]):
            count = int(entry["count"]) if entry["name"] == "gpu" else len(indices) or 1
            yield entry["type"] or UNTYPED, count, indices
