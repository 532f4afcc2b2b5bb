"""Random jobs on dynamic slices, under a site's policies and amid cancels and restarts.

pytest tests/cluster/test_dynamic_soak.py --dynamic-jobs=500 --dynamic-seed=2 --slurm=24.11,26.05 -s
"""

import json
import random
import re
from collections import Counter

import pytest
from dynamic_site import OLD_SLURM, SETUP, dynamic_cluster, gres, leftovers
from testnode import Gpu, Hardware, wait_until
from testnode.driver import parse_state

pytestmark = pytest.mark.not_on("22.05", **OLD_SLURM)

NODES = [Hardware([Gpu(), Gpu()]), Hardware([Gpu()], seed="node02")]
SIZES = {"1g.10gb": 8, "1g.20gb": 3, "2g.20gb": 5, "3g.40gb": 3, "4g.40gb": 2, "7g.80gb": 1}  # how often
CAPS_OF_NO_SLICE = {f"/dev/nvidia-caps/nvidia-cap{minor}" for minor in (1, 2, 4323)}
BATCH = 10
PATIENCE = 600
POLICIES = """\
JobRequeue=0
MinJobAge=36000
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=2
JobAcctGatherParams=OverMemoryKill
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=500
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,bf_interval=2
"""
LIMITS = "MaxWall=40 MaxJobsPerUser=9 MaxTRESPerUser=gres/shard=98"
RESERVATIONS = [
    "ReservationName=class Nodes=node02 Users=other StartTime=now Duration=300",
    "ReservationName=works Nodes=ALL Users=root StartTime=now+301minutes Duration=60 Flags=MAINT",
]
# It looks twice, since a neighbour's slice may be made after its own.
SCRIPT = """\
#!/bin/bash
look() {
    for cap in /dev/nvidia-caps/*; do
        if [ -r $cap ]; then echo "open $cap"; else echo "closed $cap"; fi
    done
}
echo "start $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES $EPOCHREALTIME"
look
echo "$(< /var/lib/nvidia-standin/state)" > /home/.probes/state-$SLURM_JOB_ID
sleep $1
look
echo "end $EPOCHREALTIME"
"""


@pytest.fixture
def cluster(boot, slurm):
    layouts = [{"all": "dynamic"}] * len(NODES)
    cluster = dynamic_cluster(boot, slurm, NODES, *layouts, accounting=True, slurm_conf=POLICIES, start=False)
    notes = " ".join(json.loads(cluster.run(SETUP, check=True).stdout)["notes"])
    cluster.start()
    cluster.run(re.search(r'"(sacctmgr .*?)"', notes)[1].replace("sacctmgr", "sacctmgr -i"), check=True)
    cluster.sacctmgr(f"modify qos normal set {LIMITS}")
    for settings in RESERVATIONS:
        cluster.run(f"scontrol create reservation {settings}", check=True)
    cluster.write("/home/job.sh", SCRIPT)
    for node in cluster.nodes.values():
        node.driver.log_calls(False)
    return cluster


def submit(cluster, rng):
    """A batch of one user's jobs: (user, size) by id."""
    user, sizes = rng.choice(["user", "other"]), rng.choices(list(SIZES), list(SIZES.values()), k=BATCH)
    lines = [
        f"sbatch --parsable --open-mode=append --time={rng.randint(10, 40)} {gres(size)}"
        + (" --reservation=class" if user == "other" and rng.random() < 0.7 else "")
        + f" /home/job.sh {rng.uniform(0, 5):.2f}"
        for size in sizes
    ]
    ids = cluster.run(["bash", "-ec", "\n".join(lines)], user=user, check=True, timeout=PATIENCE).stdout
    return {int(job): (user, size) for job, size in zip(ids.split(), sizes)}


def queue(cluster, fields, *options):
    listed = cluster.run(["squeue", "--noheader", "--all", f"--Format={fields}", *options], check=True)
    return [line.split() for line in listed.stdout.splitlines()]


