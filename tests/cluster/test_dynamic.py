"""Dynamic slices as users and admins meet them, on two nodes. node02 has fixed devices too."""

import json

import pytest
from dynamic_site import FILTER, OLD_SLURM, dynamic_cluster, gres, leftovers, slices_on
from slicing import changes, layout
from testnode import H100_80, SETTINGS, Gpu, Hardware, wait_until
from testnode.jobs import Tasks

pytestmark = pytest.mark.not_on("22.05", **OLD_SLURM)

SIZES = [profile.name for profile in H100_80.profiles if "+" not in profile.name]
NODES = [Hardware([Gpu(), Gpu()]), Hardware([Gpu(), Gpu(), Gpu()], seed="node02")]
LAYOUTS = ({"all": "dynamic"}, {0: "{3g.40gb: 2}", 1: "dynamic"})


@pytest.fixture(scope="module")
def two_nodes(boot_for_module, slurm):
    return dynamic_cluster(boot_for_module, slurm, NODES, *LAYOUTS, interactive_step=True)


@pytest.fixture
def cluster(two_nodes):
    yield two_nodes
    two_nodes.run("scancel -u user; scancel -u other")
    assert leftovers(two_nodes) == []


def sizes_of(cluster, job):
    """The profile of each of a held job's tasks, as the driver has it."""
    return [slices_on(cluster, task.node).get(uuid) for task in job.held() for uuid in task.devices]


def as_json(cluster, *words, **options):
    return json.loads(cluster.run(["mig-resolve", *words, "--json"], check=True, **options).stdout)


def test_each_way_to_ask_gives_the_job_and_its_steps_one_slice(cluster):
    steps = "probe; srun probe; srun --gres=gpu:2g.20gb:1 probe; srun --gpus=1 probe; hold"
    for option in ("--gres=gpu:2g.20gb", "--gpus=2g.20gb:1", "--gpus-per-node=2g.20gb:1"):
        job = cluster.sbatch(option, script=steps)
        assert sizes_of(cluster, job) == ["2g.20gb"] * 4, option
        assert len({task.devices for task in job.held()}) == 1


def test_tasks_are_bound_without_python(cluster):
    job = cluster.hold(gres("1g.10gb"), "-w", "node01")
    cluster.run("mv /opt/mig/bin/mig-resolve /root", check=True)  # The shell hands over to this.
    try:
        (task,) = cluster.srun(f"--jobid={job.id}")
    finally:
        cluster.run("mv /root/mig-resolve /opt/mig/bin", check=True)
    assert task.devices == tuple(slices_on(cluster)) != ()


def test_the_shell_of_salloc_and_its_steps_have_the_same_slice(cluster):
    tasks = cluster.salloc("--gpus=3g.40gb:1", "-w", "node01", command="probe; srun probe")
    assert tasks[0].devices == tasks[1].devices
    assert tasks[0].devices[0].startswith("MIG-")


def test_a_job_on_two_nodes_gets_a_slice_on_each(cluster):
    job = cluster.sbatch("-N2", "--gpus=4g.40gb:2", script="srun probe; hold")
    assert sizes_of(cluster, job) == ["4g.40gb"] * 2


@pytest.mark.parametrize("mode", ["log", "off"])
def test_mode_does_not_apply_to_dynamic_slices(cluster, mode):
    cluster.settings(Mode=mode)
    try:
        job = cluster.hold(gres("2g.20gb"))
        tasks = job.held()
        cluster.settings(Mode=mode, Timeout=20)  # The next step then starts Python.
        tasks += cluster.srun(f"--jobid={job.id}")
    finally:
        cluster.remove(SETTINGS)
    assert [[uuid[:4] for uuid in task.devices] for task in tasks] == [["MIG-"]] * 2


def test_a_step_may_count_its_gpus_as_one_on_each_of_its_nodes(cluster):
    steps = "srun --gpus=2 probe; srun -n1 --gpus=2g.20gb:1 probe; ! srun --gpus-per-task=1 -n1 probe"
    tasks = cluster.sbatch("-N2", "--gpus=2g.20gb:2", script=steps).wait()
    assert [[uuid[:4] for uuid in task.devices] for task in tasks] == [["MIG-"]] * 3
    assert len({(task.node, task.devices) for task in tasks}) == 2
    assert "is shared by the job's tasks on its node; leave out --gpus-per-task" in tasks.stdout


