"""What slurmctld says of a node. Live only. The Prolog imports this module, so it stays light."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ..errors import Problem, quoted
from .gres_conf import PAD_PARTITION, SIZE_GRES, is_dynamic_type
from .installation import Installation
from .order import UNTYPED, wanted_counts
from .task import parse_indices

# One entry of GresUsed=. Shards and MPS count in the GPUs' order. 22.05 shows their indices, and later
# versions a share of each GPU of the Type, as in "shard:a100:1(1/4,0/4)".
_IN_USE = re.compile(
    r"(?:^|,)(?P<name>gpu|shard|mps)(?::(?P<type>[^:,]+))?:(?P<count>[0-9]+)"
    r"(?:\((?:IDX:(?P<ranges>[-,0-9]+)|(?P<shares>[0-9]+/[0-9/,]+))\))?"
)
_FIELD = re.compile(r"(?:^|\s)(\w+)=(\S*)")
_REASON = re.compile(r"^ +Reason=(.*?)(?: \[[^][]*@[^][]*\])?$", re.MULTILINE)

_OUT_OF_SERVICE = frozenset(("DOWN", "DRAIN", "FAIL"))
_TAKES_NO_JOBS = _OUT_OF_SERVICE | {"FUTURE", "INVALID_REG", "NOT_RESPONDING", "UNKNOWN"}


class UnknownNode(Problem):
    """slurmctld answers, and has no node of that name."""

    def __init__(self, name: str) -> None:
        super().__init__(f"slurmctld has no node {quoted(name)}", 'check the name with "sinfo -N"')


@dataclass(frozen=True)
class NodeRecord:
    name: str
    state: str  # such as "IDLE+DRAIN"
    gpus: dict[str, int]  # by Type, in slurmctld's order
    partitions: str  # those for users' jobs
    memory_mib: int
    reason: str  # why it is drained or down, without who said so and when
    slurmd_started: str  # empty until it registers
    # The GPUs that jobs hold, or hold shards of. All of them where slurmctld only gives a count.
    used_indices: frozenset[int] = frozenset()
    used_gpus: Mapping[str, int] = field(default_factory=dict)  # how many those really are, by Type
    free_cpus: int = 0
    free_memory_mib: int = 0
    sizes: Mapping[str, int] = field(default_factory=dict)  # the shards of each size of dynamic slice
    free_shards: tuple[int, ...] = ()  # of each dynamic GPU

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
    def offered_gpus(self) -> dict[str, int]:
        """By the Types that users ask for. Dynamic GPUs count once for each size, as if cut into that."""
        fixed = {
            kind: count for kind, count in self.gpus.items() if not (self.sizes and is_dynamic_type(kind))
        }
        return fixed | self._as_slices([max(self.sizes.values(), default=0)] * len(self.free_shards))

    @property
    def unused_gpus(self) -> dict[str, int]:
        unused = {kind: max(n - self.used_gpus.get(kind, 0), 0) for kind, n in self.offered_gpus.items()}
        return unused | self._as_slices(self.free_shards)

    def _as_slices(self, shards_by_gpu: Sequence[int]) -> dict[str, int]:
        return {
            kind: sum(shards // each for shards in shards_by_gpu) for kind, each in self.sizes.items() if each
        }


def read_node(slurm: Installation, name: str) -> NodeRecord:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise UnknownNode(name)
    try:
        return _parse(slurm.run("scontrol", "--all", "--details", "show", "node", name))
    except Problem as problem:
        # scontrol exits with 1 whatever went wrong, so ask for the whole list.
        raise (problem if name in read_nodes(slurm) else UnknownNode(name)) from None


def read_nodes(slurm: Installation) -> dict[str, NodeRecord]:
    """Every node by its name, with one call of scontrol."""
    report = slurm.run("scontrol", "--all", "--details", "show", "node")
    records = map(_parse, re.split(r"^(?=NodeName=)", report, flags=re.MULTILINE)[1:])
    return {record.name: record for record in records}


def _parse(report: str) -> NodeRecord:
    # The first of each key counts. Reason= and Comment= come last, and may hold any text.
    fields = dict(reversed(_FIELD.findall(report)))

    def number(key: str) -> int:
        return int(fields.get(key) or 0)

    gpus, gres_used = wanted_counts(fields.get("Gres", "")), fields.get("GresUsed", "")
    used_gpus: Counter[str] = Counter()
    used_indices: set[int] = set()
    for kind, count, indices in _gpus_in_use(gres_used):
        used_gpus[UNTYPED if UNTYPED in gpus else kind] += count
        used_indices.update(indices or range(sum(gpus.values())))
    sizes = wanted_counts(fields.get("Gres", ""), SIZE_GRES)
    reason = _REASON.search(report)
    return NodeRecord(
        name=fields.get("NodeName", ""),
        state=fields.get("State", ""),
        gpus=gpus,
        partitions=",".join(
            name for name in fields.get("Partitions", "").split(",") if name != PAD_PARTITION
        ),
        memory_mib=number("RealMemory"),
        reason=reason[1] if reason else "",
        slurmd_started=fields.get("SlurmdStartTime", "").removeprefix("None"),
        used_indices=frozenset(used_indices),
        used_gpus=used_gpus,
        free_cpus=(number("CPUEfctv") or number("CPUTot")) - number("CPUAlloc"),
        free_memory_mib=number("RealMemory") - number("MemSpecLimit") - number("AllocMem"),
        sizes=sizes,
        free_shards=tuple(_free_shards(gres_used, gpus, max(sizes.values()))) if sizes else (),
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
            indices = [index for index, share in shares if not share.startswith("0/")]
            first_index[entry["name"]] += len(shares)
        if int(entry["count"]):
            count = int(entry["count"]) if entry["name"] == "gpu" else len(indices) or 1
            yield entry["type"] or UNTYPED, count, indices


def _free_shards(gres_used: str, gpus: Mapping[str, int], shards_of_a_gpu: int) -> Iterator[int]:
    used = {(entry["name"], entry["type"]): int(entry["count"]) for entry in _IN_USE.finditer(gres_used)}
    for kind in filter(is_dynamic_type, gpus):
        yield 0 if used.get(("gpu", kind)) else shards_of_a_gpu - used.get(("shard", kind), 0)
