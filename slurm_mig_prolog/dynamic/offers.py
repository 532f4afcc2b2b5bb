"""What a node offers and a job asks for, in the Types that users write. They never see shards or pads."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from ..slurm.installation import Installation
from ..slurm.node_record import NodeRecord, read_node, read_nodes
from ..slurm.queue import QueuedJob, read_jobs
from .gres import offered_sizes
from .names import PAD_PARTITION, SIZE_GRES, is_dynamic_type


class NodeOffers(NodeRecord):
    """Any node, with only the partitions that are for users' jobs."""

    @classmethod
    def of(cls, node: NodeRecord) -> NodeOffers:
        partitions = (name for name in node.partitions.split(",") if name != PAD_PARTITION)
        return cls(*node._replace(partitions=",".join(partitions)))

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The shards of each size of dynamic slice."""
        return offered_sizes(self.gres)

    @cached_property
    def free_shards(self) -> list[int]:
        """Of each dynamic GPU."""
        drained = self.types_at(self.drained_indices)
        return [
            0
            if self.gres_used.get(("gpu", kind)) or drained[kind]
            else max(self.sizes.values()) - self.gres_used.get(("shard", kind), 0)
            for kind in self.gpus
            if self.sizes and is_dynamic_type(kind)
        ]

    @cached_property
    def offered_gpus(self) -> dict[str, int]:
        """Dynamic GPUs count once for each size, as if cut into that."""
        fixed = {
            kind: count for kind, count in self.gpus.items() if not (self.sizes and is_dynamic_type(kind))
        }
        return fixed | self._as_slices([max(self.sizes.values(), default=0)] * len(self.free_shards))

    @cached_property
    def unused_gpus(self) -> dict[str, int]:
        """Those that a new job can get."""
        taken = Counter(self.used_gpus) + self.drained_gpus
        unused = {kind: max(count - taken[kind], 0) for kind, count in self.offered_gpus.items()}
        return unused | self._as_slices(self.free_shards)

    def _as_slices(self, shards_by_gpu: Sequence[int]) -> dict[str, int]:
        return {
            kind: sum(shards // each for shards in shards_by_gpu) for kind, each in self.sizes.items() if each
        }


def offers_of(slurm: Installation, node: str) -> NodeOffers:
    return NodeOffers.of(read_node(slurm, node))


def offers_by_node(slurm: Installation) -> dict[str, NodeOffers]:
    return {name: NodeOffers.of(node) for name, node in read_nodes(slurm).items()}


def asked_types(job: QueuedJob) -> frozenset[str]:
    """The filter has turned a request for a size into one for shards and a migsize."""
    return job.types_of("gpu", SIZE_GRES)


def waiting_jobs(slurm: Installation) -> list[QueuedJob]:
    """The pending jobs that ask for GPUs, held ones too. Each task of an array is a job: 7_1, 7_2."""
    return [job for job in read_jobs(slurm, "--states=PD", "--array") if asked_types(job)]
