"""A node in trouble gives the right device or one clear line, and spares the rest.

test_broken_devices.py has the drains, so here they are turned off.
"""

import pytest
from testnode import REFERENCE, SETTINGS, Gpu, Hardware, Nvml, cap_file, wait_until
from testnode import REFERENCE_TABLE as TABLE

from slurm_mig_prolog.settings import parse_settings

pytestmark = pytest.mark.any_slurm

ONE_2G = "--gres=gpu:H100_2g.20gb:1"
THE_7G = "--gres=gpu:H100_7g.80gb:1"
PACKAGE = "/opt/mig/lib/python3*/site-packages/slurm_mig_prolog"


def never_drain(cluster):
    settings = cluster.read(SETTINGS, missing="")
    if "OnBrokenDevice" not in settings:
        cluster.write(SETTINGS, f"{settings}OnBrokenDevice=refuse\n")


def refusal(cluster, *request):
    """The one line of a task that was not started."""
    never_drain(cluster)
    tasks = cluster.srun(*request, check=False)
    (line,) = tasks.stdout.splitlines()
    assert (tasks.returncode, list(tasks)) == (1, [])
    assert line.startswith("mig-task-prolog: node01: ")
    assert cluster.srun().stdout == ""
    assert "DRAIN" not in cluster.node_field("State")
    return line.removeprefix("mig-task-prolog: node01: ")


def step(cluster, job):
    return cluster.srun(f"--jobid={job.id}", check=False)


@pytest.fixture
def own(boot, slurm, confinement, hooks):
    return boot(slurm, confinement, hooks=hooks)


# The driver


def test_a_library_that_mismatches_the_driver(cluster):
    cluster.driver.mismatch_library()
    assert refusal(cluster, ONE_2G) == (
        "the NVIDIA driver and its library have different versions; ask your admin to reboot the node"
    )


def test_a_driver_that_is_not_loaded(own):
    own.driver.unload()
    assert refusal(own, ONE_2G) == 'the NVIDIA driver is not loaded; ask your admin to run "modprobe nvidia"'


def test_a_driver_that_hangs(shared, slurm, hooks):
    cluster = shared(slurm, hooks=hooks, interactive_step=True)
    cluster.settings(Timeout=1)
    cluster.driver.hang("nvmlInit")
    assert refusal(cluster, ONE_2G).startswith("the NVIDIA driver did not answer within 1 s; ")


def test_one_prolog_that_hangs_past_slurms_limit_drains_no_node(boot):
    cluster = boot(hooks=None, slurm_conf="Prolog=/opt/mig/bin/mig-prolog\nPrologEpilogTimeout=3")
    cluster.driver.hang("nvmlInit")
    assert len(cluster.srun(ONE_2G)) == 1
    assert "DRAIN" not in cluster.node_field("State")
    assert "gave up at half of Slurm's time limit for the Prolog" in cluster.syslog.lines("mig-prolog")[0]


def test_one_gpu_that_hangs_spares_those_after_it(shared):
    cluster = shared()
    cluster.settings(Timeout=3)
    cluster.driver.hang("nvmlDeviceGetMigMode", gpu=1)
    assert cluster.srun(THE_7G)[0].devices == (TABLE[13],)


def test_a_lost_gpu_spares_the_others(cluster):
    cluster.driver.lose_gpu(1)
    line = refusal(cluster, ONE_2G)
    assert line.startswith("GRES index 8 (gres.conf:8) is GPU 1 instance 3, which the driver does not show")
    assert "GPU is lost" in line
    assert cluster.srun(THE_7G)[0].devices == (TABLE[13],)


def test_a_slice_that_cannot_be_read_spares_its_neighbours(shared):
    cluster = shared()
    cluster.driver.fail("nvmlDeviceGetGpuInstanceId", Nvml.UNKNOWN, nth=2, gpu=1)
    assert cluster.srun(ONE_2G)[0].devices == (TABLE[8],)
    assert "GRES index 9 " in refusal(cluster, "--gres=gpu:H100_2g.20gb:2")


# Slices and their files


def test_slices_destroyed_or_recreated_while_slurmd_runs(own):
    job = own.hold(ONE_2G)
    own.driver.destroy(3, 0)
    assert refusal(own, THE_7G) == (
        "GRES index 13 (gres.conf:14) is GPU 3 instance 0, which no longer exists; "
        'ask your admin to run "mig-resolve check"'
    )
    assert step(own, job)[0].devices == (TABLE[8],)
    new = own.driver.recreate(1, 3)
    own.srun("--gres=gpu:H100_1g.10gb:1")  # Its Prolog sees the change.
    assert step(own, job)[0].devices == (new,)
    own.driver.destroy(1, 3)
    assert "which no longer exists" in step(own, job).stdout


