"""Slurm's files are edited under running jobs. A task gets the right slice or a refusal, never a guess."""

import pytest
from reordering import REVERSED, SWAPPED, device, is_drained
from testnode import REFERENCE, wait_until
from testnode import REFERENCE_TABLE as TABLE

ONE_1G = "--gres=gpu:H100_1g.10gb:1"
THE_7G = "--gres=gpu:H100_7g.80gb:1"
RUN = "/run/slurm-mig-prolog"


def refusal(cluster, *request):
    tasks = cluster.srun(*request, check=False)
    (line,) = tasks.stdout.splitlines()
    assert list(tasks) == []
    return line


def without_a_map(boot, slurm, how):
    """An unconfined node, and a job on its first slice."""
    cluster = boot(slurm, hooks="task" if how == "alone" else "all")
    if how == "full":
        cluster.run(f"mkdir {RUN}; mount -t tmpfs -o size=4k,mode=755 full {RUN}; cp /bin/sh {RUN}/filler")
    job = cluster.hold(ONE_1G)
    if how == "deleted":
        cluster.remove(f"{RUN}/node-map.json")
    return cluster, job


@pytest.mark.any_slurm
@pytest.mark.parametrize("how", ["alone", "deleted", "full"])
def test_swapped_lines_refuse_a_new_job_until_slurmd_has_them_and_the_older_job_has_ended(boot, slurm, how):
    cluster, job = without_a_map(boot, slurm, how)
    cluster.rewrite(gres_conf=SWAPPED)
    assert refusal(cluster, ONE_1G).endswith("ask your admin to restart slurmd, and try again")
    cluster.restart_slurmd()
    assert f"under job {job.id}; try again" in refusal(cluster, ONE_1G)
    job.cancel()
    wait_until(lambda: not is_drained(cluster), "the node to be back")
    assert device(cluster, ONE_1G) == TABLE[1]


@pytest.mark.parametrize("how", ["alone", "deleted"])
def test_slurmctld_tells_the_order_of_an_edited_gres(boot, slurm, how):
    cluster, _ = without_a_map(boot, slurm, how)
    cluster.run(["sed", "-i", f"s/ Gres=.*/ Gres={REVERSED}/", "/etc/slurm/slurm.conf"], check=True)
    assert [device(cluster, ONE_1G), device(cluster, THE_7G)] == [TABLE[1], TABLE[13]]


def test_with_the_task_prolog_alone_a_running_job_keeps_its_slice(boot, slurm):
    cluster, job = without_a_map(boot, slurm, "alone")
    cluster.rewrite(gres_conf=SWAPPED)
    assert device(cluster, f"--jobid={job.id}") == TABLE[0]
    cluster.restart_slurmd()
    assert device(cluster, f"--jobid={job.id}") == TABLE[0]


@pytest.mark.any_slurm
@pytest.mark.parametrize("how", ["alone", "deleted"])
def test_an_edit_elsewhere_in_slurm_conf_refuses_nothing(boot, slurm, how):
    cluster, _ = without_a_map(boot, slurm, how)
    cluster.run("rm -f /dev/shm/slurm-mig-prolog.*; echo MinJobAge=99 >> /etc/slurm/slurm.conf", check=True)
    assert device(cluster, ONE_1G) == TABLE[1]
    cluster.restart_slurmd()
    assert device(cluster, ONE_1G) == TABLE[1]


def test_with_the_task_prolog_alone_another_nodes_line_refuses_nothing(boot):
    cluster, _ = without_a_map(boot, "24.11", "alone")
    cluster.rewrite(gres_conf=REFERENCE.gres_conf("node09") + REFERENCE.gres_conf("node01"))
    assert device(cluster, ONE_1G) == TABLE[1]
    cluster.restart_slurmd()
    assert device(cluster, ONE_1G) == TABLE[1]


def test_an_edit_is_noticed_where_hidepid_hides_slurmd(boot):
    cluster, _ = without_a_map(boot, "24.11", "alone")
    cluster.run("mount -o remount,hidepid=2 /proc; sleep 1.1", check=True)
    assert device(cluster, ONE_1G) == TABLE[1]
    cluster.rewrite(gres_conf=SWAPPED)
    assert "has changed since slurmd read it" in refusal(cluster, ONE_1G)


def test_a_user_leaves_no_more_notes_than_jobs_that_ran_at_once(boot):
    cluster = boot("24.11")
    for _ in range(3):
        cluster.srun(ONE_1G)
    assert len(list(cluster.path("/dev/shm").glob("*slurm-mig-prolog.*"))) == 1


