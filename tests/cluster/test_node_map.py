"""The node map in /run: the Prolog builds it only after a change, and it follows what Slurm has loaded."""

from collections import Counter

import pytest
from reordering import REVERSED, SWAPPED, device
from testnode import FIFTY_SIX, REFERENCE, wait_until
from testnode import REFERENCE_TABLE as TABLE

ONE_1G = "--gres=gpu:H100_1g.10gb:1"
ONE_2G = "--gres=gpu:H100_2g.20gb:1"
THE_7G = "--gres=gpu:H100_7g.80gb:1"
RUN = "/run/slurm-mig-prolog"
GRES_CONF = "/etc/slurm/gres.conf"


def job_files(cluster):
    return sorted(path.name for path in cluster.path(RUN).glob("*job-*"))


def reconfigure(cluster):
    cluster.run("scontrol reconfigure", check=True)
    wait_until(lambda: cluster.srun("--immediate=5", check=False).returncode == 0, "the node to take jobs")


def test_only_the_first_of_56_jobs_at_once_asks_the_driver_and_later_ones_start_no_python(boot):
    cluster = boot("24.11", "v2", hooks="all", hardware=FIFTY_SIX)
    cluster.sbatch("--array=1-56", "--gres=gpu:1", script="echo $CUDA_VISIBLE_DEVICES >> /tmp/got; sleep 99")
    wait_until(lambda: len(cluster.read("/tmp/got", missing="").split()) == 56, "56 jobs", 120)
    assert sorted(cluster.read("/tmp/got").split()) == sorted(FIFTY_SIX.uuids)
    assert (cluster.driver.initialisations, {call.uid for call in cluster.driver.calls}) == (1, {0})
    cluster.cancel_all()
    assert job_files(cluster) == []

    cluster.write("/opt/mig/bin/mig-resolve", "#!/bin/sh\ntouch /tmp/started\n", 0o755)
    assert device(cluster, "--gres=gpu:1") == FIFTY_SIX.uuids[0]
    assert not cluster.path("/tmp/started").exists()


def test_an_unconfined_node_with_several_types_starts_no_python_after_its_first_job(boot, slurm):
    cluster = boot(slurm, hooks="all")
    cluster.srun(ONE_1G)
    cluster.write("/opt/mig/bin/mig-resolve", "#!/bin/sh\ntouch /tmp/started\n", 0o755)
    assert (device(cluster, THE_7G), cluster.path("/tmp/started").exists()) == (TABLE[13], False)


def test_edits_that_slurmd_has_not_loaded_change_nothing(boot, slurm):
    cluster = boot(slurm, hooks="all")
    job = cluster.hold(ONE_1G)
    for edit in (
        {"gres_conf": SWAPPED},
        {"gres": REVERSED},
        {"gres": REFERENCE.gres().replace("1g.10gb:8", "1g.10gb:1")},
        {"gres_conf": ""},
        {"gres_conf": SWAPPED[:-200]},
        {"gres_conf": "not a line of gres.conf\n"},
    ):
        cluster.rewrite(**{"gres": None, "gres_conf": None, **edit})
        got = [device(cluster, request) for request in (ONE_1G, THE_7G, f"--jobid={job.id}")]
        assert got == [TABLE[1], TABLE[13], TABLE[0]], edit
    assert cluster.driver.initialisations == 1


def test_swapped_lines_take_effect_only_when_the_running_job_has_ended(boot, slurm):
    cluster = boot(slurm, hooks="all")
    job = cluster.hold(ONE_1G)
    cluster.rewrite(gres_conf=SWAPPED)
    cluster.restart_slurmd()
    assert [device(cluster, ONE_1G), device(cluster, f"--jobid={job.id}")] == [TABLE[1], TABLE[0]]
    job.cancel()
    assert device(cluster, ONE_1G) == TABLE[1]  # index 0, as in the new file


