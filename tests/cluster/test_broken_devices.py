"""OnBrokenDevice=drain and mig-health-check take a node with a dead slice out of service."""

import pytest
from testnode import REFERENCE, cap_file, wait_until
from testnode import REFERENCE_TABLE as TABLE

ONE_1G = "--gres=gpu:H100_1g.10gb:1"
THE_7G = "--gres=gpu:H100_7g.80gb:1"
HEALTH_CHECK = "/opt/mig/bin/mig-health-check"


def is_drained(cluster):
    return "DRAIN" in cluster.node_field("State")


def test_one_dead_slice_drains_the_node_and_fails_none_of_20_jobs(boot, slurm):
    cluster = boot(slurm, hooks="all")
    cluster.settings(OnBrokenDevice="drain")
    cluster.srun(ONE_1G)
    cluster.driver.destroy(0, 7)
    cluster.sbatch(ONE_1G, "--array=1-20", script="hold")

    def jobs():
        fields = "--Format=ArrayTaskID,State,RestartCnt,Reason"
        return [line.split() for line in cluster.run(["squeue", "-hr", "-tall", fields]).stdout.splitlines()]

    (requeued,) = wait_until(lambda: [job for job in jobs() if job[1:3] == ["PENDING", "1"]], "the requeue")
    assert (requeued[0], "Held" in requeued[3]) == ("1", False)
    assert {job[1] for job in jobs() if job[0] != "N/A"} <= {"RUNNING", "PENDING"}
    assert is_drained(cluster)
    assert cluster.node_field("Reason").startswith(
        "mig-prolog: GRES index 0 (gres.conf:1) is GPU 0 instance 7, which no longer exists"
    )


def test_a_heterogeneous_job_is_requeued_whole(boot):
    quick = "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,bf_interval=1"
    cluster = boot("24.11", hooks="all", hardware=[REFERENCE, REFERENCE], slurm_conf=quick)
    cluster.settings(OnBrokenDevice="drain")
    cluster.nodes["node02"].driver.destroy(0, 7)
    parts = f"#SBATCH -wnode01 {THE_7G}\n#SBATCH hetjob\n#SBATCH -wnode02 {ONE_1G}\n"
    job = cluster.sbatch(script=f"#!/bin/sh\n{parts}srun --het-group=1 probe; hold\n")
    listed = f"squeue --noheader --jobs={job.id} --Format=HetJobOffset,State,RestartCnt --sort=i"
    both = ["0", "PENDING", "1", "1", "PENDING", "1"]
    wait_until(lambda: cluster.run(listed).stdout.split() == both, "the requeue of both components")


def test_the_health_check_leaves_a_drain_until_slurmd_has_loaded_the_repaired_files(boot):
    cluster = boot(hooks="all")
    cluster.run(f"mv {cap_file(3, 0, 0)} /dev/aside; {HEALTH_CHECK}", check=True)
    cluster.run(f"mv /dev/aside {cap_file(3, 0, 0)}; sleep 1.1; echo >> /etc/slurm/gres.conf", check=True)
    cluster.run(HEALTH_CHECK, check=True)
    assert is_drained(cluster)
    cluster.restart_slurmd()
    cluster.run(HEALTH_CHECK, check=True)
    assert not is_drained(cluster)


def test_an_srun_on_a_slice_without_its_cap_file_is_refused_and_drains_the_node(boot):
    cluster = boot(hooks="all")
    cluster.settings(OnBrokenDevice="drain")
    cluster.remove(cap_file(3, 0, 0))
    assert "which is missing" in cluster.srun(THE_7G, check=False).stdout
    assert f"GRES index 13 (gres.conf:14) lists {cap_file(3, 0, 0)}, " in cluster.node_field("Reason")


def test_someone_elses_drain_keeps_its_reason(boot):
    cluster = boot(hooks="all")
    cluster.settings(OnBrokenDevice="drain")
    job = cluster.hold(THE_7G)
    cluster.run("scontrol update NodeName=node01 State=DRAIN Reason=ticket-7", check=True)
    cluster.run(HEALTH_CHECK, check=True)
    cluster.driver.destroy(0, 7)
    cluster.run("mig-prolog", env={"SLURM_JOB_ID": str(job.id), "SLURM_JOB_GPUS": "13"}, check=True)
    cluster.run(HEALTH_CHECK, check=True)
    assert (is_drained(cluster), cluster.node_field("Reason").split()[0]) == (True, "ticket-7")
    assert cluster.srun(f"--jobid={job.id}")[0].devices == (TABLE[13],)


@pytest.mark.parametrize("function", ["nvmlInit", "nvmlDeviceGetMigMode"])
def test_a_driver_that_hangs_drains_no_node(shared, function):
    cluster = shared(hooks="all", interactive_step=True)
    cluster.settings(OnBrokenDevice="drain", Timeout=1)
    cluster.driver.hang(function)
    assert len(cluster.srun(THE_7G, check=False).stdout.splitlines()) == 1
    assert not is_drained(cluster)


def test_the_health_check_drains_a_broken_node_and_resumes_it_once_it_is_repaired(boot, slurm):
    cluster = boot(slurm, hooks="all", slurm_conf=f"HealthCheckProgram={HEALTH_CHECK}\nHealthCheckInterval=2")
    cap = cap_file(3, 0, 0)
    cluster.run(["mv", cap, "/dev/aside"], check=True)
    wait_until(lambda: is_drained(cluster), "the drain")
    assert cluster.node_field("Reason").startswith("mig-health-check: ")
    assert cap in cluster.node_field("Reason")
    cluster.run(["mv", "/dev/aside", cap], check=True)
    wait_until(lambda: not is_drained(cluster), "the node to be back")
    assert cluster.srun(THE_7G)[0].devices == (TABLE[13],)
