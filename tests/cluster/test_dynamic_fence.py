"""The fence around dynamic slices, under both versions of the device cgroup. The kernel is the judge."""

import json
import os
import re
import stat

import pytest
from dynamic_site import (
    FOUR,
    OLD_SLURM,
    ONE,
    RUN,
    SETUP,
    SLURM_CONF,
    TWO,
    dynamic_cluster,
    leftovers,
    settle,
    slices_on,
)
from slicing import layout
from testnode import A30, Gpu, Hardware, Slice, wait_until
from testnode.driver import CAPABILITIES
from testnode.hardware import cap_file, cap_minor
from testnode.sandbox import USERS

pytestmark = pytest.mark.not_on("22.05", **OLD_SLURM)

ONE_A30 = Hardware([Gpu(card=A30, mig=True)])
# Prints each cap number of GPU 0 that the caller may read, whether or not such a slice exists.
OPEN_CAPS = "find /dev/every-cap -type c -readable -printf '%f\\n'"
REOPEN = """\
import os, subprocess, sys
handle = os.open(sys.argv[1], os.O_PATH)
subprocess.run("hold")
try:
    open(f"/proc/self/fd/{handle}")
except OSError as error:
    print(error.strerror)
"""
both_versions = pytest.mark.parametrize("version", ["v1", "v2"], scope="module")


def with_every_cap(cluster):
    cluster.node.mkdir("/dev/every-cap")
    for cap in range(cap_minor(0, 0), cap_minor(1, 0)):
        path = cluster.path(f"/dev/every-cap/{cap}")
        os.mknod(path, stat.S_IFCHR, os.makedev(cluster.hardware.caps_major, cap))
        path.chmod(0o444)
    return cluster


@pytest.fixture(scope="module")
def mixed_node(boot_for_module, slurm, version):
    hardware, slices = Hardware([Gpu(card=A30, mig=True)] * 2), {0: "dynamic", 1: "{2g.12gb: 2}"}
    return with_every_cap(dynamic_cluster(boot_for_module, slurm, hardware, slices, confinement=version))


@pytest.fixture
def cluster(mixed_node):
    yield mixed_node
    mixed_node.run("scancel -u user; scancel -u other")
    assert leftovers(mixed_node) == []


def start_without_health_check(cluster):
    """It would drain the node before any job could meet the fault."""
    cluster.write(SLURM_CONF, re.sub(r"(?m)^HealthCheck.*", "", cluster.read(SLURM_CONF)))
    cluster.start()


def caps_of(cluster, job):
    """By the driver's table, for the slice that the job was told."""
    (uuid,) = job.held()[0].devices
    (device,) = (device for device in cluster.hardware.devices if device.uuid == uuid)
    return {cap_minor(0, device.gi), cap_minor(0, device.gi, 0)}


def numbers(text):
    return set(map(int, text.split()))


def open_to_a_step(cluster, job, *options):
    return numbers(cluster.srun(f"--jobid={job.id}", "--overlap", *options, command=OPEN_CAPS).stdout)


def requeued_and_drained(cluster, job):
    job.wait_for_requeue()
    assert "DRAIN" in cluster.node_field("State")
    return cluster.node_field("Reason")


@both_versions
def test_a_job_can_open_its_own_caps_and_not_those_of_its_users_earlier_or_later_jobs(cluster):
    jobs = [cluster.sbatch(size, script=f"{OPEN_CAPS}; probe; hold") for size in (ONE, TWO, ONE)]
    for job in jobs:
        assert numbers(job.held().stdout) == caps_of(cluster, job)
    for job in jobs:
        assert open_to_a_step(cluster, job) == caps_of(cluster, job)


@both_versions
def test_slurms_own_rules_stay_in_force(cluster):
    job, fixed = cluster.hold(ONE), cluster.hold("--gres=gpu:a30_2g.12gb:1")
    for (task,) in (job.held(), fixed.held()):
        assert task.reachable == set(task.devices) != set()
    assert cluster.srun(f"--jobid={job.id}", "--overlap", "--gres=none")[0].reachable == set()
    assert open_to_a_step(cluster, fixed) == set()


@both_versions
def test_a_job_without_gpus_can_open_no_cap(cluster):
    cluster.hold(ONE)
    assert cluster.srun("-n1", command=OPEN_CAPS).stdout == ""


@both_versions
def test_a_handle_that_was_kept_does_not_open_the_next_slice(cluster):
    earlier = cluster.hold(TWO)
    cap = min(caps_of(cluster, earlier))
    cluster.write("/home/reopen.py", REOPEN)
    keeper = cluster.sbatch(TWO, script=f"python3 /home/reopen.py /dev/nvidia-caps/nvidia-cap{cap}")
    keeper.held()
    earlier.cancel()
    assert cap in caps_of(cluster, cluster.hold(TWO, user="other"))
    keeper.release()
    assert keeper.wait().stdout == "Operation not permitted\n"


