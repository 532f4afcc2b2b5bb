"""A fault of the node costs no job: the Prolog and mig-health-check take the node out of service."""

import re

import pytest
from reordering import is_drained
from test_node_map import reconfigure
from testnode import REFERENCE, Nvml, cap_file, wait_until
from testnode import REFERENCE_TABLE as TABLE
from testnode.driver import HANG

ONE_1G = "--gres=gpu:H100_1g.10gb:1"
THE_7G = "--gres=gpu:H100_7g.80gb:1"
HEALTH_CHECK = "/opt/mig/bin/mig-health-check"
CANCELS_BEFORE_A_REQUEUE = """\
#!/bin/sh
[ "$1" = requeue ] || exec real-scontrol "$@"
scancel --user=user
real-scontrol "$@"
touch /tmp/asked
"""


def start_again(cluster, job):
    wait_until(lambda: not is_drained(cluster), "the node to be back")
    job.make_eligible()
    return job.wait()


def follow_the_reason(cluster):
    (command,) = re.findall("`(.*?)`", cluster.node_field("Reason").rpartition("; ")[2])
    cluster.run(command, check=True)
    cluster.run(HEALTH_CHECK, check=True)


@pytest.mark.parametrize("how", ["--no-requeue", "JobRequeue=0"])
def test_a_job_that_forbids_a_requeue_waits_keeps_its_flag_and_runs_after_the_repair(boot, slurm, how):
    cluster = boot(slurm, hooks="all", slurm_conf=how if "=" in how else "")
    cluster.run("mig-resolve layout save", check=True)
    cluster.driver.destroy(3, 0)
    job = cluster.sbatch(THE_7G, *([] if "=" in how else [how]))
    job.wait_for_requeue()
    wait_until(lambda: job.field("Requeue") == "0", "the job's own flag")
    follow_the_reason(cluster)
    (task,) = start_again(cluster, job)
    assert task.devices == (cluster.hardware.uuids[-1],)


def upgrade_the_library(cluster):
    cluster.run("cd /usr/lib; cp libnvidia-ml.so.1 new; mv new libnvidia-ml.so.1", check=True)
    cluster.driver.mismatch_library()


def hang_after_a_reload(cluster):
    cluster.settings(Timeout=1)
    cluster.run("find /proc/driver/nvidia -exec touch {} +", check=True)
    cluster.driver.hang()


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda cluster: cluster.driver.unload(), "is not loaded; run `modprobe nvidia`"),
        (upgrade_the_library, "have different versions; reboot the node"),
        (hang_after_a_reload, "did not answer within 1 s; reboot the node"),
        (lambda cluster: cluster.run("rm -r /opt/mig/lib/*/site-packages/slurm_mig_prolog"), "Python fails"),
    ],
    ids=["unloaded", "mismatch", "hung", "our-installation"],
)
def test_a_broken_driver_or_installation_drains_the_node_and_the_job_waits(boot, damage, reason):
    cluster = boot("24.11", hooks="all")
    cluster.srun(THE_7G)
    damage(cluster)
    job = cluster.sbatch(THE_7G, "--no-requeue")
    job.wait_for_requeue()
    wait_until(lambda: job.field("Requeue") == "0", "the job's own flag")
    assert (is_drained(cluster), reason in cluster.node_field("Reason")) == (True, True)


@pytest.mark.parametrize("broken", ["slice", "installation"])
def test_a_job_that_is_cancelled_just_before_its_requeue_stays_cancelled(boot, slurm, broken):
    cluster = boot(slurm, hooks="all")
    cluster.run("mv /usr/bin/scontrol /usr/bin/real-scontrol", check=True)
    cluster.write("/usr/bin/scontrol", CANCELS_BEFORE_A_REQUEUE, 0o755)
    if broken == "slice":
        cluster.driver.destroy(3, 0)
    else:
        cluster.run("rm -r /opt/mig/lib/*/site-packages/slurm_mig_prolog", check=True)
    job = cluster.sbatch(THE_7G)
    wait_until(lambda: cluster.path("/tmp/asked").exists() and job.state != "COMPLETING", "the requeue")
    assert job.state == "CANCELLED"


