"""mig-resolve selftest, as an ordinary user."""

import contextlib
import json
import signal

import pytest
from testnode import NO_GPUS, REFERENCE_TABLE, Nvml, wait_until
from watching import AUTODETECTED, LARGE_SLICE, ON_SMALL, PAIR, SMALL, SMALL_SLICE, WHOLE_GPU

newest = pytest.mark.parametrize("slurm", ["24.11"])


def selftest(cluster, *words, **options):
    done = cluster.run(["mig-resolve", "selftest", "--json", *words], user="user", **options)
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["passed"] else 1)
    return report["jobs"]


def column(rows, key):
    return [row[key] for row in rows]


def queue(cluster):
    return cluster.run("squeue -ht PENDING,RUNNING -o %A", check=True).stdout.split()


@contextlib.contextmanager
def closed_partition(cluster):
    """It takes jobs, and starts none."""
    cluster.run("scontrol update partitionname=main state=down", check=True)
    try:
        yield
    finally:
        cluster.run("scontrol update partitionname=main state=up", check=True)


def with_task_prolog(script):
    """Options for a site whose own TaskProlog is this script."""
    path = "/usr/local/bin/site-prolog"
    return {**ON_SMALL, "slurm_conf": f"TaskProlog={path}", "files": {path: f"#!/bin/sh\n{script}\n"}}


@newest
def test_the_reference_node_passes_with_its_admins_table(shared, slurm):
    cluster = shared(slurm, "v2", hooks="all", interactive_step=True)
    rows = selftest(cluster)
    assert column(rows, "index") == list(range(14))
    assert column(rows, "exported") == column(rows, "granted") == list(REFERENCE_TABLE)
    assert column(rows, "cuda_uuids") == [[uuid[4:]] for uuid in REFERENCE_TABLE]
    assert {(row["passed"], row["distinct"], row["cgroup"], row["cuda"]) for row in rows} == {
        (True, True, "agrees", "agrees")
    }
    assert queue(cluster) == []
    assert wait_until(lambda: cluster.job(rows[0]["job"]).state == "COMPLETED")


@pytest.mark.parametrize("slurm", ["22.05"])
def test_an_unconfined_node_passes_with_a_word_of_caution(shared, slurm):
    cluster = shared(slurm, "none", **ON_SMALL)
    done = cluster.run(
        "mig-resolve selftest -p main", user="user", env={"SLURM_JOB_ID": "424242"}, check=True
    )
    rows = [line.split() for line in done.stdout.splitlines()[1:4]]
    assert [row[3:] for row in rows] == [
        [uuid, "yes", "unconfined", "agrees", "pass"] for uuid in (SMALL_SLICE, WHOLE_GPU, LARGE_SLICE)
    ]
    assert "the kernel confirmed no grant" in done.stderr


@pytest.mark.parametrize(("slurm", "confinement"), [("22.05", "none"), ("24.11", "v2")])
def test_a_node_without_the_task_prolog_fails(boot, slurm, confinement):
    rows = selftest(boot(slurm, confinement, **{**ON_SMALL, "hooks": None}))
    assert ["has no TaskProlog" in row["faults"][0] for row in rows] == [True] * 3
    # Slurm's 0 is the first slice of the first GPU, and its 2 is no GPU at all.
    opened = [[LARGE_SLICE[4:]], [WHOLE_GPU[4:]], []]
    assert confinement != "none" or column(rows, "cuda_uuids") == opened


@newest
def test_a_task_prolog_that_gives_everyone_one_slice_fails(boot, slurm):
    rows = selftest(boot(slurm, **with_task_prolog(f"echo export CUDA_VISIBLE_DEVICES={SMALL_SLICE}")))
    assert column(rows, "distinct") == column(rows, "passed") == [False] * 3
    assert column(rows, "cuda") == ["agrees", "differs", "differs"]


