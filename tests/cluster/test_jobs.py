"""mig-resolve jobs, with real jobs and real processes."""

import json
import re

import pytest
from testnode import Nvml, wait_until
from watching import AUTODETECTED, FORGED_NAME, LARGE_SLICE, ON_SMALL, PAIR, SHARDED, SMALL, SMALL_SLICE

pytestmark = pytest.mark.any_slurm

SMALL_GRES = "--gres=gpu:H100_1g.10gb:1"
newest = pytest.mark.parametrize("slurm", ["24.11"])


def working(cluster, *arguments, on="$CUDA_VISIBLE_DEVICES", **options):
    """A running job with a process of 300 MiB on a device."""
    job = cluster.sbatch(*arguments, script=f"probe; use-gpu {on} 300 C hold", **options)
    job.held()
    return job


def jobs(cluster, *words, **options):
    done = cluster.run(["mig-resolve", "jobs", "--json", *words], **options)
    report = json.loads(done.stdout)
    return {**report, "status": done.returncode, "on": {d["uuid"]: d for d in report["devices"]}}


def seen(device):
    """The jobs that hold a device, and the job and status of each process."""
    return [job["id"] for job in device["jobs"]], [(p["job"], p["status"]) for p in device["processes"]]


@pytest.fixture
def loose(shared, slurm):
    return shared(slurm, "none", **ON_SMALL)


def test_a_device_shows_its_job_user_process_and_memory(loose):
    job = working(loose, SMALL_GRES)
    report = jobs(loose, user="other")
    device = report["on"][SMALL_SLICE]
    (process,) = device["processes"]
    assert (report["status"], report["findings"], report["notices"]) == (0, [], [])
    assert seen(device) == ([job.id], [(job.id, "granted")])
    assert (device["used_mib"], process["memory_mib"], process["user"]) == (300, 300, "user")
    assert loose.read(f"/proc/{process['pid']}/comm") == f"{process['program']}\n" == "hold\n"
    assert seen(report["on"][LARGE_SLICE]) == ([], [])


@newest
def test_the_admin_sees_from_outside_that_a_script_overwrote_its_variable(loose):
    good = loose.hold("--gres=gpu:H100_3g.40gb:1")
    bad = loose.sbatch(SMALL_GRES, script="CUDA_VISIBLE_DEVICES=0 hold; true")
    bad.held()
    report = jobs(loose, bad.id)
    values = {process["value"]: process["is_right"] for process in report["job"]["processes"]}
    assert (report["status"], list(report["on"]), values) == (
        1,
        [SMALL_SLICE],
        {SMALL_SLICE: True, "0": False},
    )
    assert "script overwrote CUDA_VISIBLE_DEVICES" in report["job"]["next_step"]
    done = loose.run(["mig-resolve", "jobs", good.id])
    assert (done.returncode, "Nothing to do" in done.stdout) == (0, True)


@newest
def test_who_cannot_read_a_jobs_variables_gets_a_command_that_can(loose):
    job = loose.hold(SMALL_GRES)
    advice = loose.run(["mig-resolve", "jobs", job.id], user="other", check=True).stdout.splitlines()[-1]
    assert f"CUDA_VISIBLE_DEVICES={SMALL_SLICE}" in loose.run(advice, user="user", check=True).stdout


@newest
def test_after_an_edit_of_slurms_files_the_commands_show_the_indices_that_jobs_use(boot, slurm):
    cluster = boot(slurm, **ON_SMALL)
    job = working(cluster, SMALL_GRES)
    cluster.rewrite(gres="gpu:H100_3g.40gb:1,gpu:H100:1,gpu:H100_1g.10gb:1")
    assert seen(jobs(cluster)["on"][SMALL_SLICE]) == ([job.id], [(job.id, "granted")])
    assert cluster.run("mig-resolve 0").stdout == f"{SMALL_SLICE}\n"
    assert "the indices that the running jobs use" in cluster.run("mig-resolve list").stderr


