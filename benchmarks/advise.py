"""The time and memory of layout advise, on generated clusters and jobs.

Usage: PYTHONPATH=.:tests python benchmarks/advise.py [--jobs 100000] [--nodes 100] [SEED ...]

Each seed draws the card models, today's layouts, the load and the mix of sizes. The time is in CPU seconds
of the whole command. The exit status is 1 past 10 s or 500 MB for each 100,000 jobs.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from testnode import A30, A100_40, H100_80, H200, Gpu, Hardware, Slice
from workloads import random_jobs, sacct_text, snapshot_text

MAIN = "import sys; from slurm_mig_prolog.cli.main import main; sys.exit(main())"
# By the place of each profile in the card's list. An empty one is a whole GPU.
FILLINGS = [[], [0] * 7, [3, 3, 3, 0], [4, 4], [5, 3, 0], [4, 3, 0, 0], [2] * 4]
A30_FILLINGS = [[], [0] * 4, [2, 2], [2, 0, 0]]


def write_cluster(directory, rng, node_count, job_count):
    cards = rng.sample([H100_80, A100_40, H200, A30], rng.choice([1, 1, 2, 3]))
    designs_of_each = rng.choice([1, 3, node_count])
    load = rng.choice([0.6, 0.8, 0.9, 1.1])
    jobs = []
    for first, card in enumerate(cards):
        names = [f"gpu{number:04}" for number in range(first, node_count, len(cards))]
        fillings, gpus = A30_FILLINGS if card is A30 else FILLINGS, rng.choice([4, 8])
        designs = [rng.choices(fillings, k=gpus) for _ in range(designs_of_each)]
        for name in names:
            slices = [[Slice(card.profiles[place].name) for place in one] for one in rng.choice(designs)]
            hardware = Hardware([Gpu(card=card, slices=own) for own in slices])
            (directory / f"{name}.json").write_text(snapshot_text(hardware, name))
        sizes = {
            f"{card.type}_{one.name}": 1 / len(one.starts)
            for one in card.profiles[:-1]
            if "+" not in one.name
        }
        sizes[card.type] = 1
        shares = {kind: rng.uniform(0.1, 1) for kind in sizes}
        for kind, size in sizes.items():
            busy = load * len(names) * gpus * shares[kind] / sum(shares.values()) / size
            widths = (1, 1, 2, 4) if size == 1 else (1,) * 20 + (2,)
            jobs += random_jobs(rng, kind, job_count // len(cards) // len(sizes), busy, 30, widths, names[0])
        for width in rng.choice([(), (2, 4), (2, 4, 8, 16)]):  # on several nodes
            if width < len(names) / 2:
                each, nodes = rng.choice([1, 4]), ",".join(names[:width])
                jobs += random_jobs(rng, card.type, 20, 0.5, 30, [width * each], nodes)
    (directory / "jobs.txt").write_text(sacct_text(sorted(jobs, key=lambda job: job.eligible)))
    return f"{'+'.join(card.type for card in cards):15} {designs_of_each:7} {load:5}"


def measure(directory):
    words = ["layout", "advise", "--json", "--sacct", directory / "jobs.txt", *directory.glob("*.json")]
    process = subprocess.Popen([sys.executable, "-c", MAIN, *words], stdout=subprocess.PIPE)
    report = json.load(process.stdout)
    usage = os.wait4(process.pid, 0)[2]
    return report, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("seeds", metavar="SEED", type=int, nargs="*", default=range(1, 11))
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--nodes", type=int, default=100)
    arguments = parser.parse_args()
    print("seed  cards           layouts  load  changed nodes  seconds     MB")
    is_past_limit = False
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as directory:
            cluster = write_cluster(Path(directory), random.Random(seed), arguments.nodes, arguments.jobs)
            report, seconds, megabytes = measure(Path(directory))
        print(
            f"{seed:4}  {cluster} {len(report['changed_nodes']):14} {seconds:8.1f} {megabytes:6.0f}",
            flush=True,
        )
        is_past_limit |= max(seconds / 10, megabytes / 500) > max(1, arguments.jobs / 100_000)
    sys.exit(is_past_limit)