@newest
def test_slurm_and_the_kernel_expose_an_order_that_slurmd_has_not_loaded(boot, slurm):
    for confinement, fault in (("none", "to slurmctld, but"), ("v2", "but the cgroup allows")):
        cluster = boot(slurm, confinement, **{**ON_SMALL, "hooks": "task"})
        gres = "gpu:H100_3g.40gb:1,gpu:H100:1,gpu:H100_1g.10gb:1"
        cluster.run(["sed", "-i", f"s/ Gres=.*/ Gres={gres}/", "/etc/slurm/slurm.conf"], check=True)
        rows = selftest(cluster)
        assert column(rows, "passed") == [False, True, False]
        assert fault in rows[0]["faults"][0]


@newest
def test_it_tests_another_node_with_scarce_memory_and_no_libcuda(boot, slurm):
    cluster = boot(
        slurm,
        "v2",
        hardware=[NO_GPUS, SMALL],
        resources="CPUs=112 Sockets=2 CoresPerSocket=56 ThreadsPerCore=1 RealMemory=2000",
        slurm_conf="SelectTypeParameters=CR_Core_Memory",
    )
    cluster.remove("/usr/lib/libcuda.so.1")
    cluster.settings(Format="index")
    cluster.run("scontrol create res=trial start=now duration=9 users=user nodes=node02", check=True)
    rows = selftest(cluster, "--nodelist=node02", "--reservation=trial", "--account=lab")
    assert {(row["passed"], row["cuda"]) for row in rows} == {(True, "absent")}
    assert cluster.job(rows[0]["job"]).field("Account") == "lab"
    assert (
        "knows no GPU on node01; name a MIG node with --nodelist"
        in cluster.run("mig-resolve selftest").stderr
    )

    cluster.run("scontrol update nodename=node02 state=drain reason=test", check=True)
    assert "DRAIN" in cluster.run("mig-resolve selftest -w node02").stderr


@newest
def test_under_autodetect_the_kernel_says_what_was_granted(shared, slurm):
    rows = selftest(shared(slurm, "v2", **AUTODETECTED))
    assert sorted(column(rows, "granted")) == sorted(SMALL.uuids)
    assert column(rows, "passed") == [True] * 3


@newest
def test_under_autodetect_an_unconfined_whole_gpu_gets_its_uuid_and_passes(boot, slurm):
    rows = selftest(boot(slurm, **AUTODETECTED))
    assert {row["exported"] for row in rows if row["passed"]} == set(SMALL.uuids)


@newest
@pytest.mark.parametrize(
    ("stage", "words", "fault"),
    [
        (lambda c: c.settings(Mode="log"), [], "Mode=log"),
        (lambda c: c.driver.fail("cuInit", Nvml.UNKNOWN), [], "cuInit failed with CUDA error 999"),
        (lambda c: c.driver.mismatch_library(), [], "mig-task-prolog: node01: the NVIDIA driver and its"),
        (lambda c: None, ["--partition=nowhere"], "invalid partition"),
    ],
    ids=["mode", "cuda", "refusal", "partition"],
)
def test_a_failure_names_its_cause(shared, slurm, stage, words, fault):
    cluster = shared(slurm, "none", **ON_SMALL)
    stage(cluster)
    assert [fault in row["faults"][0] for row in selftest(cluster, *words)] == [True] * 3


@newest
def test_the_free_devices_of_a_busy_node_are_tested_and_the_others_skipped(shared, slurm):
    cluster = shared(slurm, "none", **ON_SMALL)
    other = cluster.hold("--gres=gpu:H100:1", user="other")
    done = cluster.run("mig-resolve selftest --json", user="user", check=True)
    report = json.loads(done.stdout)
    assert column(report["jobs"], "exported") == [SMALL_SLICE, LARGE_SLICE]
    assert report["skipped"] == [
        {"node": "node01", "type": "H100", "count": 1, "reason": "in use by other jobs"}
    ]
    assert queue(cluster) == [str(other.id)]


