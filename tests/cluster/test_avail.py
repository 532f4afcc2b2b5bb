"""mig-resolve avail, as a user on a login node without a driver."""

import json

import pytest
from testnode import NO_GPUS, wait_until
from watching import PAIR, SHARDED, SMALL, SMALL_SLICE

SMALL_TYPE, LARGE_TYPE = "H100_1g.10gb", "H100_3g.40gb"
PARTITIONS = "PartitionName=second Nodes=node03\nPartitionName=secret Nodes=node03 Hidden=YES"
newest = pytest.mark.parametrize("slurm", ["24.11"])


@pytest.fixture
def login(shared, slurm):
    return shared(slurm, hardware=[NO_GPUS, SMALL, SMALL], slurm_conf=PARTITIONS)


def avail(cluster, *words):
    return json.loads(cluster.run(["mig-resolve", "avail", "--json", *words], user="user", check=True).stdout)


def counts(cluster, *words):
    types = avail(cluster, *words)["types"]
    return {each["type"]: (each["free"], each["total"], each["waiting"]) for each in types}


def test_it_counts_free_devices_and_waiting_jobs_once_for_each_type(login):
    login.hold(f"--gres=gpu:{SMALL_TYPE}:1")
    login.sbatch("--hold", "--array=1-3", f"--gpus={LARGE_TYPE}:1", "-pmain,second")
    login.sbatch("--hold", "--gres=gpu:1")
    assert counts(login) == {SMALL_TYPE: (1, 2, 0), LARGE_TYPE: (2, 2, 3), "H100": (2, 2, 0)}
    assert avail(login)["waiting_for_any"] == 1


@newest
def test_the_smallest_type_comes_first_with_the_memory_in_its_name(login):
    assert [(each["memory_mib"], each["gres"]) for each in avail(login)["types"]] == [
        (10240, f"gpu:{SMALL_TYPE}:1"),
        (40960, f"gpu:{LARGE_TYPE}:1"),
        (None, "gpu:H100:1"),
    ]


@newest
@pytest.mark.parametrize("words", [["-p", "second"], ["-p", "secret"], ["-w", "node0[1,3]"]])
def test_a_partition_or_a_host_list_narrows_the_nodes_and_the_jobs(login, words):
    login.sbatch("--hold", "-wnode02", f"--gres=gpu:{SMALL_TYPE}:1")
    assert counts(login, *words)[SMALL_TYPE] == (1, 1, 0)


@newest
def test_the_options_that_it_prints_get_that_slice(login):
    row = login.run("mig-resolve avail -p second", user="user", check=True).stdout.splitlines()[1]
    (task,) = login.srun(*row[row.index("--gres") :].split())
    assert (task.node, task.devices) == ("node03", (SMALL_SLICE,))


@newest
@pytest.mark.parametrize(
    ("close", "reopen"),
    [
        ("update nodename=node03 state=drain reason=x", "update nodename=node03 state=resume"),
        ("create res=r start=now duration=9 users=other nodes=node03", "delete res=r"),
        ("update partitionname=second state=down", "update partitionname=second state=up"),
    ],
    ids=["drained", "reserved", "partition-down"],
)
def test_a_node_that_starts_no_job_has_nothing_free(login, close, reopen):
    login.run(f"scontrol {close}", check=True)
    try:
        wait_until(lambda: "RESERVED" in login.node_field("State", "node03") or "res=" not in close)
        assert counts(login, "-psecond")[SMALL_TYPE] == (0, 1, 0)
    finally:
        login.run(f"scontrol {reopen}", check=True)


@newest
def test_a_node_without_a_free_cpu_has_nothing_free(login):
    login.hold("-wnode03", "--cpus-per-task=112")
    assert counts(login)[SMALL_TYPE] == (1, 2, 0)


def test_free_text_of_a_node_has_no_effect(boot, slurm):
    cluster = boot(slurm, "none", hardware=[SMALL, SMALL], hooks="all")
    before, records = counts(cluster), cluster.run("scontrol -d show node", check=True).stdout
    for text in (
        "try MemSpecLimit=4G",
        "x\nNodeName=ghost Gres=gpu:ghost:z State=IDLE Partitions=main",
        "before the repair:\n\n" + records.replace("node01", "ghost").replace("IDLE", "DOWN"),
    ):
        for key in ("Comment", "Extra"):
            cluster.run(["scontrol", "update", "NodeName=node0[1-2]", f"{key}={text}"], check=True)
        assert counts(cluster) == before
    assert cluster.srun("-wnode01", f"--gres=gpu:{SMALL_TYPE}:1")[0].devices == (SMALL_SLICE,)
    cluster.run("mig-health-check && mig-resolve selftest", check=True)
    assert [line for line in cluster.syslog.lines("mig-") if "result=bound" not in line] == []
    cluster.run("scontrol update NodeName=node01 State=DRAIN Reason='try MemSpecLimit=4G'", check=True)
    assert counts(cluster)[SMALL_TYPE] == (1, 2, 0)


@newest
def test_the_options_for_a_type_with_shell_characters_are_safe_to_paste(boot, slurm):
    gres_conf = SMALL.gres_conf().replace(SMALL_TYPE, "it's;x_1g.10gb")
    cluster = boot(
        slurm,
        "none",
        hardware=SMALL,
        gres_conf=gres_conf,
        gres=SMALL.gres().replace(SMALL_TYPE, "it's;x_1g.10gb"),
    )
    row = cluster.run("mig-resolve avail", user="user", check=True).stdout.splitlines()[1]
    pasted = cluster.run(
        f"srun {row.rpartition('  ')[2]} printenv CUDA_VISIBLE_DEVICES", user="user", check=True
    )
    assert pasted.stdout.split() == [SMALL_SLICE]


def test_a_gpu_is_not_free_while_a_job_holds_one_of_its_shards(shared, slurm):
    cluster = shared(slurm, "none", **SHARDED)
    cluster.hold("--gres=shard:2")
    assert counts(cluster) == {PAIR.devices[0].type: (1, 2, 0)}


@newest
@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("-p mian", 1, 'no node is in a partition "mian"'),
        ("-w node9", 1, 'has no node "node9"'),
        ("-w node01", 1, "no node with GPUs"),
        ("-w node[1-", 2, "unmatched bracket"),
    ],
)
def test_a_wrong_name_is_one_line(login, words, status, cause):
    done = login.run(["mig-resolve", "avail", *words.split()], user="user")
    assert (done.returncode, cause in done.stderr, done.stderr.count("\n")) == (status, True, 1)