def test_a_missing_or_unreadable_cap_file_spares_the_other_slices(own):
    own.remove(cap_file(3, 0, 0))
    assert refusal(own, THE_7G).startswith(
        f"GRES index 13 (gres.conf:14) lists {cap_file(3, 0, 0)}, which is missing"
    )
    own.run(["chmod", "400", cap_file(2, 2), cap_file(2, 2, 0)], check=True)
    assert f"{cap_file(2, 2)}, which is unreadable; " in refusal(own, "--gres=gpu:H100_3g.40gb:2")
    assert own.srun("--gres=gpu:H100_3g.40gb:1")[0].devices == (TABLE[11],)
    own.run("chmod 666 /dev/nvidia-caps", check=True)
    assert f"{cap_file(1, 3)}, which is unreadable; " in refusal(own, ONE_2G)


@pytest.mark.parametrize("confinement", ["v1", "v2"])
def test_a_line_added_since_slurmd_started(boot, slurm, confinement):
    lines = REFERENCE.gres_conf().splitlines(keepends=True)
    gres = REFERENCE.gres().replace(",gpu:H100_7g.80gb:1", "")
    cluster = boot(slurm, confinement, gres_conf="".join(lines[:13]), gres=gres)
    assert cluster.srun(ONE_2G)[0].devices == (TABLE[8],)
    cluster.rewrite(gres_conf=None, gres=None)
    assert refusal(cluster, ONE_2G).startswith("the device cgroup allows 2 devices, but the step holds 1; ")


# Slurm and load


def test_slurmctld_down(boot):
    cluster = boot()
    cluster.settings(Timeout=1)
    hook = "/opt/mig/bin/mig-task-prolog"
    script = f"touch up; until [ -e down ]; do sleep 0.1; done; {hook} > said; mv said said-$SLURM_PROCID"
    plain = f"mkdir -p plain; cd plain; {script}"
    bound = f"mkdir -p bound; cd bound; [ $SLURM_PROCID = 0 ] || exit 0; {script}"
    cluster.spawn(["srun", THE_7G, "sh", "-c", plain], user="user")
    cluster.spawn(["srun", "-n2", "--gpus-per-task=H100_3g.40gb:1", "sh", "-c", bound], user="user")
    directories = [cluster.path(f"/home/user/{name}") for name in ("plain", "bound")]
    wait_until(lambda: all((directory / "up").exists() for directory in directories))
    cluster.stop_slurmctld()
    for directory in directories:
        (directory / "down").touch()
    wait_until(lambda: all((directory / "said-0").exists() for directory in directories))
    plain_said, bound_said = ((directory / "said-0").read_text() for directory in directories)
    assert f"export CUDA_VISIBLE_DEVICES={TABLE[13]}\n" in plain_said
    assert "only slurmctld knows this task's devices, but scontrol had no answer within 1 s; " in bound_said


@pytest.mark.parametrize(("hooks", "count"), [("all", 128), ("task", 16)])
def test_many_tasks_at_once(boot, hooks, count):
    tasks = boot(confinement="v2", hooks=hooks, resources="CPUs=128").srun(f"-n{count}", ONE_2G)
    assert [task.devices for task in tasks] == [(TABLE[8],)] * count


def test_a_syslog_that_does_not_read_blocks_nothing(boot):
    cluster = boot(hooks="all")
    stalled = """
import os, socket, time
os.unlink("/dev/log")
server = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
server.bind("/dev/log")
os.chmod("/dev/log", 0o666)
while True:
    client = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    try:
        client.sendto(b"x", "/dev/log")
    except BlockingIOError:
        break
open("/tmp/stalled", "w").close()
time.sleep(60)
"""
    job = cluster.hold(ONE_2G)
    cluster.spawn(["python3", "-c", stalled])
    wait_until(cluster.path("/tmp/stalled").exists)
    env = {"SLURM_GPUS_ON_NODE": "1", "SLURM_JOB_GPUS": "8", "SLURM_JOB_ID": str(job.id)}
    for by_shell in ({}, {"SLURMD_NODENAME": "node01", "CUDA_VISIBLE_DEVICES": "8"}):
        done = cluster.run(["mig-task-prolog"], user="user", env={**env, **by_shell}, timeout=20)
        assert done.stdout.startswith(f"export CUDA_VISIBLE_DEVICES={TABLE[8]}\n")