@newest
@pytest.mark.parametrize("taken", ["--gres=gpu:3", "--cpus-per-task=112"])
def test_a_full_node_is_neither_failed_nor_passed(shared, slurm, taken):
    cluster = shared(slurm, "none", **ON_SMALL)
    cluster.hold(taken)
    done = cluster.run("mig-resolve selftest", user="user")
    assert (done.returncode, done.stdout.startswith("node01: not tested; 3 devices skipped")) == (1, True)


@newest
def test_a_job_that_waits_beside_its_free_device_fails_with_slurms_reason(shared, slurm):
    cluster = shared(slurm, "none", **ON_SMALL)
    with closed_partition(cluster):
        rows = selftest(cluster, "--timeout=3")
    assert ["within 3 s (Slurm's reason: PartitionDown)" in row["faults"][0] for row in rows] == [True] * 3
    assert queue(cluster) == []


@newest
def test_a_job_that_waits_behind_other_jobs_is_skipped(shared, slurm):
    cluster = shared(slurm, "none", **ON_SMALL, slurm_conf="SchedulerType=sched/builtin")
    cluster.hold("--gres=gpu:H100:1")
    cluster.sbatch("--gres=gpu:3")
    report = json.loads(cluster.run("mig-resolve selftest --json --timeout=3", user="user").stdout)
    reasons = ["in use by other jobs", *["the node is busy or reserved"] * 2]
    assert (report["jobs"], column(report["skipped"], "reason")) == ([], reasons)


@newest
def test_from_a_login_node_it_tests_a_partition_and_skips_what_it_cannot(boot, slurm):
    cluster = boot(slurm, hardware=[NO_GPUS, SMALL, SMALL, PAIR])
    cluster.run("scontrol update nodename=node03 state=drain reason=test", check=True)
    report = json.loads(cluster.run("mig-resolve selftest -p main --json", user="user", check=True).stdout)
    assert (report["node"], column(report["jobs"], "node")) == ("node[02-04]", ["node02"] * 3)
    assert {each["node"]: each["reason"].partition(";")[0] for each in report["skipped"]} == {
        "node03": "the node is IDLE+DRAIN",
        "node04": "the node has no MIG slice",
    }

    cluster.run("scontrol update nodename=node03 state=resume", check=True)
    cluster.write("/etc/mig-resolve/mig-resolve.conf", "Mode=log\n", node="node03")
    done = cluster.run(["mig-resolve", "selftest", "-w", "node[02-03]"], user="user")
    summary = ["node02: all 3 jobs got their own device", "node03: 3 of 3 jobs failed"]
    assert (done.returncode, done.stdout.splitlines()[-2:]) == (1, summary)
    assert "node03: Mode=log" in done.stderr


@pytest.mark.parametrize(
    ("slurm", "number"), [("22.05", signal.SIGINT), ("24.11", signal.SIGTERM), ("24.11", signal.SIGHUP)]
)
def test_a_signal_cancels_its_own_jobs_and_no_others(shared, slurm, number):
    cluster = shared(slurm, "none", **ON_SMALL)
    other = cluster.hold("--gres=gpu:H100:1", "--job-name=mig-selftest")
    with closed_partition(cluster):
        process = cluster.spawn(["env", "--default-signal", "mig-resolve", "selftest"], user="user")
        wait_until(lambda: len(queue(cluster)) == 3)
        process.send_signal(number)
        assert (process.wait(30), queue(cluster)) == (128 + number, [str(other.id)])


@newest
def test_killed_outright_it_leaves_no_job_holding_a_device(shared, slurm):
    cluster = shared(slurm, "none", **ON_SMALL)
    process = cluster.spawn(["mig-resolve", "selftest"], user="user")
    wait_until(lambda: queue(cluster))
    process.send_signal(signal.SIGKILL)
    assert wait_until(lambda: not queue(cluster))
