"""From nodes and past jobs to the advice. Pure."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from ...errors import Problem
from .cards import Card, Filling, Node, cards_of, count_types, dynamic_models
from .demand import needs_of
from .history import History, Job
from .program import Layout, most_slices
from .replay import DynamicGpus, dynamic_waits, fixed_waits
from .search import Search

NEAR_EQUAL = 0.02  # A layout may wait this much longer than the best, if it changes fewer nodes.
LITTLE_GAIN = 0.05  # of today's wait
# Nobody notices a wait this short: a share of the job's run time, and seconds at most.
UNNOTICED_SHARE, UNNOTICED_SECONDS = 0.01, 60

Jobs = Mapping[str, Sequence[Job]]  # by Type


class Waits(NamedTuple):
    jobs: int
    mean: float | None  # in seconds; None without jobs
    p95: int | None


class Outcome(NamedTuple):
    layout: Layout
    waits: Waits
    by_type: dict[str, Waits]


class Advice(NamedTuple):
    nodes: Sequence[Node]
    jobs: Jobs
    skipped: Counter[str]
    real: Outcome
    current: Outcome  # without the jobs that today's layout has no room for
    advised: Outcome
    dynamic: Waits
    best_mean_wait: float  # even where it gains too little
    unnoticed_wait: float
    unrecorded_types: list[str]

    @property
    def changed_nodes(self) -> list[str]:
        pairs = zip(self.nodes, self.advised.layout)
        return [node.name for node, fillings in pairs if fillings != node.today]

    @property
    def replay_differs(self) -> bool:
        """Whether one of the real and the replayed wait is noticeably more than 1.5 times the other."""
        shorter, longer = sorted((self.real.waits.mean or 0, self.current.waits.mean or 0))
        return longer > 1.5 * shorter + 5 * self.unnoticed_wait


def advise(nodes: Sequence[Node], history: History, progress: Callable[[str], None]) -> Advice:
    unrecorded = unrecorded_types(nodes, history)
    today = [node.today for node in nodes]
    needs = {need for request in history.other_requests for need in needs_of(*request)}
    needs = {need for need in needs if need.is_met(_count_on_each_node(today, need.type))}
    cards = cards_of(nodes, {*history.jobs, *(need.type for need in needs)}, keep=unrecorded)
    skipped = history.skipped.copy()
    offered = {device.type for own in cards for card in own for one in card.choices for device in one}
    known = {kind: own for kind, own in history.jobs.items() if kind in offered}
    skipped["unknown_type"] = _count(history.jobs) - _count(known)

    jobs = _fitting(known, functools.partial(_most_on_each_node, cards))
    search = Search(cards, jobs, needs, progress)
    if not (best := search.best()):
        # The slices have changed since some jobs ran, and the old sizes do not fit beside the new ones.
        jobs = _fitting(known, functools.partial(_count_on_each_node, today))
        search = Search(cards, jobs, needs, progress)
        best = search.best() or today
    skipped["no_room"] = _count(known) - _count(jobs)
    if not jobs:
        raise Problem(
            "no job asked for a Type and number of slices that these nodes can offer",
            'give the snapshots of the nodes that the jobs ran on, and run "mig-resolve check" on them',
        )

    run_time = sum(job.run_time for own in jobs.values() for job in own)
    unnoticed = min(UNNOTICED_SHARE * run_time, UNNOTICED_SECONDS * _count(jobs))
    least = search.wait(best)
    if search.unmet(today) or search.wait(today) - least > max(LITTLE_GAIN * search.wait(today), unnoticed):
        advised = search.fewest_changes(best, least * (1 + NEAR_EQUAL) + unnoticed / 10)
    else:
        advised = today

    progress("Replaying the jobs on dynamic slices")
    gpus = DynamicGpus(dynamic_models(card for own in cards for card in own))
    return Advice(
        nodes,
        jobs,
        +skipped,
        real=_outcome(today, {kind: [job.real_wait for job in own] for kind, own in jobs.items()}),
        current=_replayed(today, jobs),
        advised=_replayed(advised, jobs),
        dynamic=_summary(dynamic_waits(jobs, gpus)),
        best_mean_wait=least / _count(jobs),
        unnoticed_wait=unnoticed / _count(jobs),
        unrecorded_types=unrecorded,
    )


def unrecorded_types(nodes: Iterable[Node], history: History) -> list[str]:
    """Types that look unused, but may be those of the jobs that have none in accounting.

    Jobs from before the first one with a Type do not count: the admin had not yet listed any.
    """
    first = min((job.eligible + job.real_wait for own in history.jobs.values() for job in own), default=0)
    suspects = (node for node in nodes if history.last_without_type.get(node.name, -1) >= first)
    return sorted({kind for node in suspects for kind in count_types(node.today)} - history.recorded_types)


def _most_on_each_node(cards: Iterable[Iterable[Card]], kind: str) -> list[int]:
    return [most_slices((card.choices for card in own), kind) for own in cards]


def _count_on_each_node(layout: Iterable[Iterable[Filling]], kind: str) -> list[int]:
    return [count_types(fillings)[kind] for fillings in layout]


def _fitting(jobs: Jobs, counts_of: Callable[[str], list[int]]) -> Jobs:
    """The jobs that have room on nodes with these counts of their Type."""
    fitting = {}
    for kind, own in jobs.items():
        counts, shapes = counts_of(kind), {(job.slices, job.nodes) for job in own}
        fit = {shape for shape in shapes if all(need.is_met(counts) for need in needs_of(kind, *shape))}
        if fit:
            fitting[kind] = [job for job in own if (job.slices, job.nodes) in fit]
    return fitting


def _replayed(layout: Layout, jobs: Jobs) -> Outcome:
    counts = count_types(filling for fillings in layout for filling in fillings)
    fitting = _fitting(jobs, functools.partial(_count_on_each_node, layout))
    waits = {kind: fixed_waits((job[:3] for job in fitting.get(kind, [])), counts[kind]) for kind in jobs}
    return _outcome(layout, waits)


def _outcome(layout: Layout, waits: Mapping[str, list[int]]) -> Outcome:
    together = _summary([wait for own in waits.values() for wait in own])
    return Outcome(layout, together, {kind: _summary(own) for kind, own in waits.items()})


def _summary(waits: list[int]) -> Waits:
    if not waits:
        return Waits(0, None, None)
    return Waits(len(waits), sum(waits) / len(waits), sorted(waits)[math.ceil(0.95 * len(waits)) - 1])


def _count(jobs: Jobs) -> int:
    return sum(map(len, jobs.values()))
