"""Faults around dynamic slices, on one A30: four places, for sizes of one, two and four."""

import contextlib
import fcntl
import signal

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
    slices_on,
    uuid_of,
)
from testnode import A30, Gpu, Hardware, Nvml, wait_until

pytestmark = pytest.mark.not_on("22.05", **OLD_SLURM)

# The Prolog and the Epilog, but for a pause while a file exists. Just after slurmctld has restarted, Slurm
# may give them no SLURM_JOB_GPUS; another file makes that certain.
HOOK = """\
#!/bin/sh
while [ -e /run/pause-$SLURM_SCRIPT_CONTEXT ]; do : > /run/paused; sleep 0.1; done
[ ! -e /run/no-job-gpus ] || unset SLURM_JOB_GPUS
exec /opt/mig/bin/mig-prolog
"""


@pytest.fixture(scope="module")
def one_gpu(boot_for_module, slurm):
    options = {
        "slurm_conf": "Prolog=/usr/local/bin/hook\nEpilog=/usr/local/bin/hook\nMessageTimeout=2",
        "files": {"/usr/local/bin/hook": HOOK},
    }
    return dynamic_cluster(
        boot_for_module, slurm, Hardware([Gpu(card=A30, mig=True)]), {0: "dynamic"}, **options
    )


@pytest.fixture
def cluster(one_gpu):
    one_gpu.syslog.clear()
    yield one_gpu
    assert "DRAIN" not in one_gpu.node_field("State")
    one_gpu.driver.heal()
    one_gpu.remove("/run/no-job-gpus")
    one_gpu.settings()
    one_gpu.run("scancel -u user; scancel -u other")
    assert leftovers(one_gpu) == []


@contextlib.contextmanager
def paused(cluster, hook):
    cluster.remove("/run/paused")
    cluster.write(f"/run/pause-{hook}_slurmd", "")
    try:
        yield lambda: wait_until(cluster.path("/run/paused").exists, f"the {hook}")
    finally:
        cluster.remove(f"/run/pause-{hook}_slurmd")


def kill_hook_at(cluster, function):
    """Kill the hook's Python, and its child in the driver, once that has reached a call."""
    wait_until(lambda: any(call.function == function for call in cluster.driver.calls), function)
    child = next(call.pid for call in cluster.driver.calls if call.function == function)
    cluster.run(f"kill -{signal.SIGKILL:d} $(ps -o ppid= -p {child}) {child}", check=True)
    cluster.driver.heal()


def assert_ends_with_one_line(tasks, words):
    (line,) = (line for line in tasks.stdout.splitlines() if "TaskProlog failed" not in line)  # Slurm's own
    assert (list(tasks), words in line) == ([], True), line


def test_a_pad_keeps_a_job_waiting_until_it_has_room(cluster):
    first, _ = fragment(cluster)
    running_pad(cluster)
    large = cluster.sbatch(TWO, script="probe; hold")
    wait_until(lambda: large.field("Reason") == "Resources", "Slurm to look at the job")
    first.cancel()
    uuid = uuid_of(large)
    assert slices_on(cluster)[uuid] == "2g.12gb"
    assert pads(cluster) == {}


def test_a_cancelled_pad_comes_back_before_a_waiting_job_starts(cluster):
    fragment(cluster)
    pad, large = running_pad(cluster), cluster.sbatch(TWO)
    pad.cancel()
    running_pad(cluster, other_than=pad.id)
    assert (large.state, large.field("Restarts")) == ("PENDING", "0")


