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
from typing import NamedTuple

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
MIG_PROLOG = "/opt/mig/bin/mig-prolog"
AUTODETECT = {"nvml_plugin": True, "gres_conf": "AutoDetect=nvml\n", "gres": FIFTY_SIX.gres(autodetect=True)}
SPREAD = {"MIG_RESOLVE_SPREAD": "1"}


class Site(NamedTuple):
    options: dict
    has_limits: bool = False
    spreads: bool = False


def with_only(**scripts):
    return Site({"hooks": None, "slurm_conf": "\n".join(f"{key}={path}" for key, path in scripts.items())})


# In each comparison, the first site is the baseline.
SETUPS = {
    "empty scripts": with_only(TaskProlog=EMPTY, Prolog=EMPTY, Epilog=EMPTY),
    "all three hooks": Site({"hooks": "all"}, has_limits=True),
    "the plugin, Prolog= and Epilog=": Site({"hooks": "plugin"}, has_limits=True),
    "all three hooks, AutoDetect=nvml": Site({"hooks": "all", **AUTODETECT}),
    "all three hooks, Spread": Site({"hooks": "all"}, spreads=True),
    "TaskProlog= alone": Site({"hooks": "task"}),
    "the plugin alone": Site({"hooks": "plugin-alone"}),
    "AutoDetect=nvml, no hooks": Site({"hooks": None, **AUTODETECT}),
}
SINGLE_HOOKS = {
    "no hook": Site({"hooks": None}),
    "an empty Prolog=": with_only(Prolog=EMPTY),
    "our Prolog=": with_only(Prolog=MIG_PROLOG),
    "an empty Epilog=": with_only(Epilog=EMPTY),
    "our Epilog=": with_only(Epilog=MIG_PROLOG),
}


class Srun(NamedTuple):
    name: str
    request: list
    spread_request: list
    limit: float


ONE_TASK = Srun("A one-task srun", [ONE], [ONE], 1.1)
MANY_TASKS = Srun("A 56-task srun", ["-n56", "--gpus-per-task=1"], ["-n56", "--gres=gpu:56"], 1.25)


class Benchmark:
    def __init__(self, slurm, confinement, rounds, other_nodes):
        self.slurm, self.confinement, self.rounds, self.other_nodes = slurm, confinement, rounds, other_nodes
        self.within_limits = True

    def cluster(self, other_nodes=None, **options):
        cluster = Cluster(
            self.slurm, self.confinement, hardware=FIFTY_SIX, files=FILES, start=False, **options
        )
        names = [f"gpu{number:05}" for number in range(other_nodes or self.other_nodes)]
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

    def report(self, name, value, limit=None, unit="", note=""):
        is_over = limit is not None and value > limit
        self.within_limits &= not is_over
        verdict = "" if limit is None else f"at most {limit}" + " OVER" * is_over
        print(f"{name:52}{value:7.3g} {unit:2}{verdict:19}{note}", flush=True)

    def ratio(self, name, ours, baseline, limit=None):
        self.report(name, ours / baseline, limit, "x", f"{ours * 1e3:.2f} ms against {baseline * 1e3:.2f} ms")

    def task(self, name, cluster, *request, limit=None):
        times = self.turns(cluster, *request, ours=[TASK_PROLOG], empty=[EMPTY])
        self.ratio(name, times["ours"], times["empty"], limit)

    def tasks(self):
        with self.cluster(hooks="all") as cluster:
            self.task("A task without GPUs", cluster, limit=1.3)
            self.task("A GPU task", cluster, ONE)
            cluster.driver.log_calls()
            for srun in (ONE_TASK, MANY_TASKS):
                cluster.srun(*srun.request)
            self.report("Driver initialisations by later jobs", cluster.driver.initialisations, 0)
        with self.cluster(hooks="all", **AUTODETECT) as cluster:
            self.task("A GPU task under AutoDetect=nvml", cluster, ONE)

    def alone(self):
        for name, other_nodes, limit in (
            ("A GPU task with TaskProlog= alone", None, 2),
            ("  with 1,000 other nodes", 1000, 2.5),
        ):
            with self.cluster(other_nodes, hooks="task") as cluster:
                # The whole node, so that the cgroup hides no slice from either.
                cases = {"ours": [TASK_PROLOG], "bare": [PYTHON, "/srv/listing.py"]}
                times = self.turns(cluster, "--gres=gpu:56", **cases)
                self.ratio(name, times["ours"], times["bare"], limit)

    def sruns(self):
        self.compare(SETUPS, [(ONE_TASK, self.rounds // 4), (MANY_TASKS, self.rounds // 12)])

    def prologs(self):
        """srun does not wait for the Epilog, so both scripts are also timed by themselves."""
        self.compare(SINGLE_HOOKS, [(ONE_TASK, self.rounds // 4)])
        with self.cluster(hooks="all") as cluster:
            cluster.srun(ONE)
            cluster.srun(ONE)
            job = {"SLURM_JOB_ID": "999", "SLURM_JOB_GPUS": "0", "SLURM_JOB_NUM_NODES": "1"}
            prolog, epilog = (
                ["/usr/bin/env", f"SLURM_SCRIPT_CONTEXT={name}_slurmd", MIG_PROLOG]
                for name in ("prolog", "epilog")
            )
            cases = {"Prolog": prolog, "Epilog": epilog, "empty": ["/usr/bin/env", EMPTY]}
            env = {"ROUNDS": str(self.rounds), "CASES": json.dumps(cases), "SLURMD_NODENAME": "node01", **job}
            times = json.loads(cluster.run([PYTHON, "/srv/turns.py"], env=env, check=True).stdout)
            for name in ("Prolog", "Epilog"):
                self.ratio(f"mig-prolog by itself, as {name}", times[name], times["empty"])

    def compare(self, sites, rounds):
        with ExitStack() as stack:
            clusters = {
                name: stack.enter_context(self.cluster(**site.options)) for name, site in sites.items()
            }
            for srun, count in rounds:
                times = {name: [] for name in sites}
                for _ in range(max(count, 3)):
                    for name, site in sites.items():
                        times[name].append(time_srun(clusters[name], srun, site.spreads))
                baseline, *others = sites
                print(f"{srun.name}, against {baseline}")
                for name in others:
                    ours, empty = statistics.median(times[name]), statistics.median(times[baseline])
                    self.ratio(f"  {name}", ours, empty, srun.limit if sites[name].has_limits else None)


def time_srun(cluster, srun, spreads):
    request = srun.spread_request if spreads else srun.request
    env = {"ROUNDS": "1", "CASES": json.dumps({"srun": ["/usr/bin/srun", *request, "/bin/true"]})}
    done = cluster.run(
        [PYTHON, "/srv/turns.py"], user="user", env=env | (SPREAD if spreads else {}), check=True
    )
    time.sleep(0.2)  # The job's end would take time from the next cluster.
    return json.loads(done.stdout)["srun"]


def main():
    parts = ["tasks", "alone", "sruns", "prologs"]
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