def test_a_job_that_does_not_run_here_is_one_line(loose):
    waiting = loose.sbatch("--hold", "--array=1-2")
    for name, status, words in (
        (f"{waiting.id}_2", 1, "has not started"),
        ("999999", 1, "neither running nor waiting"),
        ("7,8", 2, "is not a job id"),
    ):
        done = loose.run(["mig-resolve", "jobs", name])
        assert (done.returncode, words in done.stderr, done.stderr.count("\n")) == (status, True, 1)


@newest
@pytest.mark.parametrize("command", ["list", "jobs"])
def test_inside_a_job_only_its_own_devices_show_and_one_line_about_the_rest(shared, slurm, command):
    done = shared(slurm, "v2", **ON_SMALL).srun("--quiet", SMALL_GRES, command=["mig-resolve", command])
    _, row = done.stdout.splitlines()
    assert (row.split()[0], "1g.10gb" in row, "?" in row) == ("0", True, False)
    assert (done.stderr.count("\n"), "the node's other 2 devices" in done.stderr) == (1, True)


@newest
def test_a_process_on_another_jobs_slice_is_flagged_whatever_its_variables_say(loose):
    owner = loose.hold("--gres=gpu:H100_3g.40gb:1", user="other")
    intruder = loose.sbatch(SMALL_GRES, script=f"SLURM_JOB_ID={owner.id} use-gpu {LARGE_SLICE} 1 C sleep 60")
    device = wait_until(lambda: (d := jobs(loose)["on"][LARGE_SLICE])["processes"] and d)
    assert seen(device) == ([owner.id], [(intruder.id, "not-granted")])
    done = loose.run("mig-resolve jobs")
    assert done.returncode == 1
    assert [line.split()[6:8] for line in done.stdout.splitlines() if "NOT GRANTED" in line] == [
        [str(intruder.id), "user"]
    ]
    assert f"is on index 2, but its job {intruder.id} was granted index 0;" in done.stderr


@newest
def test_a_process_outside_any_job_is_flagged_even_under_a_false_slurmstepd(loose):
    job = loose.hold(SMALL_GRES)
    script = f"exec -a 'slurmstepd: [{job.id}.0]' bash -c 'use-gpu {SMALL_SLICE} 1 G head -1; true'"
    with loose.spawn(script, user="user", stdin=-1):
        report = wait_until(lambda: (r := jobs(loose))["findings"] and r)
    assert (report["status"], seen(report["on"][SMALL_SLICE])) == (1, ([job.id], [(None, "no-job")]))


@pytest.mark.parametrize("confinement", ["v1", "v2"])
def test_a_process_that_left_its_parent_is_known_by_its_cgroup(shared, slurm, confinement):
    cluster = shared(slurm, confinement, **ON_SMALL)
    script = "setsid --fork use-gpu $CUDA_VISIBLE_DEVICES 1 C hold; hold"
    job = cluster.sbatch(SMALL_GRES, script=script)
    device = wait_until(lambda: (d := jobs(cluster)["on"][SMALL_SLICE])["processes"] and d)
    job.release()
    assert seen(device) == ([job.id], [(job.id, "granted")])


def test_the_tasks_of_an_array_share_a_device_by_shards(shared, slurm):
    cluster = shared(slurm, "none", **SHARDED)
    array = cluster.sbatch("--gres=shard:1", "--array=1-2", script=f"use-gpu {PAIR.uuids[1]} 5 M hold")
    device = wait_until(lambda: len((d := jobs(cluster)["devices"][1])["processes"]) == 2 and d)
    assert {job["squeue_id"] for job in device["jobs"]} == {f"{array.id}_1", f"{array.id}_2"}
    assert sorted(seen(device)[1]) == [(job["id"], "granted") for job in device["jobs"]]


