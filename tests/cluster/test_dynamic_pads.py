"""Pads under a site's policies, on one A30 and with a real slurmdbd."""

import json
import re
import time

import pytest
from dynamic_site import (
    FOUR,
    OLD_SLURM,
    ONE,
    RUN,
    TWO,
    dynamic_cluster,
    fill,
    fragment,
    leftovers,
    pads,
    running_pad,
    settle,
)
from testnode import A30, Gpu, Hardware, wait_until

from slurm_mig_prolog.dynamic.reservations import choose, seconds

pytestmark = pytest.mark.not_on("22.05", **OLD_SLURM)

POLICIES = """\
JobRequeue=0
Licenses=solver:9
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=1
JobAcctGatherParams=OverMemoryKill
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=500
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,bf_interval=1
AccountingStorageTRES=gres/gpu,gres/shard
"""


@pytest.fixture(scope="module")
def site(boot_for_module, slurm):
    hardware = Hardware([Gpu(card=A30, mig=True)])
    return dynamic_cluster(
        boot_for_module, slurm, hardware, {0: "dynamic"}, accounting=True, slurm_conf=POLICIES
    )


@pytest.fixture
def cluster(site):
    site.settings()
    yield site
    site.run("scancel -u user")
    assert leftovers(site) == []
    assert "DRAIN" not in site.node_field("State")
    site.run("scontrol update PartitionName=migpad State=UP", check=True)
    site.run("for name in class works; do scontrol delete ReservationName=$name; done")
    site.run("sacctmgr -i modify qos normal set MaxWall=-1 MaxTRESPerUser=gres/shard=-1 MaxJobsPerUser=-1")


def reserve(cluster, name, options):
    command = f"scontrol create reservation ReservationName={name} Users=user Duration=120 {options}"
    cluster.run(command, check=True)


def limit(cluster, words, shown):
    cluster.sacctmgr(f"modify qos normal set {words}")
    wait_until(
        lambda: shown in cluster.run("scontrol show assoc_mgr flags=qos qos=normal").stdout, "the limit"
    )


def findings(cluster):
    found = json.loads(cluster.run("mig-resolve check --json").stdout)["findings"]
    return [finding for finding in found if finding["rule"].startswith("dynamic-")]


def follow(cluster, finding):
    command = re.search(r'run "([^"]+)"', finding["cure"])[1]
    cluster.run(command.replace("sacctmgr", "sacctmgr -i"), check=True)


@pytest.mark.parametrize(
    ("reservations", "options"),
    [
        ({"class": "Nodes=node01 StartTime=now"}, ["--reservation=class"]),
        ({"class": "Nodes=node01 StartTime=now Flags=MAGNETIC"}, []),
        ({"class": "Nodes=node01 StartTime=now CoreCnt=8"}, ["--reservation=class"]),
        ({"class": "Nodes=node01 StartTime=now CoreCnt=8"}, []),
        ({"class": "Nodes=node01 StartTime=now+1day Flags=FLEX"}, ["--reservation=class"]),
        ({"class": "Licenses=solver:9 StartTime=now Flags=LICENSE_ONLY"}, ["--reservation=class"]),
        ({"works": "Nodes=node01 StartTime=now+45minutes Flags=TIME_FLOAT"}, []),
        ({"works": "Nodes=ALL StartTime=now+45minutes Flags=MAINT"}, []),
    ],
    ids=[
        "class",
        "magnetic",
        "inside some cores",
        "beside some cores",
        "flex",
        "licenses",
        "floating",
        "maintenance",
    ],
)
def test_a_pad_starts_before_a_waiting_job_under_a_reservation(cluster, reservations, options):
    for name, settings in reservations.items():
        reserve(cluster, name, settings)
    first, middle, _ = fill(cluster, *options)
    large = cluster.sbatch(TWO, "--time=30", *options)
    middle.cancel()
    pad = running_pad(cluster)
    assert (large.state, pad.field("TimeLimit") > "00:20:00") == ("PENDING", True)
    assert "Reservation=" not in cluster.run(["scontrol", "show", "job", pad.id]).stdout
    first.cancel()
    assert (len(large.wait()), large.field("Restarts")) == (1, "0")


def test_a_pad_asks_for_a_reservation_that_is_about_to_begin(cluster):
    reserve(cluster, "class", "Nodes=node01 StartTime=now+60minutes")
    report = cluster.run("scontrol show reservation", check=True).stdout
    now = seconds(re.search(r"StartTime=(\S+)", report)[1]) - 3600
    tried = [choose(report, "node01", now + 60 * minutes) for minutes in (0, 59, 61, 181)]
    assert (tried, choose(report, "node02", now + 60 * 61)) == ([[""], ["class", ""], ["class"], [""]], [""])


def test_a_pad_without_a_time_limit_is_replaced(cluster):
    fragment(cluster)
    pad = running_pad(cluster)
    cluster.run(f"scontrol update JobId={pad.id} TimeLimit=UNLIMITED", check=True)
    cluster.srun("-n1")
    running_pad(cluster, other_than=pad.id)


