"""Limits and billing of dynamic slices, set as docs/dynamic.md says, on a real slurmdbd."""

import json
import re
from pathlib import Path

import pytest
from dynamic_site import (
    OLD_SLURM,
    ONE,
    SLURM_CONF,
    TWO,
    dynamic_cluster,
    fragment,
    leftovers,
    running_pad,
)
from testnode import A30, Gpu, Hardware, wait_until

pytestmark = pytest.mark.not_on("22.05", **OLD_SLURM)

MANUAL = (Path(__file__).parents[2] / "docs/dynamic.md").read_text()
SHARDS_OF_A_CARD = "4"
WEIGHTS = re.search(r"TRESBillingWeights=\S+", MANUAL)[0].replace("49", SHARDS_OF_A_CARD)
# "main" has node02's whole GPU too, so there the filter cannot know which kind of GPU a job will get.
PARTITIONS = f"""\
PartitionName=main Nodes=ALL Default=YES {WEIGHTS}
PartitionName=slices Nodes=node01 {WEIGHTS}
"""
NODES = [Hardware([Gpu(card=A30, mig=True)]), Hardware([Gpu(card=A30)], seed="node02")]


@pytest.fixture(scope="module")
def site(boot_for_module, slurm):
    cluster = dynamic_cluster(
        boot_for_module, slurm, NODES, {0: "dynamic"}, {0: None}, accounting=True, start=False
    )
    text = re.sub(r"PartitionName=main .*\n", PARTITIONS, cluster.read(SLURM_CONF))
    cluster.write(SLURM_CONF, text)
    cluster.start()
    return cluster


@pytest.fixture
def cluster(site):
    yield site
    site.run("scancel -u user; sacctmgr -i modify qos normal set MaxTRESPerUser=gres/shard=-1,billing=-1")
    assert leftovers(site) == []


def limit(cluster, tres):
    cluster.sacctmgr(f"modify qos normal set MaxTRESPerUser={tres}")
    wait_until(lambda: f"{tres}(" in cluster.run("scontrol show assoc_mgr flags=qos").stdout, "the limit")


def billing(cluster, job):
    """As slurmdbd has it."""
    command = f"sacct -aXnP -j {job.id} -o AllocTRES"
    tres = wait_until(lambda: cluster.run(command).stdout.strip(), "the job's record")
    return int(dict(item.split("=") for item in tres.split(",")).get("billing", 0))


def assert_limit_stops(cluster, ways):
    """The user has one shard, of the four that the limit allows. Each job asks for all four."""
    for way in ways:
        job = cluster.sbatch("-w", "node01", *way.split())
        wait_until(lambda job=job: job.field("Reason") != "None" or job.state != "PENDING", "Slurm to look")
        assert (job.state, job.field("Reason")[:6]) == ("PENDING", "QOSMax"), way
        job.cancel()


WAYS = [
    "--gres=gpu:4g.24gb",
    "--gpus=4g.24gb:1",
    "--gres=shard:4",
    "--gres=gpu:1",
    "--gpus=1",
    "--gpus-per-node=1",
]


def test_a_limit_on_billing_counts_every_way_to_ask(cluster):
    cluster.srun("-n1")
    limit(cluster, "billing=3")
    assert_limit_stops(cluster, [*WAYS, "-n1 --gpus-per-task=1", "-n1 --ntasks-per-gpu=1"])
    past_the_filter = cluster.sbatch("--hold", "-w", "node01", ONE)
    cluster.run(f"scontrol update JobId={past_the_filter.id} Gres=gpu:1", user="user", check=True)
    cluster.run(f"scontrol release {past_the_filter.id}", user="user", check=True)
    wait_until(lambda: past_the_filter.field("Reason").startswith("QOSMax"), "the limit to stop the job")
    assert len(cluster.sbatch(TWO).wait()) == 1


def test_a_limit_on_shards_counts_every_way_to_ask_where_all_gpus_are_dynamic(cluster):
    cluster.srun("-n1")
    limit(cluster, "gres/shard=3")
    assert_limit_stops(cluster, [f"-p slices {way}" for way in WAYS])
    for way in ("-n1 --gpus-per-task=1", "-n1 --ntasks-per-gpu=1", "--gres=gpu:2"):
        refused = cluster.run(f"sbatch -p slices {way} --wrap true", user="user")
        assert (refused.returncode, "a 4g.24gb slice" in refused.stderr) == (1, True), way


def test_each_job_is_billed_for_its_share_of_the_card_and_a_pad_for_nothing(cluster):
    for way, shards in ((TWO, 2), ("--gres=shard:2", 2), ("--gres=gpu:1", 4), ("-p slices --gpus=1", 4)):
        job = cluster.sbatch("-w", "node01", *way.split())
        job.wait()
        assert billing(cluster, job) == shards, way
    fragment(cluster)
    pad = running_pad(cluster)
    assert (billing(cluster, pad), pad.field("Account")) == (0, "root")


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [(",GRES/gpu=4", "", "lacks gres/gpu"), ("gres/gpu,gres/shard", "gres/gpu", "counts gres/shard")],
)
def test_check_reports_accounting_that_misses_some_slices(cluster, old, new, said):
    def causes(text):
        cluster.write("/etc/slurm/other.conf", text)
        done = cluster.run("mig-resolve check --slurm-conf /etc/slurm/other.conf --json")
        return [
            found["cause"]
            for found in json.loads(done.stdout)["findings"]
            if found["rule"] == "dynamic-accounting"
        ]

    text = cluster.read(SLURM_CONF)
    assert causes(text) == []
    assert said in causes(text.replace(old, new))[0]
