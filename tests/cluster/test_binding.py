"""Every way to start a task, on each Slurm, in each confinement, without and with mig-prolog."""

import pytest
from testnode import A100_40, PROBE, REFERENCE, Gpu, Hardware, Slice
from testnode import REFERENCE_TABLE as TABLE

pytestmark = pytest.mark.also_in_containers

ONE_2G = "--gres=gpu:H100_2g.20gb:1"
BOTH_3G = "--gres=gpu:H100_3g.40gb:2"
THE_7G = "--gres=gpu:H100_7g.80gb:1"
FORGED = {
    "CUDA_VISIBLE_DEVICES": TABLE[0],
    "SLURM_STEP_GPUS": "1",
    "SLURM_JOB_GPUS": "2",
    "SLURM_GPUS_ON_NODE": "1",
    "SLURMD_NODENAME": "elsewhere",
}


def at(*indices):
    return tuple(TABLE[index] for index in indices)


def devices(tasks):
    return [task.devices for task in tasks]


def test_ten_jobs_on_eight_slices_each_get_their_own(cluster):
    jobs = [cluster.sbatch("--gres=gpu:H100_1g.10gb:1", script="probe; hold") for _ in range(10)]
    first = [task for job in jobs[:8] for task in job.held()]
    assert sorted(devices(first)) == sorted(at(index) for index in range(8))
    assert [job.state for job in jobs[8:]] == ["PENDING"] * 2
    for job in jobs[6:8]:
        job.release()
    later = [task for job in jobs[8:] for task in job.held()]
    assert sorted(devices(later)) == sorted(devices(first[6:]))
    for task in first + later:
        assert task.devices == at(int(task.env["SLURM_JOB_GPUS"]))


def test_all_fourteen_indices_match_the_admins_table(cluster):
    jobs = [cluster.sbatch(f"--gres=gpu:{d.type}:1", script="probe; hold") for d in REFERENCE.devices]
    tasks = {int(task.env["SLURM_JOB_GPUS"]): task for job in jobs for task in job.held()}
    assert {index: task.devices for index, task in tasks.items()} == {i: at(i) for i in range(14)}
    assert not cluster.confined or all(task.reachable == set(task.devices) for task in tasks.values())


def test_jobs_of_one_type_of_several_and_of_the_whole_node(cluster):
    assert devices(cluster.srun(ONE_2G)) == [at(8)]
    assert devices(cluster.srun("--gres=gpu:H100_2g.20gb:3")) == [at(8, 9, 10)]
    assert devices(cluster.srun("--gres=gpu:H100_3g.40gb:2,gpu:H100_7g.80gb:1")) == [at(11, 12, 13)]
    assert devices(cluster.srun("--gres=gpu:14")) == [TABLE]


def test_an_untyped_request_that_spans_types(cluster):
    (task,) = cluster.srun("--gres=gpu:10")
    assert task.devices == at(*map(int, task.env["SLURM_STEP_GPUS"].split(",")))
    assert len(task.devices) == 10


def test_a_batch_script_and_the_steps_inside_it(cluster):
    script = f"probe; srun -n1 probe all; srun -n1 {ONE_2G} probe one; srun -n1 --gres=none probe none"
    tasks = cluster.sbatch("--gres=gpu:H100_2g.20gb:3", script=script).wait()
    assert devices(tasks) == [at(8, 9, 10), at(8, 9, 10), at(8), ()]
    assert "CUDA_VISIBLE_DEVICES" not in tasks[3].env
    assert tasks.stdout == ""


def test_an_interactive_step_and_a_step_inside_it(cluster):
    tasks = cluster.salloc(BOTH_3G, command="probe; srun --gres=gpu:H100_3g.40gb:1 probe step")
    assert devices(tasks) == [at(11, 12), at(11)]


def test_a_batch_job_submitted_from_a_bound_step_ignores_what_it_inherits(cluster):
    submit = f"[ $SLURM_PROCID = 1 ] || sbatch --parsable -n1 {THE_7G} --wrap 'probe; srun probe step'"
    outer = cluster.srun("-n2", BOTH_3G, "--gpu-bind=single:1", command=submit)
    assert devices(cluster.job(outer.stdout).wait()) == [at(13), at(13)]


def test_a_job_with_no_exported_environment(cluster):
    assert devices(cluster.srun("--export=NONE", ONE_2G)) == [at(8)]
    assert devices(cluster.sbatch("--export=NONE", THE_7G, script=PROBE).wait()) == [at(13)]


def test_forged_variables_change_nothing(cluster):
    forged = {**FORGED, "SLURMD_TRES_BIND": "gres/gpu:per_task:1"}
    assert devices(cluster.srun(ONE_2G, env=forged)) == [at(8)]
    assert devices(cluster.sbatch(THE_7G, env=forged).wait()) == [at(13)]