def test_a_pad_outlives_max_wall_and_memory_enforcement(cluster):
    jobs = fill(cluster)
    limit(cluster, "MaxWall=10", "MaxWallPJ=10")
    jobs[1].cancel()
    pad = running_pad(cluster)
    time.sleep(3)  # Slurm looks at its memory once a second.
    assert (pad.state, pad.field("TimeLimit") > "00:20:00") == ("RUNNING", True)


def test_small_jobs_do_not_pass_a_large_one_once_the_long_jobs_are_shortened(cluster):
    staying = fragment(cluster, "--time=UNLIMITED")
    running_pad(cluster)
    for job in staying:
        cluster.run(f"scontrol update JobId={job.id} TimeLimit=10", check=True)
    cluster.srun("-n1")  # The next hook on the node shortens the pad.
    large, small = cluster.sbatch(FOUR, "--time=30"), cluster.sbatch(ONE, "--time=30")
    wait_until(lambda: small.field("StartTime") != "Unknown", "backfill")
    assert small.state == "PENDING"
    assert "Unknown" != large.field("StartTime") < small.field("StartTime")


def test_without_a_pad_jobs_wait_and_do_not_loop(cluster):
    cluster.run("scontrol update PartitionName=migpad State=DOWN", check=True)
    first, _ = fragment(cluster)
    assert any("PartitionDown" in finding["cause"] for finding in findings(cluster))
    jobs = [cluster.sbatch(TWO) for _ in range(4)]
    wait_until(lambda: "DRAIN" in cluster.node_field("State"), "the drain")
    assert "a pad cannot start (PartitionDown)" in cluster.node_field("Reason")
    jobs[1].wait_for_requeue()
    for job in jobs[:2]:
        settle(cluster)
        job.make_eligible()
    cluster.run("mig-health-check", env={"SLURMD_NODENAME": "node01"}, check=True)
    assert "DRAIN" in cluster.node_field("State")
    first.cancel()
    assert [len(job.wait()) for job in jobs] == [1] * 4
    assert [(job.field("Restarts"), job.field("Requeue")) for job in jobs] == [("1", "0")] * 2 + [
        ("0", "0")
    ] * 2


def test_a_refused_pad_drains_the_node_before_any_job_finds_no_room(cluster):
    cluster.settings(Timeout=6)
    cluster.run("scontrol update PartitionName=migpad State=INACTIVE", check=True)
    first, middle, _ = fill(cluster)
    waiting = cluster.spawn(["srun", TWO, "true"], user="user")
    wait_until(lambda: cluster.run("squeue -h -t PD").stdout, "srun to wait")
    middle.cancel()
    settle(cluster)
    (finding,) = (finding for finding in findings(cluster) if finding["rule"] == "dynamic-no-room")
    assert "slurmctld refuses a pad" in finding["cause"]
    first.cancel()
    assert waiting.wait(60) == 0


def test_a_job_of_srun_that_finds_no_room_ends_with_one_line(cluster):
    cluster.run("scontrol update PartitionName=migpad State=DOWN", check=True)
    fragment(cluster)
    tasks = cluster.srun(TWO, check=False)
    assert (list(tasks), "has no room for a 2g.12gb slice" in tasks.stdout) == ([], True)
    (finding,) = (finding for finding in findings(cluster) if "PartitionDown" in finding["cause"])
    follow(cluster, finding)
    running_pad(cluster)


def test_check_names_the_limit_that_stops_a_pad_and_its_cure_works(cluster):
    jobs = fill(cluster)
    limit(cluster, "MaxTRESPerUser=gres/shard=0", "gres/shard=0(")
    jobs[1].cancel()
    wait_until(lambda: "QOSMax" in cluster.run("squeue -h -p migpad -o %r").stdout, "the pad to be held up")
    no_qos, held_up = findings(cluster)
    assert "QOSMaxGRESPerUser" in held_up["cause"]
    follow(cluster, no_qos)
    wait_until(lambda: len(findings(cluster)) == 1, "slurmctld to hear of the QOS")
    follow(cluster, held_up)
    pad = running_pad(cluster)
    assert findings(cluster) == []
    pad.cancel()
    assert running_pad(cluster, other_than=pad.id).field("QOS") == "migpad"


def test_no_pad_stays_after_a_reboot(cluster):
    staying = fragment(cluster)
    running_pad(cluster)
    cluster.stop_slurmd()
    cluster.run("kill -KILL $(pgrep 'slurmstepd|slurm_script|hold|^sleep')")
    cluster.remove(
        RUN, *(f"/var/spool/slurmd/{path.name}" for path in cluster.path("/var/spool/slurmd").iterdir())
    )
    cluster.driver.reboot()
    cluster.run("mig-resolve layout apply && mig-resolve make-caps", check=True)
    cluster.run(["scancel", *(job.id for job in staying)], check=True)
    cluster.restart_slurmctld()  # It then tells the Epilogs nothing of their jobs' GPUs.
    assert pads(cluster)
    cluster.start_slurmd()
    wait_until(lambda: not pads(cluster), "the pad to go", timeout=120)