def test_types_reordered_and_reloaded_under_a_running_job(boot, slurm):
    """On 22.05 slurmctld keeps its order through a reconfigure. On 24.11 index 0 becomes the 7g slice."""
    cluster = boot(slurm, hooks="all")
    job = cluster.hold(ONE_1G)
    cluster.rewrite(gres=REVERSED)
    reconfigure(cluster)
    assert device(cluster, ONE_1G) in TABLE[1:8]
    assert device(cluster, ONE_2G) in TABLE[8:11]
    assert device(cluster, f"--jobid={job.id}") == TABLE[0]
    job.cancel()
    cluster.restart_slurmctld()
    assert device(cluster, THE_7G) == TABLE[13]


def allocate(cluster, *request):
    """A job whose Prolog runs only with its first step."""
    said = cluster.run(["salloc", "--no-shell", *request], user="user", check=True).stderr
    return f"--jobid={said.split('allocation ')[1].split()[0]}"


def test_a_job_granted_after_a_reload_gets_its_type_though_another_prolog_ran_first(boot, slurm):
    cluster = boot(slurm, hooks="all")
    cluster.srun(ONE_1G)
    cluster.rewrite(gres=REFERENCE.gres().replace("1g.10gb:8", "1g.10gb:7"))
    cluster.restart_slurmctld()
    cluster.restart_slurmd()
    waiting = [allocate(cluster, request) for request in (THE_7G, ONE_2G)]
    cluster.hold(ONE_1G)
    assert [device(cluster, job) for job in waiting] == [TABLE[13], TABLE[8]]


def test_a_job_whose_prolog_gave_up_still_follows_the_stored_map(boot):
    cluster = boot("24.11", hooks="all", slurm_conf="PrologEpilogTimeout=6")
    cluster.driver.hang("nvmlInit")
    first = allocate(cluster, ONE_1G)
    cluster.spawn(["srun", first, "--gres=none", "true"], user="user")
    wait_until(lambda: cluster.syslog.lines("gave up"), "the Prolog to give up")
    cluster.driver.heal()
    cluster.rewrite(gres_conf=SWAPPED)
    assert [device(cluster, first), device(cluster, ONE_1G)] == [TABLE[0], TABLE[1]]


def test_a_loaded_gres_conf_counts_though_slurm_conf_has_changed_since(boot):
    cluster = boot(hooks="all")
    cluster.srun(ONE_1G)
    cluster.rewrite(gres_conf=SWAPPED)
    cluster.restart_slurmd()
    cluster.run("sleep 1.1; echo '# a comment' >> /etc/slurm/slurm.conf", check=True)
    assert device(cluster, ONE_1G) == TABLE[1]


def test_a_dead_slices_line_replaced_without_a_restart_spares_the_other_slices(boot, slurm):
    lines = REFERENCE.gres_conf().splitlines(keepends=True)
    gres = REFERENCE.gres().replace("1g.10gb:8", "1g.10gb:7")
    cluster = boot(slurm, "v2", hooks="all", gres=gres, gres_conf="".join(lines[1:]))
    cluster.srun(ONE_1G)
    cluster.driver.destroy(0, 8)
    cluster.rewrite(gres_conf="".join([lines[0], *lines[2:]]))
    assert device(cluster, THE_7G) == TABLE[13]


def test_under_confinement_a_running_jobs_new_step_follows_its_cgroup(boot):
    cluster = boot("24.11", "v2", hooks="all")
    job = cluster.hold(ONE_2G)
    cluster.rewrite(gres=REVERSED)
    assert device(cluster, THE_7G) == TABLE[13]
    cluster.restart_slurmd()
    # Slurm now grants the job's new steps whatever has its old index, and we follow the kernel.
    (task,) = cluster.srun(f"--jobid={job.id}")
    assert set(task.devices) == task.reachable == {TABLE[2]}


