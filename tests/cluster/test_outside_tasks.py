"""Processes of a job to which Slurm names no device: a login by ssh, and the first job of a cloud node."""

import json
from unittest import mock

import pytest
from testnode import REFERENCE_TABLE as TABLE
from testnode import Gpu, Hardware, Slice, wait_until

HALVES = Hardware([Gpu(slices=[Slice("3g.40gb"), Slice("3g.40gb")])])
POWER_SAVING = "ResumeProgram=/bin/true\nSuspendProgram=/bin/true\nSuspendTime=1000\nResumeTimeout=600"


@pytest.mark.parametrize(("confinement", "hooks"), [("none", "all")])
def test_a_login_gets_the_devices_of_its_job_while_that_runs(cluster):
    job = cluster.hold("--gres=gpu:H100_3g.40gb:2")

    def login(command, user="user"):
        done = cluster.run(command, user=user, env={"SLURM_JOB_ID": str(job.id)})
        return done.returncode, done.stdout

    both = f"{TABLE[11]},{TABLE[12]}\n"
    assert login("mig-resolve") == login("mig-resolve exec -- printenv CUDA_VISIBLE_DEVICES") == (0, both)
    assert login("mig-resolve", user="other") == (1, "")
    job.cancel()
    assert login("mig-resolve") == (1, "")


@pytest.mark.any_slurm
@pytest.mark.parametrize("hooks", ["task", "all"])
def test_a_login_follows_its_job_and_not_an_edited_gres_conf(boot, slurm, hooks):
    cluster = boot(slurm, hooks=hooks, hardware=HALVES)
    job = cluster.hold("--gres=gpu:1")
    cluster.write("/etc/slurm/gres.conf", "".join(reversed(HALVES.gres_conf().splitlines(keepends=True))))
    done = cluster.run("mig-resolve", user="user", env={"SLURM_JOB_ID": str(job.id)})
    assert done.stdout == f"{HALVES.uuids[0]}\n"


def first_job(cluster, script):
    """The output of a job that slurmctld grants while the node is off. It takes Slurm up to 30 s."""
    with mock.patch.object(cluster, "_start_slurmd"), mock.patch.object(cluster, "_await_registration"):
        cluster.start()
    job = cluster.sbatch("--gres=gpu:1", script=script)
    wait_until(lambda: job.state == "CONFIGURING")
    cluster.node.daemon("slurmd", ["slurmd", "-D", "-b"])
    return job.wait(check=False, timeout=120)


def cloud_node(boot, gres, **options):
    options.update(hardware=HALVES, slurm_conf=POWER_SAVING, nvml_plugin=True, start=False)
    return boot("24.11", gres=f"{gres} State=CLOUD", **options)


def test_on_a_cloud_node_explain_and_check_blame_autodetect(boot):
    cluster = cloud_node(boot, HALVES.gres(autodetect=True), gres_conf="AutoDetect=nvml\n")
    report = json.loads(first_job(cluster, "mig-resolve explain --json").stdout)
    assert (report["value"], "before it knew the node's devices" in report["next_step"]) == (None, True)
    assert "[autodetect-cloud]" in cluster.run("mig-resolve check --files-only").stdout


def test_a_cloud_node_with_the_lines_of_gres_conf_binds_its_first_job(boot):
    cluster = cloud_node(boot, HALVES.gres(), gres_conf="AutoDetect=nvml\n")
    lines = cluster.run("mig-resolve gres-conf", check=True).stdout
    cluster.write("/etc/slurm/gres.conf", lines)
    assert "[autodetect-cloud]" not in cluster.run("mig-resolve check --files-only").stdout
    assert [task.devices for task in first_job(cluster, "probe")] == [HALVES.uuids[:1]]
