"""Spread, Format and AlsoExport, as settings and as a job asks for them."""

import pytest
from testnode import REFERENCE_TABLE as TABLE

pytestmark = pytest.mark.any_slurm

ONE_2G, THREE_2G = "--gres=gpu:H100_2g.20gb:1", "--gres=gpu:H100_2g.20gb:3"
A, B, C = THREE = TABLE[8:11]
SPREAD, INDEX = {"MIG_RESOLVE_SPREAD": "1"}, {"MIG_RESOLVE_FORMAT": "index"}
ALSO = "APPTAINERENV_CUDA_VISIBLE_DEVICES"

both_ways = pytest.mark.parametrize(("confinement", "hooks"), [("none", "task"), ("v2", "all")])
confined = pytest.mark.parametrize(("confinement", "hooks"), [("v2", "all")])
unconfined = pytest.mark.parametrize(("confinement", "hooks"), [("none", "task")])


def devices(tasks):
    return [task.devices for task in tasks]


@both_ways
def test_spread_deals_a_jobs_slices_to_its_tasks_round_robin(cluster):
    script = """
        probe batch
        srun -n4 probe spread
        srun -n1 probe lone
        srun -n2 --export=ALL,MIG_RESOLVE_SPREAD=0 probe declined
    """
    cluster.settings(Spread="yes")
    tasks = cluster.sbatch("-n4", THREE_2G, script=script).wait()
    assert devices(tasks.labelled("spread")) == [(A,), (B,), (C,), (A,)]
    assert [devices(tasks.labelled(label)) for label in ("batch", "lone", "declined")] == [
        [THREE],
        [THREE],
        [THREE, THREE],
    ]


@both_ways
def test_one_job_can_ask_for_spread(cluster):
    script = "srun probe; MIG_RESOLVE_SPREAD=1 srun probe"
    tasks = cluster.sbatch("-n3", THREE_2G, script=script).wait()
    assert devices(tasks) == [THREE, THREE, THREE, (A,), (B,), (C,)]


@confined
def test_spread_leaves_a_task_the_part_that_slurm_gave_it(cluster):
    tasks = cluster.srun("-n2", "--gres=gpu:H100_1g.10gb:4", "--gpu-bind=per_task:2", env=SPREAD)
    assert devices(tasks) == [TABLE[0:2], TABLE[2:4]]
    assert [task.reachable for task in tasks] == [set(TABLE[0:2]), set(TABLE[2:4])]


@confined
def test_index_gives_0_to_a_task_that_can_open_one_slice(cluster):
    cluster.settings(Format="index", AlsoExport=f"{ALSO},NVIDIA_VISIBLE_DEVICES")
    script = """
        probe
        srun -n3 --gpu-bind=per_task:1 probe
        MIG_RESOLVE_FORMAT=uuid srun -n3 --gpu-bind=per_task:1 probe
    """
    tasks = cluster.sbatch("-n3", THREE_2G, script=script).wait()
    assert (devices(tasks), tasks.stdout) == ([THREE, ("0",), ("0",), ("0",), (A,), (B,), (C,)], "")
    for task, uuid in zip(tasks[1:4], THREE):
        assert (task.reachable, task.env[ALSO], task.env["NVIDIA_VISIBLE_DEVICES"]) == ({uuid}, "0", uuid)


@confined
def test_a_job_that_asks_for_index_gets_0_or_the_reason(cluster):
    assert devices(cluster.srun(ONE_2G, env=INDEX)) == [("0",)]
    tasks = cluster.srun("-n3", THREE_2G, env=INDEX | SPREAD)
    assert devices(tasks) == [(A,), (B,), (C,)]
    assert tasks.stdout.count("the UUID stays: the task can open 3 devices") == 3


@unconfined
def test_unconfined_the_uuid_stays_and_only_a_job_that_asked_is_told(cluster):
    cluster.settings(Format="index")
    silent, told = cluster.srun(ONE_2G), cluster.srun(ONE_2G, env=INDEX)
    assert (devices(silent), silent.stdout, devices(told)) == ([(A,)], "", [(A,)])
    assert told.stdout == (
        "mig-task-prolog: node01: MIG_RESOLVE_FORMAT=index is not safe here, so the UUID stays: the task"
        " can open other devices; ask your admin for ConstrainDevices=yes on every device\n"
    )


@unconfined
def test_also_export_does_not_pass_to_a_task_without_that_slice(cluster):
    cluster.settings(AlsoExport=f"{ALSO},MINE")
    script = """
        probe
        MINE='my own' srun --gres=none probe
        srun --gres=gpu:H100_2g.20gb:1 probe
    """
    tasks = cluster.sbatch(THREE_2G, script=script).wait()
    all_three = ",".join(THREE)
    assert [(task.env.get(ALSO), task.env["MINE"]) for task in tasks] == [
        (all_three, all_three),
        (None, "my own"),
        (A, A),
    ]


@unconfined
@pytest.mark.parametrize("slurm", ["22.05"])
@pytest.mark.parametrize("shell", ["dash", "bash"])
def test_a_garbled_list_of_inherited_variables_stays_text(cluster, shell):
    env = {"MIG_RESOLVE_EXPORTED": "A=1 $(id)=1 x};id;{ = 9=1 /*\nexport B=2", "A": "1", "B": "3"}
    done = cluster.run([shell, "-eu", "/opt/mig/bin/mig-task-prolog"], user="user", env=env)
    assert (done.returncode, done.stdout, done.stderr) == (0, "unset A\nunset MIG_RESOLVE_EXPORTED\n", "")