def drop_caches(cluster):
    """As after "echo 3 > /proc/sys/vm/drop_caches", each of the driver's entries in procfs has a new time."""
    cluster.run("find /proc/driver/nvidia -exec touch {} +", check=True)
    cluster.driver.log_calls()


def asked(cluster):
    return Counter(call.function for call in cluster.driver.calls)


@pytest.mark.parametrize("confinement", ["none", "v2"])
def test_after_caches_are_dropped_a_prolog_asks_only_about_its_jobs_devices(shared, confinement):
    cluster = shared("24.11", confinement, hooks="all", interactive_step=True)
    job = cluster.hold(THE_7G)
    drop_caches(cluster)
    for env in ({}, {"MIG_RESOLVE_FORMAT": "uuid"}):  # in shell, and in Python
        assert cluster.srun(f"--jobid={job.id}", env=env)[0].devices == (TABLE[13],)
    assert asked(cluster) == {}
    for _ in range(2):
        assert cluster.srun("--gres=gpu:H100_2g.20gb:2")[0].devices == TABLE[8:10]
    calls = asked(cluster)
    assert (calls["nvmlInit"], calls["nvmlDeviceGetHandleByUUID"]) == (1, 2)
    assert calls["nvmlDeviceGetHandleByIndex"] == 0


def test_a_slice_that_was_created_again_is_found_though_other_jobs_came_first(boot):
    cluster = boot("24.11", hooks="all")
    cluster.srun(ONE_1G)
    new = cluster.driver.recreate(3, 0)
    assert [device(cluster, ONE_1G), device(cluster, THE_7G)] == [TABLE[0], new]


def test_a_gres_conf_that_is_empty_during_the_first_prolog_is_not_remembered(boot):
    cluster = boot(hooks="all", slurm_conf="PrologFlags=Alloc")
    cluster.rewrite(gres_conf="")
    job = allocate(cluster, ONE_2G)
    wait_until(lambda: cluster.syslog.lines("has no map"), "the Prolog")
    cluster.rewrite(gres_conf=None)
    cluster.restart_slurmd()
    assert device(cluster, job) == TABLE[8]


def test_a_full_run_directory(boot):
    cluster = boot(hooks="all")
    cluster.run(f"mkdir {RUN}; mount -t tmpfs -o size=4k,mode=755 full {RUN}; cp /bin/sh {RUN}/filler")
    assert (device(cluster, ONE_2G), job_files(cluster)) == (TABLE[8], [])
    assert "No space left" in cluster.syslog.lines("mig-prolog")[0]
    assert "DRAIN" not in cluster.node_field("State")


def test_the_files_of_missed_epilogs_are_removed(shared):
    cluster = shared(hooks="all", interactive_step=True)
    running = cluster.hold(THE_7G)
    cluster.run(f"cd {RUN}; touch $(seq -f job-%g 1000 1500)", check=True)
    cluster.srun(ONE_2G)
    assert job_files(cluster) == [f"job-{running.id}"]


def test_a_site_that_removes_the_prolog_no_longer_uses_its_map(boot):
    cluster = boot(hooks="all")
    cluster.hold(THE_7G)
    cluster.rewrite(hooks="task", gres_conf=SWAPPED)
    cluster.restart_slurmd()
    assert device(cluster, ONE_1G) == TABLE[1]


@pytest.mark.parametrize("confinement", ["v2"])
@pytest.mark.not_on("22.05", reason="PrologFlags=RunInJob came with Slurm 24.05")
def test_prologs_that_run_inside_their_jobs_add_what_they_see_to_one_map(boot, slurm, confinement):
    in_job = "PrologFlags=RunInJob\nProctrackType=proctrack/cgroup"
    cluster = boot(slurm, confinement, hooks="all", slurm_conf=in_job)
    job = cluster.hold(ONE_2G)
    assert [device(cluster, THE_7G), device(cluster, f"--jobid={job.id}")] == [TABLE[13], TABLE[8]]
    assert {call.uid for call in cluster.driver.calls} == {0}