# Our own installation


@pytest.mark.parametrize(
    "damage",
    [
        f"rm -r {PACKAGE}",
        f"rm {PACKAGE}/nvidia/inventory.py",
        f"echo 'def (' >> $(echo {PACKAGE}/nodemap/join.py)",
        f"sed -i 's/^def rows_of(/def older_rows_of(/' {PACKAGE}/nodemap/join.py",
        "rm /opt/mig/bin/python*",
        "rm /opt/mig/bin/python*; for p in python python3; do cp /bin/false /opt/mig/bin/$p; done; "
        "sed -i '1s/python3.*/python3/' /opt/mig/bin/mig-resolve",
    ],
    ids=["gone", "module-missing", "module-damaged", "half-upgraded", "python-gone", "python-broken"],
)
def test_a_broken_install_is_one_line_and_can_still_be_turned_off(boot, damage):
    cluster = boot(hooks="all")
    cluster.run(damage, check=True)
    assert refusal(cluster, ONE_2G).endswith("ask your admin to read the traceback in syslog")
    for hook in ("mig-prolog[", "mig-task-prolog["):
        logged = "".join(cluster.syslog.lines(hook))
        assert "Python failed" in logged
        assert "bin/python*" in damage or ("Traceback" in logged and "Error: " in logged)
    cluster.settings(Mode="off")
    tasks = cluster.srun(ONE_2G)
    assert (tasks[0].devices, tasks.stdout) == (("8",), "")


def test_an_install_without_nvidia_ml_py(boot):
    cluster = boot(hooks="all")
    cluster.run("/opt/mig/bin/pip uninstall -y nvidia-ml-py", check=True)
    assert refusal(cluster, ONE_2G) == "nvidia-ml-py is missing; ask your admin to reinstall slurm-mig-prolog"


# (settings file, whether it is off for the shell, Mode for Python)
SETTINGS_AS_TYPED = [
    ("Mode=off", True, "off"),
    ("Mode=enforce\r\n mode = LOG  # for now\r\nTimeout=5\r\n", True, "log"),
    ("Mode=log\nMode=enforce\n", False, "enforce"),
    ("Mode=off\nTimeout=5 Mode=enforce\n", False, "enforce"),
    ("# Mode=off\nOnError=keep\n", False, "enforce"),
    ("; Mode=off\n", False, "enforce"),
    ("export Mode=off\n", False, "enforce"),
    ("Mode off\nMyMode=off\nMode=\noff\n*\n", False, "enforce"),
    ("Mode=off\n\0", False, "enforce"),
    ("Mode=offline\n", False, "enforce"),
]


def test_when_python_fails_only_a_plain_mode_line_lets_a_task_run(bare_node):
    node = bare_node()
    node.run(f"rm -r {PACKAGE}", check=True)
    for text, is_off, mode in SETTINGS_AS_TYPED:
        assert parse_settings(text).mode == mode, text
        node.write(SETTINGS, text)
        for shell in ("dash", "bash --posix"):
            done = node.run(
                f"{shell} /opt/mig/bin/mig-task-prolog", user="user", env={"SLURM_GPUS_ON_NODE": "1"}
            )
            refused = done.stdout.startswith("export CUDA_VISIBLE_DEVICES=\nprint ")
            assert (done.returncode, refused) == ((0, False) if is_off else (1, True)), (shell, text)


def test_inside_an_image_the_refusal_names_the_plugin(bare_node):
    node = bare_node()
    node.run("cp /opt/mig/bin/mig-task-prolog /tmp", check=True)
    done = node.run("unshare --map-root-user /tmp/mig-task-prolog", env={"SLURM_GPUS_ON_NODE": "1"})
    assert (done.returncode, "ask your admin for spank_mig_resolve.so" in done.stdout) == (1, True)


def test_the_system_caps_of_a_node_without_mig_start_no_python(bare_node):
    node = bare_node(hardware=Hardware([Gpu()]))
    node.run(f"test -c /dev/nvidia-caps/nvidia-cap4323 && rm -r {PACKAGE}", check=True)
    # Driver 610 adds these.
    node.run("cd /dev/nvidia-caps; for n in 4324 4325 4326; do mknod nvidia-cap$n c 1 $n; done", check=True)
    env = {"SLURM_GPUS_ON_NODE": "1", "SLURM_JOB_GPUS": "0", "SLURM_JOB_ID": "5"}
    assert [node.run(hook, env=env).stdout for hook in ("mig-prolog", "mig-task-prolog")] == ["", ""]
    assert node.syslog.lines("mig-") == []
