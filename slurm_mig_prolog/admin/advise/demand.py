"""What the jobs of one Type need: room for the largest of them, and enough slices for short waits. Pure."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .history import Job
from .replay import fixed_waits

_FEW_STARTS = 200_000  # So many jobs are replayed sooner than the solver answers.


class Need(NamedTuple):
    """That many nodes must each have that many slices of the Type."""

    type: str
    slices: int
    nodes: int

    def is_met(self, counts_by_node: Iterable[int]) -> bool:
        return sum(count >= self.slices for count in counts_by_node) >= self.nodes


def needs_of(kind: str, slices: int, nodes: int) -> set[Need]:
    """sacct does not say how a job's slices were spread over its nodes, so we take it to be evenly."""
    each, rest = divmod(slices, nodes)
    return {Need(kind, each, nodes), Need(kind, each + 1, rest)} if rest else {Need(kind, each, nodes)}


class WaitCurve:
    """The total wait of one Type's jobs, by the number of its slices.

    To replay every number would take too long. But one more slice never makes a job wait longer, so
    each number that was replayed gives a lower bound for all the smaller ones.
    """

    def __init__(self, jobs: Sequence[Job], most: int) -> None:
        # Python compares small numbers faster.
        self._jobs = [(job.eligible - jobs[0].eligible, job.run_time, job.slices) for job in jobs]
        self._fewest = max(job.slices for job in jobs)
        self._counts: list[int] = []  # sorted
        self._waits: dict[int, int] = {}
        is_small = len(jobs) * most <= _FEW_STARTS
        for count in range(self._fewest if is_small else most, most + 1):
            self.at(count)

    def at(self, count: int) -> float:
        if count < self._fewest:
            return math.inf
        if count not in self._waits:
            place = bisect.bisect(self._counts, count)
            around = [self._waits[known] for known in self._counts[max(place - 1, 0) : place + 1]]
            is_flat = len(around) == 2 and around[0] == around[1]
            self._waits[count] = around[0] if is_flat else sum(fixed_waits(self._jobs, count))
            self._counts.insert(place, count)
        return self._waits[count]

    def steps(self) -> dict[int, int]:
        """For each lower bound of the wait, the fewest slices that might reach it."""
        firsts = [self._fewest, *(count + 1 for count in self._counts)]
        return {self._waits[count]: first for count, first in reversed(list(zip(self._counts, firsts)))}

    def refine(self, count: int) -> None:
        """Replay this number, and halve the gaps between the known ones around it."""
        self.at(count)
        place = self._counts.index(count) + 1
        near = [self._fewest - 1, *self._counts][max(place - 2, 0) : place + 3]
        for low, high in zip(near, near[1:]):
            self.at((low + high + 1) // 2)
