"""Counting each Type's devices and waiting jobs, with a few calls to Slurm however large the cluster is."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from ...dynamic.offers import NodeOffers, asked_types, offers_by_node, waiting_jobs
from ...errors import Problem
from ...slurm import hostlist
from ...slurm.installation import Installation
from ...slurm.order import UNTYPED
from ...slurm.partitions import SlurmPartition, read_partitions
from ...slurm.queue import QueuedJob
from ..nodes import choose_gpu_nodes

_SLICE_SIZE = re.compile(r"[0-9]g[._]?([0-9]{1,4})gb", re.IGNORECASE)
_CARD_SIZE = re.compile(r"(?<![0-9])([0-9]{1,4})gb", re.IGNORECASE)


@dataclass(frozen=True)
class Offer:
    """One Type. The fields are those of avail's JSON."""

    type: str | None
    memory_mib: int | None
    free: int
    total: int
    waiting: int
    gres: str
    partition: str | None  # the one to name, if the default partition will not do


@dataclass(frozen=True)
class Availability:
    types: list[Offer]
    waiting_for_any: int  # jobs that name no Type


def read_availability(slurm: Installation, partition: str | None, nodelist: str | None) -> Availability:
    chosen = choose_gpu_nodes(offers_by_node(slurm), partition, nodelist)
    partitions = read_partitions(slurm, with_hidden=partition is not None or nodelist is not None)
    if partition is not None:
        partitions = [each for each in partitions if each.name in partition.split(",")]
    names = {each.name for each in partitions}
    nodes = [node for node in chosen if node.partition_names & names]
    if not nodes:
        raise Problem("Slurm shows you no node with GPUs there", "see \"sinfo -o '%P %N %G'\"")

    nodes_by_type, jobs_by_type = defaultdict(list), defaultdict(list)
    for node in nodes:
        for gpu_type in filter(node.offered_gpus.get, node.offered_gpus):
            nodes_by_type[gpu_type].append(node)
    for job in waiting_jobs(slurm):
        for gpu_type in asked_types(job):
            jobs_by_type[gpu_type].append(job)
    offers = [_offer(kind, nodes_by_type[kind], partitions, jobs_by_type[kind]) for kind in nodes_by_type]
    offers.sort(key=lambda offer: (offer.memory_mib is None, offer.memory_mib or 0, offer.type or ""))
    return Availability(offers, _count_waiting(jobs_by_type[UNTYPED], nodes, partitions))


def memory_in_name(gpu_type: str) -> int | None:
    """In MiB, from a Type such as "h100_80gb_1g.10gb" or "a100_40gb". Slurm knows no GPU's memory."""
    found = _SLICE_SIZE.search(gpu_type) or _CARD_SIZE.search(gpu_type)
    return int(found[1]) * 1024 if found else None


def _offer(
    gpu_type: str, nodes: list[NodeOffers], partitions: list[SlurmPartition], jobs: list[QueuedJob]
) -> Offer:
    running = {partition.name for partition in partitions if partition.is_up}
    free = 0
    free_by_partition: dict[str, int] = defaultdict(int)
    for node in nodes:
        is_open = (
            node.takes_jobs and not node.is_full and not node.is_reserved and node.partition_names & running
        )
        unused = node.unused_gpus[gpu_type] if is_open else 0
        free += unused
        for name in node.partition_names:
            free_by_partition[name] += unused
    best = max(
        (partition for partition in partitions if partition.name in free_by_partition),
        key=lambda partition: (partition.is_up, free_by_partition[partition.name] > 0, partition.is_default),
    )
    return Offer(
        type=gpu_type or None,
        memory_mib=memory_in_name(gpu_type),
        free=free,
        total=sum(node.offered_gpus[gpu_type] for node in nodes),
        waiting=_count_waiting(jobs, nodes, partitions),
        gres=f"gpu:{gpu_type}:1" if gpu_type else "gpu:1",
        partition=None if best.is_default else best.name,
    )


def _count_waiting(jobs: list[QueuedJob], nodes: list[NodeOffers], partitions: list[SlurmPartition]) -> int:
    """The jobs that could start on one of these nodes."""
    names = {node.name for node in nodes}
    queues = {each.name for each in partitions} & {name for node in nodes for name in node.partition_names}
    alike = Counter((job.partitions, job.required_nodes) for job in jobs)
    return sum(
        count
        for (asked, required), count in alike.items()
        if not queues.isdisjoint(asked) and (not required or not names.isdisjoint(_nodes_in(required)))
    )


def _nodes_in(required_nodes: str) -> list[str]:
    """A job's owner wrote this list, and it must not stop the command for everyone."""
    try:
        return hostlist.expand(required_nodes)
    except Problem:
        return []