def test_forged_variables_get_a_cpu_job_no_slice(cluster):
    forged = {name: value for name, value in FORGED.items() if name != "CUDA_VISIBLE_DEVICES"}
    assert devices(cluster.srun(env=forged)) == [()]


def test_a_cpu_job_sees_no_output_and_no_change(cluster):
    tasks = cluster.srun()
    assert (tasks.stdout, tasks.stderr, cluster.driver.calls) == ("", "", [])
    assert "CUDA_VISIBLE_DEVICES" not in tasks[0].env


# Per-task binding


def test_gpu_bind_gives_each_task_its_own(cluster):
    assert devices(cluster.srun("-n2", BOTH_3G, "--gpu-bind=single:1")) == [at(11), at(12)]
    # Without a cgroup, Slurm reads the map as the node's indices.
    order = "1,0" if cluster.confined else "12,11"
    assert devices(cluster.srun("-n2", BOTH_3G, f"--gpu-bind=map_gpu:{order}")) == [at(12), at(11)]


def test_gpu_bind_none_gives_every_task_all(cluster):
    assert devices(cluster.srun("-n2", BOTH_3G, "--gpu-bind=none")) == [at(11, 12)] * 2


def test_gpus_per_task_with_a_type(cluster):
    tasks = cluster.srun("-n2", "--gpus-per-task=H100_3g.40gb:1")
    # 22.05 cannot bind by Type: it grants both slices to both tasks, and names neither.
    assert devices(tasks) == ([at(11, 12)] * 2 if cluster.slurm == "22.05" else [at(11), at(12)])


def test_gpus_per_task_without_a_type(cluster):
    job = cluster.hold("--gres=gpu:H100_1g.10gb:1")
    tasks = cluster.srun("-n3", "--gpus-per-task=2")
    held = [uuid for task in [*job.held(), *tasks] for uuid in task.devices]
    assert ([len(task.devices) for task in tasks], len(set(held))) == ([2, 2, 2], 7)
    assert not cluster.confined or all(task.reachable == set(task.devices) for task in tasks)


@pytest.mark.not_on("none", reason="only the kernel can say what a mask granted")
def test_a_mask_gives_a_task_all_that_it_reaches(cluster):
    tasks = cluster.srun("-n2", "--gres=gpu:H100_2g.20gb:3", "--gpu-bind=mask_gpu:0x5,0x2")
    assert devices(tasks) == [at(8, 10), at(9)]
    assert all(task.reachable == set(task.devices) for task in tasks)


@pytest.mark.not_on("22.05", reason="allow-task-sharing came with Slurm 23.11")
def test_tasks_that_share_a_cgroup_still_get_a_slice_each(cluster):
    tasks = cluster.srun("-n2", "--gpus-per-task=H100_3g.40gb:1", "--gres-flags=allow-task-sharing")
    assert devices(tasks) == [at(11), at(12)]


@pytest.mark.not_on("22.05", reason="allow-task-sharing came with Slurm 23.11")
def test_positions_that_are_also_indices_of_the_job(cluster):
    cluster.hold("--gres=gpu:H100_1g.10gb:1")
    step = "srun --gpus-per-task=H100_1g.10gb:1"
    script = f"{step} --gres-flags=allow-task-sharing probe; {step} probe"
    tasks = cluster.sbatch("-n3", "--gpus-per-task=H100_1g.10gb:1", script=script).wait()
    assert devices(tasks) == [at(1), at(2), at(3)] * 2


@pytest.mark.not_on("22.05", reason="--tres-bind came with Slurm 23.11")
def test_tres_bind_none(cluster):
    assert devices(cluster.srun(THE_7G, "--tres-bind=gres/gpu:none")) == [at(13)]


@pytest.mark.parametrize("hooks", ["task", "pyxis-alone"])
def test_accel_bind(cluster):
    assert devices(cluster.srun("-n2", BOTH_3G, "--accel-bind=g")) == [at(11, 12)] * 2


@pytest.mark.parametrize("hooks", ["task", "pyxis-alone"])
@pytest.mark.not_on("22.05", reason="--external-launcher came with Slurm 23.11")
def test_mpiruns_step_gets_all_of_a_job_that_binds_its_tasks(cluster):
    script = "srun --external-launcher -n1 probe; srun --gres=none probe none"
    tasks = cluster.sbatch("-n2", "--gpus-per-task=H100_3g.40gb:1", script=script).wait()
    assert devices(tasks) == [at(11, 12), (), ()]