def test_a_script_does_not_begin_while_its_requeue_is_under_way(boot):
    cluster = boot("24.11", hooks="all", slurm_conf="PrologEpilogTimeout=12")
    cluster.run("mv /usr/bin/scontrol /usr/bin/real-scontrol", check=True)
    never_arrives = '#!/bin/sh\n[ "$1" = requeue ] || exec real-scontrol "$@"\n'
    cluster.write("/usr/bin/scontrol", never_arrives, 0o755)
    cluster.driver.fail_once("nvmlInit", HANG)
    job = cluster.sbatch(THE_7G, script="touch /tmp/begun")
    wait_until(lambda: job.state in ("FAILED", "COMPLETED"), "the job to end")
    assert not cluster.path("/tmp/begun").exists()


def test_the_reason_names_the_next_repair_after_the_first(boot):
    cluster = boot("24.11", hooks="all")
    cluster.driver.mismatch_library()
    cluster.run(HEALTH_CHECK, check=True)
    assert "different versions" in cluster.node_field("Reason")
    cluster.driver.heal()
    cluster.remove(cap_file(3, 0, 0))
    cluster.run(HEALTH_CHECK, check=True)
    follow_the_reason(cluster)
    assert not is_drained(cluster)


def replace_a_dead_slice_by_a_spare(boot, slurm, confinement):
    spare, dead, *others = REFERENCE.gres_conf().splitlines(keepends=True)
    gres = REFERENCE.gres().replace("1g.10gb:8", "1g.10gb:7")
    cluster = boot(slurm, confinement, hooks="all", gres=gres, gres_conf="".join([dead, *others]))
    cluster.srun(THE_7G)
    cluster.driver.destroy(0, 8)
    cluster.rewrite(gres_conf="".join([spare, *others]))
    return cluster


def test_the_health_check_drains_no_node_for_a_slice_that_a_reconfigure_has_replaced(boot, slurm):
    cluster = replace_a_dead_slice_by_a_spare(boot, slurm, "none")
    reconfigure(cluster)
    cluster.run(f"sleep 1.1; echo MinJobAge=99 >> /etc/slurm/slurm.conf; {HEALTH_CHECK}", check=True)
    assert not is_drained(cluster)
    assert cluster.srun(ONE_1G)[0].devices == (TABLE[0],)


@pytest.mark.any_slurm
def test_the_reason_says_to_restart_slurmd_when_gres_conf_is_already_repaired(boot, slurm):
    cluster = replace_a_dead_slice_by_a_spare(boot, slurm, "v2")
    cluster.srun(THE_7G)
    assert "no longer exists; restart slurmd" in cluster.node_field("Reason")
    cluster.restart_slurmd()
    cluster.run(HEALTH_CHECK, check=True)
    assert cluster.srun(ONE_1G)[0].devices == (TABLE[0],)


@pytest.mark.any_slurm
def test_an_edit_elsewhere_in_slurm_conf_does_not_keep_a_repaired_node_drained(boot, slurm):
    cluster = boot(slurm, hooks="all")
    cluster.remove(cap_file(3, 0, 0))
    cluster.run(f"sleep 1.1; echo MinJobAge=99 >> /etc/slurm/slurm.conf; {HEALTH_CHECK}", check=True)
    follow_the_reason(cluster)
    assert not is_drained(cluster)


def test_one_gpu_that_hangs_drains_the_node_and_a_job_on_another_runs(boot):
    cluster = boot("24.11", hooks="all")
    cluster.settings(Timeout=4)
    cluster.driver.hang("nvmlDeviceGetMigMode", gpu=1)
    assert cluster.srun(THE_7G)[0].devices == (TABLE[13],)
    assert "did not answer in time) (and 3 more); reboot the node" in cluster.node_field("Reason")


def test_two_prologs_that_run_out_of_time_drain_the_node_and_both_jobs_wait(boot):
    cluster = boot("24.11", hooks="all", slurm_conf="PrologEpilogTimeout=12")
    cluster.driver.hang("nvmlInit")
    for drained in (False, True):
        cluster.sbatch(THE_7G).wait_for_requeue()
        assert is_drained(cluster) == drained


@pytest.mark.parametrize("damage", ["destroy", "recreate"])
def test_under_autodetect_a_slice_that_slurmd_has_lost_drains_the_node(boot, damage):
    detected = {
        "nvml_plugin": True,
        "gres_conf": "AutoDetect=nvml\n",
        "gres": REFERENCE.gres(autodetect=True),
    }
    cluster = boot("24.11", hooks="all", **detected)
    cluster.srun("--gres=gpu:14")
    getattr(cluster.driver, damage)(3, 0)
    cluster.sbatch("--gres=gpu:14").wait_for_requeue()
    cluster.run(HEALTH_CHECK, check=True)
    assert (is_drained(cluster), "restart slurmd" in cluster.node_field("Reason")) == (True, True)


