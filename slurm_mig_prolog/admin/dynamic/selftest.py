"""Which jobs selftest runs on a node. Dynamic sizes share their GPUs, so they cannot all run at once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from ...dynamic.offers import NodeOffers


def to_test(node: NodeOffers, counts: Mapping[str, int]) -> Counter[str]:
    """Every fixed device, and one dynamic slice of each size. The largest size tests each GPU."""
    smaller = _smaller_sizes(node)
    return Counter({kind: min(count, 1) if kind in smaller else count for kind, count in counts.items()})


def rounds_of(node: NodeOffers) -> list[list[str]]:
    """The Types of the jobs that run at once. The smaller dynamic sizes follow, as they fit on one GPU."""
    wanted = to_test(node, node.unused_gpus)
    smaller = [kind for kind in _smaller_sizes(node) if wanted.pop(kind)]
    rounds, room = [list(wanted.elements())], 0
    for kind in reversed(smaller):
        if node.sizes[kind] > room:
            rounds.append([])
            room = max(node.free_shards)
        rounds[-1].append(kind)
        room -= node.sizes[kind]
    return rounds


def _smaller_sizes(node: NodeOffers) -> list[str]:
    return sorted(node.sizes, key=node.sizes.__getitem__)[:-1]