@both_versions
def test_the_fence_outlasts_the_gap_between_steps_and_a_restart_of_slurmd(cluster):
    neighbour = cluster.hold(TWO)
    said = cluster.run(["salloc", "--no-shell", ONE], user="user", check=True).stderr
    job = cluster.job(said.partition("allocation ")[2].split()[0])
    own = open_to_a_step(cluster, job)
    assert (len(own), own & caps_of(cluster, neighbour)) == (2, set())
    cluster.restart_slurmd()
    later = cluster.hold(ONE)
    assert open_to_a_step(cluster, job) == own
    assert open_to_a_step(cluster, later) == caps_of(cluster, later)


@both_versions
def test_a_job_whose_slice_was_destroyed_cannot_open_the_next_one_with_its_id(cluster):
    job = cluster.sbatch(ONE, script=f"probe; hold; {OPEN_CAPS}")
    caps = caps_of(cluster, job)
    cluster.driver.destroy(0, cluster.hardware.gpus[0].slices[0].gi)
    cluster.remove(f"{RUN}/dynamic-jobs.json")  # The fence must not depend on our records.
    assert caps_of(cluster, cluster.hold(ONE)) == caps
    job.release()
    assert job.wait().stdout == ""


@both_versions
def test_the_cgroup_that_the_prolog_made_goes_with_the_job(cluster):
    for option in (ONE, "-n1"):
        own = cluster.srun(option, command="grep -Eo '(devices|^0:):.*' /proc/self/cgroup").stdout
        job_cgroup = re.search(r":(\S*)/step_", own)[1]
        search = f"find /sys/fs/cgroup -path '*{job_cgroup}'"
        wait_until(lambda search=search: not cluster.run(search).stdout, "the job's cgroup to go")


@both_versions
def test_the_hooks_ask_the_driver_about_one_gpu(cluster):
    cluster.srun(ONE)  # The first Prolog builds the node map.
    cluster.driver.log_calls()
    cluster.srun(ONE)
    assert cluster.driver.gpus_asked == {0}


@both_versions
def test_an_adopted_login_is_fenced(boot, slurm, version):
    """Also with a Prolog outside slurmstepd's scope, where it is if systemd has started slurmd."""
    leave = "echo 0 > /sys/fs/cgroup/init.scope/cgroup.procs" if version == "v2" else ""
    options = {
        "slurm_conf": "PrologFlags=Contain\nProlog=/usr/local/bin/hook",
        "files": {"/usr/local/bin/hook": f"#!/bin/sh -e\n{leave}\nexec /opt/mig/bin/mig-prolog\n"},
    }
    cluster = dynamic_cluster(
        boot, slurm, ONE_A30, {0: "dynamic"}, confinement=version, start=False, **options
    )
    if (slurm, version) == ("26.05", "v2"):
        cluster.write(
            "/etc/slurm/cgroup.conf", cluster.read("/etc/slurm/cgroup.conf") + "CgroupJobIdPaths=yes\n"
        )
    with_every_cap(cluster).start()
    job, _ = cluster.hold(ONE), cluster.hold(ONE)
    # As pam_slurm_adopt does, move the login into the extern step.
    step = f"*/job_{job.id}/step_extern" + ("/user" if version == "v2" else "")
    adopt = f"echo $$ > $(find /sys/fs/cgroup -path '{step}' -not -path '*/freezer/*')/cgroup.procs"
    login = cluster.run(f"{adopt} && setpriv --reuid=user {OPEN_CAPS}", cwd="/", check=True)
    assert numbers(login.stdout) == caps_of(cluster, job)
    asked = cluster.run(
        f"{adopt} && SLURM_JOB_ID={job.id} setpriv --reuid=user mig-resolve", cwd="/", check=True
    )
    assert tuple(asked.stdout.split()) == job.held()[0].devices
    cluster.cancel_all()
    assert leftovers(cluster) == []


@pytest.mark.parametrize("how", ["with its config", "after its config was removed"])
def test_a_gpu_that_gets_fixed_slices_again_is_no_longer_fenced(boot, slurm, how):
    cluster = with_every_cap(dynamic_cluster(boot, slurm, ONE_A30, {0: "dynamic"}))
    cluster.srun(ONE)
    job = cluster.sbatch(script=f"hold; {OPEN_CAPS}")
    job.held()
    cluster.run("scontrol update NodeName=node01 State=DRAIN Reason=change", check=True)
    if how != "with its config":
        cluster.remove("/etc/mig-resolve/dynamic.json")
    cluster.run("mig-resolve layout apply -", input=layout(all="{2g.12gb: 2}"), check=True)
    job.release()
    assert len(numbers(job.wait().stdout)) == 135