def test_one_dead_slice_drains_the_node_and_fails_none_of_20_jobs(boot, slurm):
    cluster = boot(slurm, hooks="all")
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
    cluster.remove(cap_file(3, 0, 0))
    (line,) = cluster.srun(THE_7G, check=False).stdout.splitlines()
    assert line.endswith("which is missing; the node is drained, so try again")
    assert f"GRES index 13 (gres.conf:14) lists {cap_file(3, 0, 0)}, " in cluster.node_field("Reason")
    follow_the_reason(cluster)
    assert cluster.srun(THE_7G)[0].devices == (TABLE[13],)


def test_someone_elses_drain_keeps_its_reason(boot):
    cluster = boot(hooks="all")
    job = cluster.hold(THE_7G)
    cluster.run("scontrol update NodeName=node01 State=DRAIN Reason=ticket-7", check=True)
    cluster.run(HEALTH_CHECK, check=True)
    cluster.driver.destroy(0, 7)
    cluster.run("mig-prolog", env={"SLURM_JOB_ID": str(job.id), "SLURM_JOB_GPUS": "13"}, check=True)
    cluster.run(HEALTH_CHECK, check=True)
    assert (is_drained(cluster), cluster.node_field("Reason").split()[0]) == (True, "ticket-7")
    assert cluster.srun(f"--jobid={job.id}")[0].devices == (TABLE[13],)


@pytest.mark.parametrize("error", [HANG, Nvml.UNKNOWN], ids=["slow", "failed"])
def test_one_bad_answer_of_the_driver_drains_no_node(shared, error):
    cluster = shared(hooks="all", interactive_step=True)
    cluster.settings(Timeout=3)
    cluster.driver.fail_once("nvmlInit", error)
    assert cluster.sbatch(THE_7G).wait()[0].devices == (TABLE[13],)
    cluster.driver.heal()
    cluster.driver.fail_once("nvmlInit", error)
    cluster.run(HEALTH_CHECK, check=True)
    assert not is_drained(cluster)
    assert cluster.driver.initialisations >= 4


def test_a_prolog_that_is_killed_inside_its_job_drains_no_node(boot):
    """The kernel does that to the driver's process if the job asks for very little memory."""
    cluster = boot(
        "24.11", "v2", hooks="all", slurm_conf="PrologFlags=RunInJob\nProctrackType=proctrack/cgroup"
    )
    cluster.driver.hang("nvmlInit")
    cluster.sbatch("--gres=gpu:1")
    (asking,) = wait_until(lambda: cluster.driver.calls, "the Prolog's question")
    cluster.run(["kill", "-KILL", str(asking.pid)], check=True)
    wait_until(lambda: cluster.driver.calls[-1].uid != 0, "the task to ask for itself")
    assert not is_drained(cluster)


def test_the_health_check_drains_a_node_whose_driver_hangs(boot):
    cluster = boot("24.11")
    cluster.settings(Timeout=1)
    cluster.driver.hang("nvmlInit")
    cluster.run(HEALTH_CHECK, check=True)
    assert "the NVIDIA driver did not answer within 1 s; reboot" in cluster.node_field("Reason")


@pytest.mark.parametrize("confinement", ["none", "v2"])
def test_a_half_saved_file_drains_no_node_and_fails_no_job(boot, confinement):
    cluster = boot("24.11", confinement, hooks="all")
    cluster.rewrite(gres_conf=REFERENCE.gres_conf()[:-8])
    cluster.run(HEALTH_CHECK, check=True)
    job = cluster.sbatch(THE_7G)
    job.wait_for_requeue()
    cluster.rewrite(gres_conf=None)
    cluster.restart_slurmd()
    assert start_again(cluster, job)[0].devices == (TABLE[13],)
    cluster.rewrite(gres_conf=REFERENCE.gres_conf()[:-8])
    cluster.run(HEALTH_CHECK, check=True)
    assert (cluster.srun(THE_7G)[0].devices, is_drained(cluster)) == ((TABLE[13],), False)


def test_a_full_run_directory_does_not_hide_a_dead_slice(boot):
    cluster = boot("24.11", hooks="all")
    run = "/run/slurm-mig-prolog"
    cluster.run(f"mkdir {run}; mount -t tmpfs -o size=4k,mode=755 full {run}; cp /bin/sh {run}/filler")
    cluster.driver.destroy(3, 0)
    cluster.sbatch(THE_7G).wait_for_requeue()
    assert is_drained(cluster)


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