def test_a_fault_at_any_driver_call_costs_at_most_that_job(cluster, pytestconfig):
    """The hooks run again and again for one job, which is much faster than a job for each fault."""
    cluster.settings(OnBrokenDevice="refuse")
    neighbour, job = uuid_of(cluster.hold(ONE)), cluster.hold(TWO)

    def run(hook):
        variables = {"SLURM_JOB_ID": job.id, "SLURM_JOB_GPUS": 0, "SLURM_SCRIPT_CONTEXT": f"{hook}_slurmd"}
        cluster.run("mig-prolog", env={name: str(value) for name, value in variables.items()}, check=True)

    run("epilog")
    cluster.driver.log_calls()
    run("prolog")
    run("epilog")
    calls = [call.function for call in cluster.driver.calls]
    # Each function's first and last call, which fall in the Prolog and in the Epilog; or every call.
    ends = {at for name in calls for at in (calls.index(name), len(calls) - 1 - calls[::-1].index(name))}
    refused = repaired = 0
    for at in range(len(calls)) if pytestconfig.getoption("all_combinations") else sorted(ends):
        cluster.driver.fail_once("*", Nvml.UNKNOWN, at + 1)
        run("prolog")
        told = cluster.read(f"{RUN}/job-{job.id}.devices").strip()
        if "Unknown Error" in told:
            refused += 1
        else:
            assert slices_on(cluster) == {neighbour: "1g.6gb", told: "2g.12gb"}, calls[at]
        run("epilog")
        cluster.driver.heal()
        if cluster.hardware.gpus[0].slices[1:]:
            repaired += 1
            run("epilog")
        assert [piece.uuid for piece in cluster.hardware.gpus[0].slices] == [neighbour], calls[at]
    assert min(refused, repaired) > 5


def test_one_failed_call_of_the_driver_drains_no_node(cluster):
    cluster.settings(OnBrokenDevice="drain")
    cluster.driver.fail_once("nvmlGpuInstanceCreateComputeInstance")
    uuid = uuid_of(cluster.hold(TWO))
    assert (slices_on(cluster), "DRAIN" in cluster.node_field("State")) == ({uuid: "2g.12gb"}, False)


def test_a_broken_driver_drains_the_node_and_requeues_the_job(cluster):
    cluster.settings(OnBrokenDevice="drain")
    cluster.driver.fail("nvmlDeviceCreateGpuInstanceWithPlacement")
    job = cluster.sbatch(TWO)
    job.wait_for_requeue()
    assert "cannot create a 2g.12gb slice on GPU 0" in cluster.node_field("Reason")
    cluster.run("scontrol update NodeName=node01 State=RESUME", check=True)


def test_a_hung_driver_ends_the_job_with_one_line(cluster):
    cluster.settings(Timeout=4, OnBrokenDevice="refuse")
    cluster.driver.hang("nvmlGpuInstanceCreateComputeInstance")
    assert_ends_with_one_line(cluster.srun(TWO, check=False), "did not answer within 4 s")


def test_a_job_whose_prolog_is_killed_gets_no_slice_of_its_users(cluster):
    neighbour = uuid_of(cluster.hold(ONE))
    cluster.driver.log_calls()
    cluster.driver.hang("nvmlGpuInstanceCreateComputeInstance")
    job = cluster.sbatch(TWO)
    kill_hook_at(cluster, "nvmlGpuInstanceCreateComputeInstance")
    assert_ends_with_one_line(job.wait(check=False), "the Prolog has made no slice")
    settle(cluster)
    assert [piece.uuid for piece in cluster.hardware.gpus[0].slices] == [neighbour]


LENIENT_SETTINGS = [{"Mode": "log"}, {"Mode": "off"}, {"OnError": "keep"}]


@contextlib.contextmanager
def without_python(cluster):
    cluster.run("mv /opt/mig/bin/mig-resolve /opt/mig/bin/away", check=True)
    try:
        yield
    finally:
        cluster.run("mv /opt/mig/bin/away /opt/mig/bin/mig-resolve", check=True)


@pytest.mark.parametrize("setting", LENIENT_SETTINGS, ids=str)
def test_no_setting_leaves_slurms_number_to_a_task_when_python_fails(cluster, setting):
    running = cluster.hold(ONE)
    cluster.settings(**setting)  # The table is then out of date, so a step needs Python.
    with without_python(cluster):
        step = cluster.srun(f"--jobid={running.id}", "--overlap", check=False)
        new = cluster.srun(ONE, check=False)
    for tasks in (step, new):
        assert_ends_with_one_line(tasks, "slurm-mig-prolog failed")
    assert "our Python fails" in cluster.node_field("Reason")
    cluster.run("scontrol update NodeName=node01 State=RESUME", check=True)


