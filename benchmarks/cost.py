"""What the hooks cost, on the test node with 56 slices. Exits 1 where a limit is passed.

Run it by scripts/benchmark, as root on an idle machine. docs/performance.md has the method and the figures.
"""

import argparse
import json
import statistics
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from testnode import FIFTY_SIX, Cluster, host

TASK_PROLOG, PYTHON, EMPTY = "/opt/mig/bin/mig-task-prolog", "/opt/mig/bin/python", "/srv/empty"
ONE = "--gres=gpu:1"
LISTING = """\
import pynvml as nvml
nvml.nvmlInit()
for gpu in map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount())):
    for slot in range(nvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
        print(nvml.nvmlDeviceGetUUID(nvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, slot)))
nvml.nvmlShutdown()
"""
FILES = {
    "/srv/turns.py": Path(__file__).with_name("turns.py").read_text(),
    EMPTY: "#!/bin/sh\n",
    "/srv/listing.py": LISTING,
}
# The TaskProlog reads its parent's title, so the timer takes that of the step's slurmstepd.
TIMER = 'PYTHONHOME=/usr exec -a "slurmstepd: [$SLURM_JOB_ID.$SLURM_STEP_ID]" python3 < /srv/turns.py'
SITES = {
    "ours": {"hooks": "all"},
    "empty scripts": {"hooks": None, "slurm_conf": f"TaskProlog={EMPTY}\nProlog={EMPTY}\nEpilog={EMPTY}"},
    "TaskProlog= alone": {"hooks": "task"},
    "AutoDetect=nvml, no hooks": {
        "hooks": None,
        "nvml_plugin": True,
        "gres_conf": "AutoDetect=nvml\n",
        "gres": FIFTY_SIX.gres(autodetect=True),
    },
}
SRUNS = {"A one-task srun": ([ONE], 1.2), "A 56-task srun": (["-n56", "--gpus-per-task=1"], 1.4)}


class Benchmark:
    def __init__(self, slurm, confinement, rounds, other_nodes):
        self.slurm, self.confinement, self.rounds, self.other_nodes = slurm, confinement, rounds, other_nodes
        self.within_limits = True

    def cluster(self, **options):
        cluster = Cluster(
            self.slurm, self.confinement, hardware=FIFTY_SIX, files=FILES, start=False, **options
        )
        names = [f"gpu{number:05}" for number in range(self.other_nodes)]
        others = {
            "slurm.conf": "NodeName={} NodeAddr=127.0.0.99 State=FUTURE CPUs=112 Gres=gpu:h100:4\n",
            "gres.conf": "NodeName={} Name=gpu Type=h100 File=/dev/nvidia[0-3]\n",
        }
        for file, line in others.items():
            path = f"/etc/slurm/{file}"
            cluster.write(path, cluster.read(path) + "".join(map(line.format, names)))
        cluster.start()
        cluster.driver.log_calls(on=False)
        return cluster

    def turns(self, cluster, *request, **cases):
        """Times inside a real step, so that the hook sees Slurm's variables and cgroup."""
        env = {"ROUNDS": str(self.rounds), "CASES": json.dumps(cases)}
        return json.loads(cluster.srun(*request, command=TIMER, env=env, timeout=600).stdout)

    def report(self, name, value, limit, unit="", note=""):
        self.within_limits &= value <= limit
        verdict = "" if value <= limit else "OVER"
        print(f"{name:48}{value:7.3g} {unit:2} at most {limit:<5}{verdict:5}{note}", flush=True)

    def ratio(self, name, ours, baseline, limit):
        self.report(name, ours / baseline, limit, "x", f"{ours * 1e3:.2f} ms against {baseline * 1e3:.2f} ms")

    def tasks(self):
        with self.cluster(hooks="all") as cluster:
            for name, request, limit in (("A GPU task", [ONE], 3.5), ("A task without GPUs", [], 1.3)):
                times = self.turns(cluster, *request, ours=[TASK_PROLOG], empty=[EMPTY])
                self.ratio(name, times["ours"], times["empty"], limit)
                if request:
                    ratio = times["ours exits"] / times["empty exits"]
                    print(f"  {'without waiting for logger':46}{ratio:7.3g} x")
            cluster.driver.log_calls()
            for request, _ in SRUNS.values():
                cluster.srun(*request)
            self.report("Driver initialisations by later jobs", cluster.driver.initialisations, 0)

    def alone(self):
        with self.cluster(hooks="task") as cluster:
            # The whole node, so that the cgroup hides no slice from either.
            times = self.turns(cluster, "--gres=gpu:56", ours=[TASK_PROLOG], bare=[PYTHON, "/srv/listing.py"])
            self.ratio("A GPU task with TaskProlog= alone", times["ours"], times["bare"], 1.5)

    def sruns(self):
        times = {(job, site): [] for job in SRUNS for site in SITES}
        with ExitStack() as stack:
            clusters = {site: stack.enter_context(self.cluster(**options)) for site, options in SITES.items()}
            for _ in range(max(self.rounds // 12, 3)):
                for job, site in times:
                    cases = json.dumps({"srun": ["/usr/bin/srun", *SRUNS[job][0], "/bin/true"]})
                    env = {"ROUNDS": "1", "CASES": cases}
                    done = clusters[site].run([PYTHON, "/srv/turns.py"], user="user", env=env, check=True)
                    times[job, site].append(json.loads(done.stdout)["srun"])
                    time.sleep(0.2)  # The job's end would take time from the next cluster.
        for job, (_, limit) in SRUNS.items():
            ours, empty, *others = (statistics.median(times[job, site]) for site in SITES)
            self.ratio(job, ours, empty, limit)
            for site, taken in zip(list(SITES)[2:], others):
                print(f"  {site:46}{taken / empty:7.3g} x {'':20}{taken * 1e3:.2f} ms")


def main():
    parts = ["tasks", "alone", "sruns"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slurm", default="24.11")
    parser.add_argument("--confinement", default="v2", choices=["none", "v1", "v2"])
    parser.add_argument("--other-nodes", type=int, default=0, help="lines to add to slurm.conf and gres.conf")
    parser.add_argument("--rounds", type=int, default=150)
    parser.add_argument("--only", choices=parts, action="append")
    arguments = parser.parse_args()
    if reason := host.why_no_test_node():
        sys.exit(reason)
    benchmark = Benchmark(arguments.slurm, arguments.confinement, arguments.rounds, arguments.other_nodes)
    for part in arguments.only or parts:
        getattr(benchmark, part)()
    return 0 if benchmark.within_limits else 1


if __name__ == "__main__":
    sys.exit(main())