def wait_for_fewer(cluster, count, *options):
    def are_fewer():
        jobs = queue(cluster, "JobID,Reason", *options)
        for job in (job for job, reason, *_ in jobs if reason == "BeginTime"):
            cluster.job(job).make_eligible()
        return len(jobs) < count

    wait_until(are_fewer, f"fewer than {count} jobs", PATIENCE)


def run_jobs(cluster, rng, count):
    restarts = [cluster.restart_slurmctld, cluster.restart_slurmd, lambda: cluster.restart_slurmd("node02")]
    jobs, cancelled = {}, set()
    for batch in range(count // BATCH):
        jobs |= submit(cluster, rng)
        wait_for_fewer(cluster, BATCH, "--states=PENDING", "--partition=main")
        chosen = rng.choice(sorted(jobs)[-2 * BATCH :])
        cancelled.add(chosen)
        cluster.run(["scancel", chosen])
        if batch % 2:
            restarts[batch // 2 % len(restarts)]()
    wait_for_fewer(cluster, 1)
    return jobs, cancelled


def said_by(cluster, job, user):
    """The job's lines, by their first word."""
    said = {"start": [], "open": [], "closed": [], "end": []}
    for line in cluster.read(f"/home/{user}/slurm-{job}.out", missing="").splitlines():
        word, _, rest = line.partition(" ")
        said.setdefault(word, []).append(rest)
    return said


def device_of(cluster, job, uuid):
    """From the job's copy of the stand-in driver's state."""
    hardware = Hardware(parse_state(cluster.read(f"/home/.probes/state-{job}")))
    return next(device for device in hardware.devices if device.uuid == uuid)


@pytest.mark.timeout(0)  # Each wait has its own limit.
def test_every_job_gets_its_size_and_no_other_slice(cluster, pytestconfig):
    rng = random.Random(pytestconfig.getoption("dynamic_seed"))
    jobs, cancelled = run_jobs(cluster, rng, pytestconfig.getoption("dynamic_jobs"))

    rows = queue(cluster, "JobID,State,RestartCnt", "--states=all", "--partition=main")
    states = {int(job): state for job, state, _ in rows}
    pad_states = Counter(state for (state,) in queue(cluster, "State", "--states=all", "--partition=migpad"))
    warnings = [line for node in cluster.nodes.values() for line in node.syslog.lines("mig-prolog")]
    requeues = [int(count) for _, _, count in rows]
    print(f"\njobs {dict(Counter(states.values()))}, requeues {sum(requeues)}, pads {dict(pad_states)}")
    print(*warnings, sep="\n")
    unfinished = {job: states[job] for job in jobs if states[job] != "COMPLETED"}
    assert unfinished == dict.fromkeys(cancelled & unfinished.keys(), "CANCELLED")
    assert max(requeues) <= 2
    assert set(pad_states) == {"CANCELLED"}
    assert leftovers(cluster) == []
    assert "drain" not in cluster.run("sinfo -h -o %T").stdout

    uses, neighbours = {}, 0
    for job, (user, size) in jobs.items():
        said = said_by(cluster, job, user)
        assert said["end"] or job in cancelled, job
        if not said["end"]:
            continue
        ((node, uuid, started),) = map(str.split, said["start"])
        device = device_of(cluster, job, uuid)
        assert device.profile == size, job
        assert set(said["open"]) - CAPS_OF_NO_SLICE == set(device.files[1:]), job
        neighbours += bool(set(said["closed"]) - CAPS_OF_NO_SLICE)
        uses.setdefault((node, uuid), []).append((float(started), float(said["end"][0])))
    for spans in map(sorted, uses.values()):
        assert all(earlier[1] < later[0] for earlier, later in zip(spans, spans[1:]))
    assert {node for node, _ in uses} == set(cluster.nodes)
    assert neighbours > len(jobs) / 2