def test_a_component_of_a_heterogeneous_job_is_held_to_its_own_grant(boot, slurm):
    scheduler = "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,bf_interval=1"
    cluster = boot(slurm, hardware=[SMALL, SMALL], slurm_conf=scheduler)
    large = ["--gres=gpu:H100_3g.40gb:1", "-wnode01"]
    command = ["bash", "-c", "use-gpu $CUDA_VISIBLE_DEVICES 1 C sleep 60"]
    cluster.spawn(["srun", *large, ":", SMALL_GRES, "-wnode02", *command], user="user")
    for node, uuid, name, job in (("node01", LARGE_SLICE, "1+0", 1), ("node02", SMALL_SLICE, "1+1", 2)):
        device = wait_until(lambda n=node, u=uuid: (d := jobs(cluster, node=n)["on"][u])["processes"] and d)
        assert (device["jobs"][0]["squeue_id"], seen(device)) == (name, ([job], [(job, "granted")]))


def test_a_job_name_that_imitates_a_record_claims_no_device(loose):
    job = working(loose, "--gres=gpu:H100_3g.40gb:1", f"--job-name={FORGED_NAME}", on=SMALL_SLICE)
    report = jobs(loose)
    assert seen(report["on"][SMALL_SLICE]) == ([], [(job.id, "unknown")])
    assert report["notices"] == [
        f"scontrol lists this node twice for job {job.id}, so its devices are not known"
    ]


@newest
def test_under_autodetect_jobs_are_named_but_grants_are_not_guessed(shared, slurm):
    cluster = shared(slurm, "v2", **AUTODETECTED)
    job = working(cluster, "--gres=gpu:1")
    (uuid,) = job.held()[0].reachable
    report = jobs(cluster)
    assert (report["status"], seen(report["on"][uuid])) == (0, ([], [(job.id, "unknown")]))
    assert "we know no indices" in report["notices"][0]


@newest
def test_under_autodetect_a_number_in_a_jobs_variable_is_still_wrong(shared, slurm):
    cluster = shared(slurm, "v2", **AUTODETECTED)
    job = cluster.sbatch("--gres=gpu:1", script="CUDA_VISIBLE_DEVICES=0 hold; true")
    job.held()
    assert "script overwrote" in jobs(cluster, job.id)["job"]["next_step"]


@newest
def test_it_shows_what_it_can_without_slurmctld_or_a_full_view_of_proc(boot, slurm):
    cluster = boot(slurm, **ON_SMALL)
    job = working(cluster, SMALL_GRES)
    cluster.run("mount -o remount,hidepid=2 /proc", check=True)
    report = jobs(cluster, user="other")
    assert (report["status"], seen(report["on"][SMALL_SLICE])) == (0, ([job.id], [(None, "unknown")]))
    assert report["notices"][0].endswith("run as root")

    cluster.settings(Timeout=2)
    cluster.stop_slurmctld()
    report = jobs(cluster)
    assert (report["status"], seen(report["on"][SMALL_SLICE])) == (0, ([], [(job.id, "unknown")]))
    assert "so grants are not checked" in report["notices"][0]


@newest
def test_a_device_that_the_driver_keeps_quiet_about_is_not_shown_as_free(loose):
    loose.driver.fail("nvmlDeviceGetComputeRunningProcesses", Nvml.NO_PERMISSION, gpu=1)
    # The driver may keep this list from any user, so its lack hides no device.
    loose.driver.fail("nvmlDeviceGetGraphicsRunningProcesses", Nvml.NO_PERMISSION)
    report = jobs(loose)
    assert [device["processes"] for device in report["devices"]] == [None, [], None]
    assert len(report["notices"]) == 2


@newest
def test_a_snapshot_replays_it_but_holds_no_names(loose):
    working(loose, SMALL_GRES, "--job-name=secret", on=LARGE_SLICE, user="other", env={"TOKEN": "secret"})
    snapshot = loose.run("mig-resolve snapshot", check=True).stdout
    live = jobs(loose)
    loose.cancel_all()
    replayed = jobs(loose, "--snapshot=-", input=snapshot)
    assert (replayed["status"], replayed["findings"]) == (1, live["findings"])
    assert [seen(d) for d in replayed["devices"]] == [seen(d) for d in live["devices"]]
    assert re.findall(r"\b(secret|other|hold)\b", snapshot) == []