@pytest.mark.parametrize("setting", LENIENT_SETTINGS, ids=str)
def test_no_setting_leaves_slurms_number_to_a_task_whose_prolog_did_nothing(cluster, setting):
    cluster.settings(**setting)
    cluster.write("/usr/local/bin/hook", "#!/bin/sh\n")
    cluster.remove("/dev/nvidia-caps")  # As after a boot, nothing shows that the node has MIG.
    try:
        tasks = cluster.srun(ONE, check=False)
    finally:
        cluster.write("/usr/local/bin/hook", HOOK)
    assert "the Prolog has made no slice" in tasks.stdout
    assert [task.env["CUDA_VISIBLE_DEVICES"] for task in tasks] == [""] * ("OnError" in setting)


def test_a_job_waits_if_the_prolog_cannot_write_its_records(cluster):
    cluster.run(f"mkdir {RUN}/dynamic-unfinished", check=True)
    job = cluster.sbatch(TWO, "--no-requeue")
    job.wait_for_requeue()
    assert "cannot keep the records" in cluster.node_field("Reason")
    cluster.run(f"rmdir {RUN}/dynamic-unfinished; scontrol update NodeName=node01 State=RESUME", check=True)


def test_the_next_prolog_finishes_a_killed_epilog(cluster):
    job = cluster.hold(TWO)
    cluster.driver.log_calls()
    cluster.driver.hang("nvmlGpuInstanceDestroy")
    job.release()
    kill_hook_at(cluster, "nvmlGpuInstanceDestroy")
    settle(cluster)
    assert cluster.hardware.gpus[0].slices
    uuid = uuid_of(cluster.hold(FOUR))
    assert slices_on(cluster) == {uuid: "4g.24gb"}


def test_the_next_prolog_makes_up_for_an_epilog_that_never_ran(cluster):
    job = cluster.hold(TWO)
    cluster.write("/usr/local/bin/hook", "#!/bin/sh\n")
    job.cancel()
    settle(cluster)
    cluster.write("/usr/local/bin/hook", HOOK)
    uuid = uuid_of(cluster.hold(FOUR, user="other"))
    assert slices_on(cluster) == {uuid: "4g.24gb"}
    cluster.remove(f"{RUN}/job-{job.id}")  # The mark of the node map goes after a day.


def test_a_slice_that_cannot_be_destroyed_stays_padded_until_it_can(cluster):
    job = cluster.hold(TWO)
    with cluster.driver.watcher_of(uuid_of(job)):
        job.cancel()
        wait_until(lambda: pads(cluster, "RUNNING"), "a pad")
        ((pad, request),) = pads(cluster).items()
        assert request == "shard:dynamic0:2"
        wait_until(lambda: cluster.job(pad).field("TimeLimit") in ("00:04:00", "00:05:00"), "its time limit")
        whole = cluster.sbatch(FOUR, script="probe; hold")
        wait_until(lambda: whole.field("Reason") == "Resources", "Slurm to look at the job")
    cluster.job(pad).cancel()  # as its time limit would
    uuid = uuid_of(whole)
    assert slices_on(cluster) == {uuid: "4g.24gb"}


def test_an_epilog_waits_for_a_program_that_has_the_slice_open_for_a_moment(cluster):
    job = cluster.hold(TWO)
    with cluster.driver.watcher_of(uuid_of(job)):
        cluster.driver.log_calls()
        job.release()
        wait_until(lambda: any("Destroy" in call.function for call in cluster.driver.calls), "the Epilog")
    job.wait()
    settle(cluster)
    assert (slices_on(cluster), pads(cluster), cluster.syslog.lines("mig-prolog")) == ({}, {}, [])


def test_an_epilog_waits_for_slurmctld_and_still_sets_the_pad(cluster):
    jobs = fill(cluster)
    with paused(cluster, "epilog") as reached:
        cluster.run(["scancel", jobs[1].id], check=True)
        reached()
        cluster.stop_slurmctld()
    wait_until(lambda: cluster.run("pgrep -x squeue").stdout, "the Epilog to ask")
    wait_until(lambda: not cluster.run("pgrep -x squeue").stdout, "its first attempt to fail")
    cluster.start_slurmctld()
    settle(cluster)
    running_pad(cluster)
    assert set(slices_on(cluster)) == {uuid_of(jobs[0]), uuid_of(jobs[2])}


