"""Generated jobs and nodes for layout advise. No real cluster's jobs are among them.

PYTHONPATH=tests .venv/bin/python -m workloads > contrib/examples/generated-jobs.txt
"""

import heapq
import itertools
import json
import math
import random
import time
from typing import NamedTuple

from unit.fakes import FakeMachine

from slurm_mig_prolog.snapshot import FORMAT, VERSION

HEADER = "JobID|Eligible|Start|End|NodeList|AllocTRES\n"
JANUARY_2026 = 1767268800  # at noon


class Job(NamedTuple):
    type: str
    eligible: int
    run_time: int
    slices: int = 1
    nodes: str = "node01"
    wait: int = 0


def sacct_text(jobs):
    """As sacct prints them."""

    def line(number, job):
        moments = itertools.accumulate([JANUARY_2026 + job.eligible, job.wait, job.run_time])
        times = [time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(moment)) for moment in moments]
        typed = f"gres/gpu:{job.type.lower()}={job.slices}," if job.type else ""
        return "|".join([str(number), *times, job.nodes, f"cpu=4,{typed}gres/gpu={job.slices}\n"])

    return HEADER + "".join(itertools.starmap(line, enumerate(jobs, 1001)))


def random_jobs(rng, kind, count, busy_slices, days=30, widths=(1,), nodes="node01"):
    """They keep that many slices busy on average. Most come by day, some in bursts, and a few run long."""
    seconds = days * 86400
    mean_run_time = busy_slices * seconds / count / (sum(widths) / len(widths))
    jobs = []
    while len(jobs) < count:
        eligible = rng.randrange(seconds)
        if rng.random() < 0.65 + 0.35 * math.cos(eligible / 86400 * math.tau):
            for _ in range(rng.choice([1] * 9 + [8])):
                run_time = round(mean_run_time * rng.lognormvariate(-0.5, 1))
                jobs.append(Job(kind, eligible, run_time, rng.choice(widths), nodes))
    return sorted(jobs[:count], key=lambda job: job.eligible)


def served(jobs, slices):
    """Jobs of one Type with the waits that they have on that many slices, if none passes another."""
    running, now, result = [], 0, []
    for job in jobs:
        now = max(now, job.eligible)
        while running and (running[0][0] <= now or sum(held for _, held in running) + job.slices > slices):
            now = max(now, heapq.heappop(running)[0])
        heapq.heappush(running, (now + job.run_time, job.slices))
        result.append(job._replace(wait=now - job.eligible))
    return result


def partitions(hardware):
    """What the driver tells root."""
    return [
        {
            "position": position,
            **{"minor": gpu.minor, "uuid": gpu.uuid, "bus_id": gpu.bus_id, "model": gpu.card.model},
            **dict.fromkeys(("mig", "pending"), gpu.mig if gpu.card.profiles else None),
            "profiles": [
                {
                    **{"name": one.name, "id": one.id, "compute": one.compute, "size": one.size},
                    **{"most": 1 if "+me" in one.name else len(one.starts), "starts": list(one.starts)},
                }
                for one in gpu.card.profiles
                if gpu.mig or not hardware.profiles_need_mig
            ],
            "instances": [
                {
                    **{"profile": one.profile, "start": one.start, "id": one.gi},
                    "compute": [{"size": ci.compute, "id": ci.id} for ci in one.cis],
                }
                for one in gpu.slices
            ],
        }
        for position, gpu in enumerate(hardware.gpus)
    ]


class _Recording(FakeMachine):
    def ask(self, kind, subject, reader, schema):
        answer = super().ask(kind, subject, reader, schema)
        self.answers.setdefault(kind, {})[subject] = answer
        return answer


def snapshot_text(hardware, name="node01", by_root=True, **options):
    """With all that layout advise and layout show ask for."""
    options.setdefault(
        "slurm_conf", f"GresTypes=gpu\nNodeName={name} Gres={options.get('gres', hardware.gres())}\n"
    )
    options.setdefault("gres_conf", hardware.gres_conf(name))
    facts = {("hostname", ""): name, **({("partitions", ""): partitions(hardware)} if by_root else {})}
    machine = _Recording(hardware, facts=facts, **options)
    machine.answers = {}
    for words in (["list"], ["gres-conf"], ["layout", "profiles"]):
        machine.command(*words)
    document = {"format": FORMAT, "version": VERSION, "node": name, "slurm_conf": None, "failures": {}}
    return json.dumps({**document, "facts": machine.answers})


def demo_jobs():
    """For the reference node, whose users want more medium slices and fewer small ones than it has."""
    rng = random.Random(1)
    demand = {
        "1g.10gb": (150, 1.5, 8),
        "2g.20gb": (150, 1.2, 3),
        "3g.40gb": (150, 1.4, 2),
        "7g.80gb": (50, 0.3, 1),
    }
    jobs = [
        job
        for profile, (count, busy, slices) in demand.items()
        for job in served(random_jobs(rng, f"H100_{profile}", count, busy, days=14), slices)
    ]
    return sorted(jobs, key=lambda job: job.eligible)


if __name__ == "__main__":
    print(sacct_text(demo_jobs()), end="")
