"""What "mig-resolve avail" costs on a cluster of 1,000 nodes. Exits 1 if it takes over a second of its own.

As root, on an idle machine: PYTHONPATH=tests .venv/bin/python benchmarks/avail.py

The slurmctld is real. Its nodes are powered-down cloud nodes of 14 slices, so they need no slurmd. Our own
time is the whole command's, with Python's start, less the time of the Slurm commands that it waits for.
"""

import argparse
import json
import statistics
import sys

from testnode import NO_GPUS, REFERENCE, Cluster

LIMIT_SECONDS = 1.0
ROUNDS = 9
WAITING_JOBS = 5000
# Runs on the node: the command as it is, with a clock around each program that it starts.
TIMED = """
import contextlib, io, json, subprocess, sys, time
calls, run = [], subprocess.run

def timed_run(*arguments, **options):
    start = time.perf_counter()
    done = run(*arguments, **options)
    calls.append(time.perf_counter() - start)
    return done

subprocess.run = timed_run
from slurm_mig_prolog.cli.main import main
with contextlib.redirect_stdout(io.StringIO()) as output:
    main(["avail", "--json"])
print(json.dumps({"calls": calls, "cpu": time.process_time(), **json.loads(output.getvalue())}))
"""


def measure(slurm, nodes):
    lines = [
        f"NodeName=gpu{n:04} CPUs=64 RealMemory=512000 Gres={REFERENCE.gres()} State=CLOUD"
        for n in range(nodes)
    ]
    lines += ["PrivateData=cloud", "SuspendProgram=/bin/true", "ResumeProgram=/bin/true", "SuspendTime=600"]
    with Cluster(slurm, hardware=NO_GPUS, hooks=None, slurm_conf="\n".join(lines)) as cluster:
        for _ in range(WAITING_JOBS // 1000):
            cluster.sbatch("--hold", "--array=1-1000", "--gres=gpu:H100_1g.10gb:1")
        return [one_round(cluster, nodes) for _ in range(ROUNDS)]


def one_round(cluster, nodes):
    timer = 'TIMEFORMAT=%R; time /opt/mig/bin/python -c "$0"'
    done = cluster.run(["bash", "-c", timer, TIMED], user="user", check=True)
    report = json.loads(done.stdout)
    assert sum(each["total"] for each in report["types"]) == nodes * len(REFERENCE.devices)
    assert sum(each["waiting"] for each in report["types"]) == WAITING_JOBS
    slurms = sum(report["calls"])
    return float(done.stderr) - slurms, report["cpu"], slurms, len(report["calls"])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--slurm", default="24.11")
    slurm = parser.parse_args().slurm
    print(f"Slurm {slurm}, {WAITING_JOBS} waiting jobs; medians of {ROUNDS} rounds, in seconds")
    print("nodes    own  own CPU  Slurm's  calls")
    for nodes in (10, 1000):
        own, cpu, slurms, calls = map(statistics.median, zip(*measure(slurm, nodes)))
        print(f"{nodes:5} {own:6.2f} {cpu:8.2f} {slurms:8.2f} {calls:6}")
    return 0 if own <= LIMIT_SECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