def test_a_job_on_a_fixed_device_ignores_the_shards_of_the_job_that_submitted_it(cluster):
    job = cluster.sbatch(
        "--gres=gpu:h100_3g.40gb:1", script="srun --gpus=1 probe", env={"SLURM_SHARDS_ON_NODE": "13"}
    )
    assert [slices_on(cluster, "node02")[uuid] for uuid in job.wait()[0].devices] == ["3g.40gb"]


def test_on_error_keep_does_not_leave_a_job_without_a_slice_its_neighbours(cluster):
    cluster.settings(OnError="keep")
    try:
        assert cluster.srun("--gres=shard:1")[0].env["CUDA_VISIBLE_DEVICES"] == ""
    finally:
        cluster.remove(SETTINGS)


def test_each_task_of_an_array_gets_its_own_slice(cluster):
    output = "/home/user/array.out"
    to_one_file = (f"--output={output}", "--open-mode=append")
    cluster.sbatch(
        "--array=1-2", gres("1g.20gb"), "-w", "node01", *to_one_file, script="probe; exec sleep 300"
    )
    wait_until(lambda: cluster.read(output, missing="").count("\n") >= 2, "both tasks")
    tasks = Tasks(cluster, 0, cluster.read(output))
    assert sorted(task.env["SLURM_ARRAY_TASK_ID"] for task in tasks) == ["1", "2"]
    assert sorted(task.devices for task in tasks) == sorted((uuid,) for uuid in slices_on(cluster))
    assert list(slices_on(cluster).values()) == ["1g.20gb"] * 2


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--gres=gpu:1g.10gb:2", "one on each node"),
        ("--gpus=1g.10gb:2", "one on each node"),
        ("--gres=gpu:1g.10gb:1,gpu:2g.20gb:1", "cannot be combined"),
        ("--gres=gpu:1g.10gb:1 --gpus=h100:1", "cannot be combined"),
        ("-n1 --gpus-per-task=1g.10gb:1", "--gpus-per-task"),
        ("--gres=gpu:1g.10gb:1,gpu:1g.10gb:1", "one on each node"),
        ("--gres=gpu:1g.10gb:1 --gpu-freq=high", "leave out --gpu-freq"),
        ("--gres=gpu:dynamic0:1", "is no size"),
        ("--gres=gpu:1g.10gb:1 --exclusive", "leave out --exclusive"),
        ("--gres=gpu:1g.10gb:1 --mem-per-gpu=1G", "use --mem"),
    ],
)
def test_what_cannot_be_served_is_refused_at_submission(cluster, options, said):
    for command in ("sbatch --wrap", "srun", "salloc"):
        done = cluster.run(
            f"{command.split()[0]} {options} {' '.join(command.split()[1:])} true", user="user"
        )
        assert (bool(done.returncode), said in done.stderr) == (True, True), done.stderr


def test_a_sites_own_filter_can_call_ours(cluster):
    ours = cluster.read(FILTER)
    example = "\n".join(line[5:] for line in ours.splitlines() if line.startswith("--   "))
    cluster.write("/etc/slurm/mig_cli_filter.lua", ours)
    cluster.write(FILTER, example.replace("-- your own", 'options["comment"] = "site" --'))
    try:
        job = cluster.hold(gres("1g.10gb"))
        assert (job.field("Comment"), sizes_of(cluster, job)) == ("site", ["1g.10gb"])
        assert cluster.run("mig-resolve check").returncode == 0
    finally:
        cluster.write(FILTER, ours)


def test_fixed_devices_on_the_same_node_keep_working(cluster):
    assert sizes_of(cluster, cluster.hold("--gres=gpu:h100_3g.40gb:1")) == ["3g.40gb"]
    assert cluster.srun("--gres=gpu:h100:1")[0].devices == (NODES[1].gpus[2].uuid,)


@pytest.mark.parametrize(
    ("option", "size"),
    [("--gres=gpu:1", "7g.80gb"), ("-n1 --ntasks-per-gpu=1", "7g.80gb"), ("--gres=shard:20", "2g.20gb")],
)
def test_a_job_without_a_size_gets_the_largest_that_it_pays_for(cluster, option, size):
    assert sizes_of(cluster, cluster.hold(*option.split(), "-w", "node01")) == [size]


