"""Running jobs under a real slurmdbd, following the advice, and running them again."""

import json
import os
import random
import re

import pytest
from slicing import counts
from testnode import Gpu, Hardware, Slice, product, systemctl, wait_until

SMALL, MEDIUM, WHOLE = "H100_1g.10gb", "H100_3g.40gb", "H100"
HARDWARE = Hardware([Gpu(slices=[Slice("3g.40gb"), Slice("1g.10gb")]), Gpu(), Gpu()])
TRES = "AccountingStorageTRES=gres/gpu" + "".join(f",gres/gpu:{kind}" for kind in (SMALL, MEDIUM, WHOLE))
SLURM_CONF, SNAPSHOT = "/etc/slurm/slurm.conf", "/home/user/node01.json"
LONG_RUN_JOBS = int(os.environ.get("ADVICE_JOBS", "0"))

pytestmark = pytest.mark.not_on("22.05", reason="CI has no slurmdbd for it")


def start(boot, slurm, **options):
    cluster = boot(slurm, hardware=HARDWARE, accounting=True, layers=[product.solver(slurm)], **options)
    systemctl.install(cluster)
    return cluster


def run_jobs(cluster, script, count, timeout=120):
    """Returns when accounting has them all, and gives the time before the first."""
    since = cluster.run("sleep 1; date +%FT%T").stdout.strip()
    cluster.run(["bash", "-ec", script], user="user", cwd="/home/user", check=True, timeout=timeout)
    ended = f"sacct -aXnP -s CD -S {since} -E now -o JobID"
    wait_until(lambda: len(cluster.run(ended).stdout.split()) == count, "the jobs to end", timeout)
    return since


def sbatch(kind, seconds, *options):
    return f"sbatch -o /dev/null --gres=gpu:{kind}:1 {' '.join(options)} --wrap 'sleep {seconds}'"


def advise(cluster, since):
    """As a user, from root's snapshot."""
    cluster.write(SNAPSHOT, cluster.run("mig-resolve snapshot", check=True).stdout)
    command = f"mig-resolve layout advise {SNAPSHOT} --since {since} --output /home/user/new --json"
    return json.loads(cluster.run(command, user="user", check=True).stdout)


def follow_advice(cluster):
    reslice = "mig-resolve reslice /home/user/new/node01.yaml --gres-conf /etc/slurm/gres.conf --yes"
    gres = json.loads(cluster.run(f"{reslice} --json").stdout)["gres"]
    cluster.write(SLURM_CONF, re.sub(r"Gres=\S+", f"Gres={gres}", cluster.read(SLURM_CONF)))
    cluster.run("scontrol reconfigure", check=True)
    cluster.run(reslice, check=True)


def test_the_advice_can_be_followed_from_accounting_without_types_to_a_new_layout(boot, slurm):
    cluster = start(boot, slurm, hooks=None)
    run_jobs(cluster, sbatch(SMALL, 0), 1)
    refused = cluster.run("mig-resolve layout advise", user="user")
    assert refused.returncode == 1
    line = re.search(r"AccountingStorageTRES=\S+", refused.stderr)[0]
    cluster.write(SLURM_CONF, re.sub(r"AccountingStorageTRES=\S+", line, cluster.read(SLURM_CONF)))
    cluster.restart_slurmctld()

    # The jobs of an array become eligible together, however slow this machine is.
    since = run_jobs(cluster, f"{sbatch(SMALL, 1, '--array=1-4')}; {sbatch(WHOLE, 1)}", 5)
    report = advise(cluster, since)
    assert (report["jobs"], report["changed_nodes"]) == (5, ["node01"])
    assert report["advised"]["mean_wait_s"] == 0 < report["current"]["mean_wait_s"]
    follow_advice(cluster)
    assert {profile or "whole": n for profile, n in counts(cluster.hardware).items()} == report["advised"][
        "counts"
    ]
    for job in [cluster.sbatch(f"--gres=gpu:{kind}:1", script="hold") for kind in [SMALL] * 4 + [WHOLE]]:
        job.held()


if LONG_RUN_JOBS:

    def test_the_real_waits_are_as_predicted(boot, slurm):
        rng, lines, seconds = random.Random(LONG_RUN_JOBS), [], 0
        for kind in rng.choices([SMALL, MEDIUM, WHOLE], [5, 4, 1], k=LONG_RUN_JOBS):
            seconds += rng.expovariate(1 / 3)
            lines.append(f"(sleep {seconds:.1f}; {sbatch(kind, rng.randint(10, 40))}) &")
        script, timeout = "\n".join([*lines, "wait"]), 40 * LONG_RUN_JOBS
        # Only backfill lets a job pass one of another Type. Its usual 30 s are longer than these jobs.
        scheduler = "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,bf_interval=1"
        cluster = start(boot, slurm, hooks="all", slurm_conf=f"{TRES}\n{scheduler}")
        before = advise(cluster, run_jobs(cluster, script, LONG_RUN_JOBS, timeout))
        follow_advice(cluster)
        after = advise(cluster, run_jobs(cluster, script, LONG_RUN_JOBS, timeout))

        pairs = {"before": (before["real"], before["current"]), "after": (after["real"], before["advised"])}
        for name, (real, replayed) in pairs.items():
            print(f"{name}: real {real}, predicted {replayed}")
        assert after["real"]["mean_wait_s"] < before["real"]["mean_wait_s"] / 2
        for real, replayed in pairs.values():
            # Slurm takes a second or two to start each job, which the replay does not know.
            assert real["mean_wait_s"] == pytest.approx(replayed["mean_wait_s"], rel=0.25, abs=5)
