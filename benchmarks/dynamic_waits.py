"""Replay one seeded workload on four H100s under three policies, and print the mean waits in minutes.

Usage: PYTHONPATH=.:tests python benchmarks/dynamic_waits.py

The demand flips between small and large slices every two days. Each policy starts the oldest job that
fits, so a job may pass one that does not.
The exit status is 1 unless, at load 0.8 and with the five sizes from 1g to 7g, dynamic slices wait
at most a fifth as long as the fixed layout, and 1.25 times as long as with known placements.
"""

import heapq
import itertools
import math
import random
import statistics
import sys
from collections import Counter, deque
from typing import NamedTuple

from testnode.cards import H100_80

from slurm_mig_prolog.dynamic.geometry import derive_geometry
from slurm_mig_prolog.nvidia.partitions import Profile

GPUS, DAYS, SEEDS = 4, 32, (1, 2, 3)
PHASE_MINUTES, MEAN_RUN_MINUTES = 48 * 60, 120
LARGE = {"2g.20gb": 10, "3g.40gb": 40, "4g.40gb": 30, "7g.80gb": 20}
SMALL = {"1g.10gb": 65, "2g.20gb": 30, "3g.40gb": 5}
SMALL_WITH_DOUBLE_MEMORY = {"1g.10gb": 55, "1g.20gb": 15, "2g.20gb": 25, "3g.40gb": 5}
PROFILES = {
    p.name: Profile(p.name, p.id, p.compute, len(p.starts), p.size, list(p.starts)) for p in H100_80.profiles
}
GEOMETRY = derive_geometry(PROFILES.values())
SIZES = {size.profile: size for size in GEOMETRY.sizes}


class Job(NamedTuple):
    submitted: float
    profile: str
    minutes: float


def share_of_card(name):
    return max(PROFILES[name].compute / 7, PROFILES[name].size / 8)


def workload(small, load, seed):
    rng, jobs, now = random.Random(seed), [], 0.0
    while now < DAYS * 24 * 60:
        demand = LARGE if now // PHASE_MINUTES % 2 else small
        mean_share = sum(share_of_card(name) * part for name, part in demand.items()) / sum(demand.values())
        now += rng.expovariate(load * GPUS / (mean_share * MEAN_RUN_MINUTES))
        (profile,) = rng.choices(list(demand), demand.values())
        jobs.append(Job(now, profile, rng.expovariate(1 / MEAN_RUN_MINUTES)))
    return jobs


class FixedLayout:
    """Kinder than Slurm: a job takes a larger slice if none of its size is free."""

    def __init__(self, slices):
        self.free = Counter(slices)

    def start(self, profile):
        names = list(SIZES)
        for name in names[names.index(profile) :]:
            if self.free[name]:
                self.free[name] -= 1
                return name
        return None

    def end(self, name):
        self.free[name] += 1


class KnownPlacements:
    """A scheduler that starts a job on the first GPU with room for it."""

    def __init__(self):
        self.used = [0] * GPUS

    def start(self, profile):
        size = SIZES[profile]
        for gpu, used in enumerate(self.used):
            if self.admits(gpu, size):
                mask = size.mask(GEOMETRY.best_start(size, used))
                self.used[gpu] |= mask
                return gpu, size, mask
        return None

    def admits(self, gpu, size):
        return bool(size.free_starts(self.used[gpu]))

    def end(self, placed):
        gpu, _, mask = placed
        self.used[gpu] &= ~mask


class ShardsAndPads(KnownPlacements):
    """Slurm sees only the free shards. Each hook sets the pad of the job's GPU."""

    def __init__(self):
        super().__init__()
        self.held = [0] * GPUS

    def admits(self, gpu, size):
        pad = GEOMETRY.pad(self.used[gpu], self.held[gpu])
        return size.shards <= GEOMETRY.shards - self.held[gpu] - pad

    def start(self, profile):
        if placed := super().start(profile):
            self.held[placed[0]] += placed[1].shards
        return placed

    def end(self, placed):
        super().end(placed)
        self.held[placed[0]] -= placed[1].shards


def mean_wait(jobs, policy, give_up_at=math.inf):
    arrivals, running, waited, started = deque(jobs), [], 0.0, 0
    queues = {name: deque() for name in SIZES}
    while arrivals or running:
        if waited / len(jobs) > give_up_at:
            return math.inf
        if running and (not arrivals or running[0][0] <= arrivals[0].submitted):
            now, _, placed = heapq.heappop(running)
            policy.end(placed)
        else:
            now = arrivals[0].submitted
            queues[arrivals[0].profile].append(arrivals.popleft())
        candidates = [queue for queue in queues.values() if queue]
        while candidates:
            queue = min(candidates, key=lambda queue: queue[0].submitted)
            if (placed := policy.start(queue[0].profile)) is not None:
                job = queue.popleft()
                waited, started = waited + now - job.submitted, started + 1
                heapq.heappush(running, (now + job.minutes, started, placed))
            if placed is None or not queue:
                candidates.remove(queue)
    assert started == len(jobs)
    return waited / len(jobs)


def full_cards(sizes, used=0, slices=()):
    """Each set of slices that leaves no room on a card."""
    moves = [(size, start) for size in sizes for start in size.free_starts(used)]
    if not moves:
        return {tuple(sorted(slices))}
    leftmost = min(start for _, start in moves)
    return {
        card
        for size, start in moves
        if start == leftmost
        for card in full_cards(sizes, used | size.mask(start), (*slices, size.profile))
    }


def best_fixed_wait(jobs):
    """With hindsight. One GPU must stay whole, or the largest jobs would never run."""
    sizes = [SIZES[name] for name in {job.profile for job in jobs}]
    others = itertools.combinations_with_replacement(sorted(full_cards(sizes)), GPUS - 1)
    layouts = {tuple(sorted(itertools.chain(["7g.80gb"], *cards))) for cards in others}
    best = math.inf
    for layout in sorted(layouts, key=len):
        best = min(best, mean_wait(jobs, FixedLayout(layout), give_up_at=best))
    return best


def compare(name, small, load):
    """Print a row, and return whether it meets both targets."""
    workloads = [workload(small, load, seed) for seed in SEEDS]
    fixed = statistics.mean(map(best_fixed_wait, workloads))
    ours = statistics.mean(mean_wait(jobs, ShardsAndPads()) for jobs in workloads)
    ideal = statistics.mean(mean_wait(jobs, KnownPlacements()) for jobs in workloads)
    print(f"{name:13}  {load:4}  {fixed:17.1f}  {ours:14.1f}  {ideal:16.1f}", flush=True)
    return ours <= fixed / 5 and ours <= ideal * 1.25


if __name__ == "__main__":
    print("demand         load  best fixed layout  dynamic slices  known placements")
    met = {load: compare("1g to 7g", SMALL, load) for load in (0.6, 0.8, 0.9)}
    compare("and 1g.20gb", SMALL_WITH_DOUBLE_MEMORY, 0.8)
    sys.exit(not met[0.8])