def test_a_typed_step_that_takes_part_of_its_job(cluster):
    step = "srun -n2 --gpus-per-task=H100_2g.20gb:1 probe"
    tasks = cluster.sbatch("-n3", "--gpus-per-task=H100_2g.20gb:1", script=step).wait(check=False)
    if cluster.slurm != "22.05":
        assert devices(tasks) == [at(8), at(9)]
    elif cluster.confined:
        assert devices(tasks) == [at(8, 9)] * 2
    else:
        assert (devices(tasks), tasks.returncode) == ([], 1)
        assert "node01: Slurm does not say which 2 of the job's 3 devices this step holds; " in tasks.stdout


# Other nodes


def test_whole_gpus_beside_slices_with_minors_out_of_order_and_holes(shared, slurm, confinement, hooks):
    hardware = Hardware(
        [
            Gpu(minor=2, card=A100_40),
            Gpu(minor=3, card=A100_40, holes=[0, 2], slices=[Slice("1g.5gb"), Slice("3g.20gb")]),
            Gpu(minor=0, card=A100_40, holes=[1], slices=[Slice("2g.10gb"), Slice("1g.5gb")]),
            Gpu(minor=1, card=A100_40),
        ]
    )
    cluster = shared(slurm, confinement, hooks=hooks, hardware=hardware, hiding="no_permission")
    tasks = [(d.type, cluster.hold(f"--gres=gpu:{d.type}:1").held()[0]) for d in hardware.devices]
    assert sorted((kind, *task.devices) for kind, task in tasks) == sorted(
        (device.type, device.uuid) for device in hardware.devices
    )
    assert not cluster.confined or all(task.reachable == set(task.devices) for _, task in tasks)


def test_a_node_without_mig_is_left_alone_even_with_old_cap_files(boot, slurm, hooks):
    cluster = boot(slurm, hooks=hooks, hardware=Hardware([Gpu(), Gpu()]))
    for linger in ("true", "mknod -m 444 /dev/nvidia-caps/nvidia-cap66 c 511 66"):
        cluster.run(linger, check=True)
        tasks = cluster.srun("--gres=gpu:2")
        assert (devices(tasks), tasks.stdout, tasks.stderr) == ([("0", "1")], "", "")
    assert (cluster.driver.calls, cluster.syslog.lines("mig-")) == ([], [])


def test_a_node_without_gpus_is_left_alone(boot, slurm):
    tasks = boot(slurm, hooks="all", hardware=Hardware()).srun(env={"SLURM_GPUS_ON_NODE": "1"})
    assert (devices(tasks), tasks.stdout, tasks.stderr) == ([()], "", "")


SECOND = Hardware([Gpu(slices=[Slice("3g.40gb"), Slice("2g.20gb"), Slice("2g.20gb")])], seed="second")
SECONDS_2G = tuple(device.uuid for device in SECOND.devices if device.profile == "2g.20gb")


@pytest.fixture
def two_nodes(shared, slurm, confinement, hooks):
    # Only the backfill scheduler starts heterogeneous jobs.
    eager = "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,bf_interval=1"
    return shared(slurm, confinement, hooks=hooks, hardware=[REFERENCE, SECOND], slurm_conf=eager)


def test_a_job_on_two_different_nodes(two_nodes):
    # The first step runs on one node only, which can give the Prolog of the other the wrong indices.
    script = "probe; srun -N1 -n1 -w node02 probe first; srun probe both"
    tasks = two_nodes.sbatch("-N2", ONE_2G, script=script).wait()
    assert devices(tasks) == [at(8), SECONDS_2G[:1], at(8), SECONDS_2G[:1]]


def test_each_component_of_a_heterogeneous_job_gets_its_own(two_nodes):
    # Unconfined on 22.05, the second component needs slurmctld's word on its own job id.
    second = ["-w", "node02", "-n2", "--gpus-per-task=H100_2g.20gb:1"]
    tasks = two_nodes.srun("-w", "node01", THE_7G, ":", *second)
    theirs = [SECONDS_2G] * 2 if two_nodes.slurm == "22.05" else [SECONDS_2G[:1], SECONDS_2G[1:]]
    assert devices(tasks) == [at(13), *theirs]


def test_where_proc_hides_slurmstepd(boot, slurm, confinement):
    cluster = boot(slurm, confinement, hooks="all")
    cluster.run("mount -o remount,hidepid=2 /proc", check=True)
    script = "probe; srun -n1 --gres=gpu:H100_3g.40gb:1 probe part; srun --gpu-bind=single:1 probe bound"
    tasks = cluster.sbatch("-n2", BOTH_3G, script=script).wait()
    assert devices(tasks) == [at(11, 12), at(11), at(11), at(12)]
    assert "context             unknown" in cluster.srun(ONE_2G, command="mig-resolve explain").stdout