@pytest.mark.parametrize(
    ("option", "said"), [("--gres=gpu:2", "holds 2 GPUs"), ("--gres=shard:1", "as small as")]
)
def test_a_job_that_no_slice_fits_ends_with_one_line(cluster, option, said):
    tasks = cluster.srun(option, "-w", "node01", check=False)
    (line,) = tasks.stdout.splitlines()
    assert (list(tasks), said in line) == ([], True)


def test_an_exclusive_job_for_a_fixed_slice_beside_a_dynamic_gpu_ends_with_one_line(cluster):
    tasks = cluster.srun("--exclusive", "-n1", "--gres=gpu:h100_3g.40gb:1", check=False)
    (line,) = tasks.stdout.splitlines()
    assert (list(tasks), "--exclusive" in line) == ([], True)


def test_an_exclusive_job_without_gpus_runs_and_gets_none(cluster):
    assert cluster.srun("--exclusive", "-n1", "-w", "node01")[0].devices == ()


def test_the_layout_commands_leave_a_jobs_slice_and_its_files_alone(cluster):
    cluster.hold(gres("2g.20gb"), "-w", "node01")
    files, before = "stat -c '%n %a %u %i' /dev/nvidia-caps/*", slices_on(cluster)
    modes = cluster.run(files).stdout
    cluster.driver.log_calls()
    for command in ("layout save", "layout apply", "layout apply --rebuild", "make-caps"):
        cluster.run(f"mig-resolve {command}", check=True)
    assert (slices_on(cluster), cluster.run(files).stdout, changes(cluster.node)) == (before, modes, [])
    assert cluster.read("/etc/mig-resolve/layout.yaml").count("slices: dynamic") == 2


def test_a_gpu_with_a_job_cannot_be_given_fixed_slices(cluster):
    job = cluster.hold(gres("2g.20gb"), "-w", "node01")
    done = cluster.run("mig-resolve layout apply -", input=layout(all="{7g.80gb: 1}"))
    assert (done.returncode, f"is held by job {job.id}" in done.stderr) == (1, True)
    assert sizes_of(cluster, job) == ["2g.20gb"]


def test_the_commands_show_sizes_and_not_shards(cluster):
    job = cluster.sbatch(gres("4g.40gb"), "-w", "node02", script="mig-resolve explain; probe; hold")
    tasks = job.held()
    cluster.sbatch(gres("7g.80gb"), "-w", "node02")
    assert "4g.40gb" in tasks.stdout
    (listed,) = as_json(cluster, "list", node="node02", user="other")["job_slices"]
    assert (listed["type"], (listed["uuid"],)) == ("4g.40gb", tasks[0].devices)
    held = {
        d["profile"]: [each["id"] for each in d["jobs"]]
        for d in as_json(cluster, "jobs", node="node02")["devices"]
    }
    assert held == {"4g.40gb": [job.id], "3g.40gb": [], None: []}
    offers = {
        o["type"]: (o["free"], o["total"], o["waiting"])
        for o in as_json(cluster, "avail", "-w", "node02")["types"]
    }
    assert (offers["1g.10gb"], offers["3g.40gb"], offers["7g.80gb"]) == ((3, 7, 0), (1, 2, 0), (0, 1, 1))
    assert set(offers) == {*SIZES, "h100", "h100_3g.40gb"}


def test_jobs_finds_a_process_of_no_job_on_a_jobs_slice(cluster):
    (uuid,) = cluster.hold(gres("1g.10gb"), "-w", "node01").held()[0].devices
    with cluster.driver.process_on(uuid, user="other") as pid:
        done = cluster.run("mig-resolve jobs")
    assert (done.returncode, str(pid) in done.stdout) == (1, True)


def test_selftest_tries_each_size_and_each_gpu(cluster):
    report = as_json(cluster, "selftest")
    assert sorted(job["type"] for job in report["jobs"]) == sorted([*SIZES, "7g.80gb"])


@pytest.mark.parametrize("node", ["node01", "node02"])
def test_check_and_gres_conf_agree_with_what_setup_wrote(cluster, node):
    cluster.hold(gres("1g.10gb"), "-w", node)
    cluster.run("mig-resolve check && mig-resolve gres-conf --diff", node=node, check=True)
    assert cluster.run("mig-resolve gres-conf --cli-filter", node=node).stdout == cluster.read(FILTER)