def test_without_the_device_cgroup_a_job_waits_until_the_lines_of_setup_are_in_place(boot, slurm):
    cluster = dynamic_cluster(boot, slurm, ONE_A30, {0: "dynamic"}, start=False)
    confined = cluster.read("/etc/slurm/cgroup.conf")
    cluster.write("/etc/slurm/cgroup.conf", confined.replace("ConstrainDevices=yes", ""))
    start_without_health_check(cluster)
    assert "[dynamic-unconfined]" in cluster.run("mig-resolve check").stdout
    job = cluster.sbatch(ONE, "--no-requeue")
    assert "ConstrainDevices=yes" in requeued_and_drained(cluster, job)
    assert slices_on(cluster) == {}

    (line,) = json.loads(cluster.run(SETUP, check=True).stdout)["cgroup_conf"]
    cluster.write("/etc/slurm/cgroup.conf", cluster.read("/etc/slurm/cgroup.conf") + f"{line}\n")
    cluster.restart_slurmd()
    cluster.run("scontrol update NodeName=node01 State=RESUME")
    job.make_eligible()
    cluster.run("mig-resolve check", check=True)
    assert cluster.srun(ONE)[0].devices


def test_where_the_kernel_refuses_the_program_no_job_runs(boot, slurm):
    """Without these capabilities, bpf(2) fails as it does on an old kernel."""
    without_bpf = "setpriv --bounding-set=-bpf,-sys_admin,-net_admin"
    files = {"/usr/local/bin/hook": f"#!/bin/sh\nexec {without_bpf} /opt/mig/bin/mig-prolog\n"}
    options = {"files": files, "slurm_conf": "Prolog=/usr/local/bin/hook"}
    cluster = dynamic_cluster(boot, slurm, ONE_A30, {0: "dynamic"}, **options)
    assert "[dynamic-fence]" in cluster.run(f"{without_bpf} mig-resolve check").stdout
    for on_error in ("fail", "hide"):
        cluster.settings(OnError=on_error, OnBrokenDevice="refuse")
        tasks = cluster.srun(ONE, check=False)
        assert (list(tasks), bool(tasks.returncode), slices_on(cluster)) == ([], True, {})
        assert "the kernel refuses the fence" in cluster.node_field("Reason")
        cluster.run("scontrol update NodeName=node01 State=RESUME", check=True)
    requeued_and_drained(cluster, cluster.sbatch(ONE))


def forbid_new_files(cluster, gi):
    for entry in (f"gi{gi}", f"gi{gi}/ci0"):
        cluster.write(f"{CAPABILITIES}/gpu0/mig/{entry}/access", "DeviceFileModify: 0\n")


@both_versions
def test_the_slices_that_release_0_2_left_behind_are_destroyed(cluster):
    """Its Epilog deleted a slice's files and then could not destroy it. Without an Epilog, they stayed."""
    cluster.driver.create(0, Slice("2g.12gb", gi=1, start=0), Slice("2g.12gb", gi=2, start=2))
    for ci in (None, 0):
        cluster.remove(cap_file(0, 1, ci))
        os.chown(cluster.path(cap_file(0, 2, ci)), USERS["user"], 0)
        cluster.path(cap_file(0, 2, ci)).chmod(0o400)
    for gi in (1, 2):
        forbid_new_files(cluster, gi)
    cluster.write(f"{RUN}/dynamic-unfinished", "")
    for job in [cluster.hold(TWO, user="other") for _ in range(2)]:
        (task,) = job.held()
        assert task.reachable == set(task.devices) != set()


def test_a_job_that_started_under_release_0_2_keeps_its_slice_and_new_jobs_wait_for_it(boot, slurm):
    options = {"files": {"/usr/local/bin/hook": "#!/bin/sh\n"}, "slurm_conf": "Prolog=/usr/local/bin/hook"}
    cluster = dynamic_cluster(boot, slurm, ONE_A30, {0: "dynamic"}, start=False, **options)
    start_without_health_check(cluster)
    with_every_cap(cluster).driver.create(0, Slice("2g.12gb", gi=1, start=0))
    (uuid,) = slices_on(cluster)
    for ci in (None, 0):
        os.chown(cluster.path(cap_file(0, 1, ci)), USERS["user"], 0)
        cluster.path(cap_file(0, 1, ci)).chmod(0o400)
    forbid_new_files(cluster, 1)
    held = {
        "job_id": 1,
        "minor": 0,
        "shards": 2,
        "slice": {"profile": "2g.12gb", "gi": 1, "mask": 3, "uuid": uuid},
    }
    cluster.write(f"{RUN}/dynamic-jobs.json", json.dumps([held]))
    cluster.write(f"{RUN}/job-1.devices", f"{uuid}\n")
    old = cluster.sbatch(TWO, script=f"hold; {OPEN_CAPS}")
    old.held()

    cluster.write("/usr/local/bin/hook", "#!/bin/sh\nexec /opt/mig/bin/mig-prolog\n")
    assert "job 1 has a dynamic slice without a fence" in requeued_and_drained(cluster, cluster.sbatch(ONE))
    old.release()
    assert numbers(old.wait().stdout) >= {cap_minor(0, 1), cap_minor(0, 1, 0)}
    settle(cluster)
    cluster.run("scontrol update NodeName=node01 State=RESUME", check=True)
    assert cluster.srun(FOUR)[0].devices