def test_a_job_without_slurm_job_gpus_waits_if_its_prolog_cannot_get_the_lock(cluster):
    cluster.write("/run/no-job-gpus", "")
    cluster.settings(Timeout=1)
    with cluster.path(f"{RUN}/change-of-dynamic-slices.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        job = cluster.sbatch(TWO)
        job.wait_for_requeue()
    cluster.settings()
    job.make_eligible()
    assert len(job.wait()[0].devices) == 1


def test_a_prolog_that_slurmctld_never_answers_ends_the_job_with_one_line(cluster):
    neighbour = uuid_of(cluster.hold(ONE))
    cluster.write("/run/no-job-gpus", "")
    cluster.settings(Timeout=1)
    with paused(cluster, "prolog") as reached:
        job = cluster.sbatch(TWO)
        reached()
        cluster.stop_slurmctld()
    try:
        wait_until(
            lambda: "is not requeued" in "".join(cluster.syslog.lines("mig-prolog")), "the Prolog to give up"
        )
    finally:
        cluster.settings()
        cluster.start_slurmctld()
    assert_ends_with_one_line(job.wait(check=False), "squeue")
    assert list(slices_on(cluster)) == [neighbour]


def test_jobs_and_pads_outlast_a_restart_of_both_daemons(cluster):
    first, second = fragment(cluster)
    pad, large = running_pad(cluster), cluster.sbatch(TWO, script="probe; hold")
    cluster.restart_slurmctld()
    cluster.restart_slurmd()
    step = cluster.srun(f"--jobid={first.id}", "--overlap")
    assert (step[0].devices, large.state, list(pads(cluster))) == ((uuid_of(first),), "PENDING", [pad.id])
    first.cancel()
    uuid = uuid_of(large)
    assert slices_on(cluster) == {uuid: "2g.12gb", uuid_of(second): "1g.6gb"}


def test_jobs_end_and_start_just_after_a_restart_of_slurmctld(cluster):
    job = cluster.hold(TWO)
    cluster.restart_slurmctld()
    job.cancel()
    uuid = uuid_of(cluster.hold(FOUR))
    assert slices_on(cluster) == {uuid: "4g.24gb"}


def test_a_running_job_keeps_its_slice_if_our_records_are_lost(cluster):
    uuid = uuid_of(cluster.hold(TWO))
    cluster.write(f"{RUN}/dynamic-jobs.json", "[{")
    assert cluster.srun(TWO, user="other")[0].devices != (uuid,)
    assert list(slices_on(cluster)) == [uuid]


def test_a_job_whose_slice_was_destroyed_never_gets_the_next_one(cluster):
    job = cluster.hold(ONE)
    cluster.driver.destroy(0, cluster.hardware.gpus[0].slices[0].gi)
    cluster.hold(ONE)
    assert_ends_with_one_line(cluster.srun(f"--jobid={job.id}", "--overlap", check=False), "is gone")


def test_after_a_reboot_the_saved_layout_is_all_that_the_node_needs(boot, slurm):
    cluster = dynamic_cluster(boot, slurm, Hardware([Gpu(card=A30, mig=True)]), {0: "dynamic"})
    staying = fragment(cluster)
    pad = running_pad(cluster)
    cluster.stop_slurmd()
    cluster.run("kill -KILL $(pgrep slurmstepd); rm -r /run/slurm-mig-prolog /var/spool/slurmd/*", check=True)
    cluster.driver.reboot()
    cluster.run("mig-resolve layout apply && mig-resolve make-caps && mig-resolve check", check=True)
    cluster.run("scontrol update NodeName=node01 State=DOWN Reason=reboot", check=True)
    cluster.start_slurmd()
    cluster.run(f"scancel {staying[0].id} {staying[1].id}; scontrol update NodeName=node01 State=RESUME")
    whole = cluster.hold(FOUR)
    uuid = uuid_of(whole)
    assert slices_on(cluster) == {uuid: "4g.24gb"}
    whole.cancel()
    assert (pad.state, leftovers(cluster)) == ("NODE_FAIL", [])