def test_a_confined_node_is_drained_until_the_jobs_of_the_old_order_have_ended(boot, slurm):
    cluster = boot(slurm, "v2", hooks="all")
    first = cluster.hold(ONE_1G)
    cluster.rewrite(gres_conf=SWAPPED)
    cluster.restart_slurmd()
    second = cluster.sbatch(ONE_1G, "--no-requeue")
    second.wait_for_requeue()
    cluster.run("mig-health-check", check=True)
    assert f"another gres.conf or Gres= under job {first.id}; " in cluster.node_field("Reason")
    assert is_drained(cluster)
    first.cancel()
    assert not is_drained(cluster)
    (task,) = cluster.srun(ONE_1G)
    assert set(task.devices) == task.reachable == {TABLE[1]}


def test_a_new_order_that_moves_no_running_jobs_slice_drains_nothing(boot):
    cluster = boot("24.11", "v2", hooks="all")
    cluster.hold(THE_7G)
    cluster.rewrite(gres_conf=SWAPPED)
    cluster.restart_slurmd()
    assert (device(cluster, ONE_1G), is_drained(cluster)) == (TABLE[1], False)


@pytest.mark.parametrize("edited", ["gres.conf", "slices.conf"])
def test_a_running_jobs_new_step_is_refused_the_slice_of_its_neighbour(boot, edited):
    included = {"/etc/slurm/slices.conf": REFERENCE.gres_conf()}
    cluster = boot("24.11", "v2", hooks="all", gres_conf="Include /etc/slurm/slices.conf\n", files=included)
    first, second = cluster.hold(ONE_1G), cluster.hold(ONE_1G)
    cluster.write(f"/etc/slurm/{edited}", SWAPPED)
    cluster.restart_slurmd()
    assert f"gives this task one of job {second.id}; " in refusal(cluster, f"--jobid={first.id}")


def test_a_later_edit_of_slurm_conf_does_not_hide_a_new_order_from_a_confined_node(boot):
    cluster = boot("24.11", "v2", hooks="all")
    first = cluster.hold(ONE_1G)
    cluster.rewrite(gres_conf=SWAPPED)
    cluster.restart_slurmd()
    cluster.run("sleep 1.1; echo MinJobAge=99 >> /etc/slurm/slurm.conf", check=True)
    assert f"under job {first.id}; try again" in refusal(cluster, ONE_1G)


def test_an_allocation_that_was_turned_away_does_not_keep_the_node_drained(boot):
    cluster = boot("24.11", "v2", hooks="all", slurm_conf="PrologFlags=Alloc")
    first = cluster.hold(ONE_1G)
    cluster.rewrite(gres_conf=SWAPPED)
    cluster.restart_slurmd()
    cluster.run(["salloc", "--no-shell", ONE_1G], user="user", check=True)
    wait_until(lambda: is_drained(cluster), "the drain")
    first.cancel()
    assert (device(cluster, THE_7G), is_drained(cluster)) == (TABLE[13], False)


def test_an_edit_in_the_second_of_a_reconfigure_is_not_taken_for_loaded(boot):
    cluster, _ = without_a_map(boot, "24.11", "alone")
    cluster.write("/root/gres.conf", SWAPPED)
    reconfigure = """
        sleep 1; touch /root/before; until date +%N | grep -q ^0; do :; done; scontrol reconfigure
        until [ /run/slurmd.pid -nt /root/before ]; do sleep 0.01; done; sleep 0.05
    """
    cluster.run(f"{reconfigure} cp /root/gres.conf /etc/slurm/", check=True)
    assert "has changed since slurmd read it" in refusal(cluster, ONE_1G)


def test_a_batch_job_waits_where_an_old_slurmd_may_have_loaded_a_new_order_without_a_sign(boot):
    cluster = boot("22.05", "v2", hooks="all")
    first = cluster.hold(ONE_1G)
    cluster.rewrite(gres_conf=SWAPPED)
    assert device(cluster, ONE_1G) == TABLE[1]
    cluster.run("scontrol reconfigure", check=True)
    wait_until(lambda: not cluster.srun(ONE_1G, check=False), "slurmd to read its files")
    assert f"gives this task one of job {first.id}; " in refusal(cluster, ONE_1G)
    second = cluster.sbatch(ONE_1G)
    second.wait_for_requeue()
    assert (device(cluster, THE_7G), is_drained(cluster)) == (TABLE[13], False)
