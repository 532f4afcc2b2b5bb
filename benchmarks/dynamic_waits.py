"""Replay one seeded workload on four H100s under three policies, and print the mean waits in minutes.

Usage: PYTHONPATH=.:tests python benchmarks/dynamic_waits.py

The demand flips between small and large slices every two days. The replay is that of layout advise.
The exit status is 1 unless, at load 0.8 and with the five sizes from 1g to 7g, dynamic slices wait
at most a fifth as long as the fixed layout, and 1.25 times as long as with known placements.
"""

import json
import random
import statistics
import sys

from testnode import H100_80, Gpu, Hardware
from workloads import snapshot_text

from slurm_mig_prolog.admin.advise.cards import cards_of, dynamic_models, read_node
from slurm_mig_prolog.admin.advise.history import Job
from slurm_mig_prolog.admin.advise.replay import DynamicGpus, dynamic_waits
from slurm_mig_prolog.admin.advise.search import Search
from slurm_mig_prolog.snapshot.replay import Replay

GPUS, DAYS, SEEDS = 4, 32, (1, 2, 3)
PHASE_MINUTES, MEAN_RUN_MINUTES = 48 * 60, 120
LARGE = {"2g.20gb": 10, "3g.40gb": 40, "4g.40gb": 30, "7g.80gb": 20}
SMALL = {"1g.10gb": 65, "2g.20gb": 30, "3g.40gb": 5}
SMALL_WITH_DOUBLE_MEMORY = {"1g.10gb": 55, "1g.20gb": 15, "2g.20gb": 25, "3g.40gb": 5}
NODE = read_node(Replay(json.loads(snapshot_text(Hardware([Gpu()] * GPUS))), "the node").survey())


def share_of_card(name):
    return max(H100_80.profile(name).compute / 7, H100_80.profile(name).size / 8)


def workload(small, load, seed):
    rng, jobs, now = random.Random(seed), {}, 0.0
    while now < DAYS * 24 * 60:
        demand = LARGE if now // PHASE_MINUTES % 2 else small
        mean_share = sum(share_of_card(name) * part for name, part in demand.items()) / sum(demand.values())
        now += rng.expovariate(load * GPUS / (mean_share * MEAN_RUN_MINUTES))
        (profile,) = rng.choices(list(demand), demand.values())
        minutes = rng.expovariate(1 / MEAN_RUN_MINUTES)
        jobs.setdefault(f"h100_{profile}", []).append(Job(round(now * 60), round(minutes * 60)))
    return jobs


class KnownPlacements(DynamicGpus):
    """A scheduler that starts a job on the first GPU with room for it."""

    def room_for(self, size, geometry, used, held):
        return len(size.free_starts(used))


def mean_waits(jobs):
    """On the best fixed layout, chosen with hindsight; on dynamic slices; and with known placements."""
    (cards,) = cards_of([NODE], jobs, keep=())
    search = Search([cards], jobs, other_needs=(), progress=lambda _: None)
    dynamic = (
        dynamic_waits(jobs, policy(dynamic_models(cards))) for policy in (DynamicGpus, KnownPlacements)
    )
    return [
        total / sum(map(len, jobs.values())) / 60
        for total in (search.wait(search.best()), *map(sum, dynamic))
    ]


def compare(name, small, load):
    """Print a row, and return whether it meets both targets."""
    by_seed = [mean_waits(workload(small, load, seed)) for seed in SEEDS]
    fixed, ours, ideal = map(statistics.mean, zip(*by_seed))
    print(f"{name:13}  {load:4}  {fixed:17.1f}  {ours:14.1f}  {ideal:16.1f}", flush=True)
    return ours <= fixed / 5 and ours <= ideal * 1.25


if __name__ == "__main__":
    print("demand         load  best fixed layout  dynamic slices  known placements")
    met = {load: compare("1g to 7g", SMALL, load) for load in (0.6, 0.8, 0.9)}
    compare("and 1g.20gb", SMALL_WITH_DOUBLE_MEMORY, 0.8)
    sys.exit(not met[0.8])
