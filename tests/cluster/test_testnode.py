"""The test node is honest: checked with Slurm, the kernel and nvidia-ml-py alone, without the product."""

import re
from pathlib import Path

import pytest
from testnode import (
    A30,
    REFERENCE,
    REFERENCE_TABLE,
    Ci,
    DaemonDied,
    Gpu,
    Hardware,
    NodeInvalid,
    Nvml,
    Slice,
    host,
    wait_until,
)

BARE = {"hooks": None, "product": False}
CONFINED = pytest.mark.parametrize("confinement", ["v1", "v2"])
ODD = Hardware(
    [
        Gpu(minor=2, holes=[0, 2], slices=[Slice("3g.40gb", cis=[Ci(1), Ci(2)]), Slice("1g.10gb+me")]),
        Gpu(minor=0, card=A30, slices=[Slice("2g.12gb"), Slice("2g.12gb", cis=[])]),
    ]
)
LIST_SLICES = [
    "/opt/mig/bin/python",
    "-c",
    """
from pynvml import *
def attempt(call, *arguments):
    try:
        return [call(*arguments)]
    except (NVMLError_NotFound, NVMLError_NoPermission, NVMLError_InvalidArgument):
        return []
nvmlInit()
for index in range(nvmlDeviceGetCount()):
    for gpu in attempt(nvmlDeviceGetHandleByIndex, index):
        for place in range(nvmlDeviceGetMaxMigDeviceCount(gpu)):
            for piece in attempt(nvmlDeviceGetMigDeviceHandleByIndex, gpu, place):
                print(nvmlDeviceGetUUID(piece))
""",
]


@CONFINED
def test_each_index_reaches_the_slice_in_the_admins_table(shared, slurm, confinement):
    cluster = shared(slurm, confinement, **BARE)
    jobs = [
        cluster.sbatch(f"--gres=gpu:{device.type}:1", script="probe; hold") for device in REFERENCE.devices
    ]
    reach = {int(task.env["SLURM_JOB_GPUS"]): task.reachable for job in jobs for task in job.held()}
    assert reach == {index: {uuid} for index, uuid in enumerate(REFERENCE_TABLE)}


def test_an_unconfined_task_reaches_every_slice_and_is_told_a_number(shared, slurm):
    (task,) = shared(slurm, **BARE).srun("--gres=gpu:H100_2g.20gb:1")
    assert (task.devices, task.reachable) == (("8",), set(REFERENCE_TABLE))


@pytest.mark.parametrize("hiding", ["renumber", "no_permission"])
@CONFINED
def test_nvml_hides_the_slices_that_the_cgroup_denies(boot, confinement, hiding):
    job = boot("22.05", confinement, hiding=hiding, **BARE).srun(
        "--gres=gpu:H100_2g.20gb:2", command=LIST_SLICES
    )
    assert job.stdout.split() == list(REFERENCE_TABLE[8:10])


def test_slurms_own_nvml_plugin_finds_the_fourteen_slices(boot, slurm):
    gres = REFERENCE.gres(autodetect=True)
    cluster = boot(slurm, "v2", nvml_plugin=True, gres_conf="AutoDetect=nvml\n", gres=gres, **BARE)
    (task,) = cluster.srun("--gres=" + gres)
    assert sorted(task.devices) == sorted(REFERENCE_TABLE)


@pytest.mark.parametrize("way", ["static", "configless", "dynamic"])
def test_two_nodes_each_have_their_own_hardware(boot, slurm, way):
    options = {} if way == "static" else {way: True}
    tasks = boot(slurm, "v2", hardware=[REFERENCE, ODD], **options, **BARE).srun("-N2", "--gres=gpu:1")
    reach = {task.node: task.reachable for task in tasks}
    assert reach["node01"] < set(REFERENCE.uuids)
    assert reach["node02"] < set(ODD.uuids)
    assert [len(task.reachable) for task in tasks] == [1, 1]


def test_salloc_starts_an_interactive_step(boot, slurm):
    cluster = boot(slurm, interactive_step=True, **BARE)
    shell, step = cluster.salloc("--gres=gpu:H100_7g.80gb:1", command="probe; srun probe inner")
    assert (shell.devices, step.label, step.devices) == (("13",), "inner", ("13",))


def test_a_node_that_slurm_refuses_raises(boot, slurm):
    with pytest.raises(DaemonDied, match="UniqueId"):
        boot(slurm, gres_conf="Name=gpu File=/dev/nvidia0 UniqueId=x\n", **BARE)
    with pytest.raises(NodeInvalid, match="count"):
        boot(slurm, gres="gpu:H100_7g.80gb:2", **BARE)


def test_a_restarted_slurmd_confines_by_the_new_files(boot, slurm):
    cluster = boot(slurm, "v2", **BARE)
    cluster.rewrite(gres_conf="".join(reversed(REFERENCE.gres_conf().splitlines(keepends=True))))
    cluster.restart_slurmctld()
    cluster.restart_slurmd()
    assert cluster.srun("--gres=gpu:H100_3g.40gb:1")[0].reachable == {REFERENCE_TABLE[12]}


def test_nvml_and_procfs_follow_a_change_of_slices(bare_node):
    node = bare_node(hardware=ODD, product=False)
    assert node.hardware == ODD
    node.driver.destroy(2, 1)
    new = node.driver.recreate(0, 1)
    assert new not in ODD.uuids
    assert node.run(LIST_SLICES, user="user").stdout.split() == [ODD.uuids[2], new]
    instances = node.run("cd /proc/driver/nvidia/capabilities; echo gpu*/mig/gi*/ci*").stdout.split()
    assert instances == ["gpu0/mig/gi1/ci0", "gpu2/mig/gi7/ci0"]


def test_a_fault_strikes_the_chosen_call_and_calls_are_logged(bare_node):
    node = bare_node(product=False)
    node.driver.fail("nvmlDeviceGetUUID", Nvml.GPU_IS_LOST, nth=2, gpu=1)
    done = node.run(LIST_SLICES, user="user")
    assert done.stdout.split() == list(REFERENCE.uuids[:8])
    assert re.search("GPU is lost", done.stderr)
    assert node.driver.initialisations == 1
    node.driver.hang("nvmlInit")
    with pytest.raises(TimeoutError):
        node.run(LIST_SLICES, timeout=1)


def test_a_closed_cluster_leaves_no_process_or_cgroup(boot):
    cluster = boot("22.05", "v2", **BARE)
    cluster.hold("--gres=gpu:1")
    init = Path(f"/proc/{cluster.node.pid}")
    name = re.search(r"mig-test-\w+", (init / "cgroup").read_text())[0]
    cluster.close()
    assert not init.exists()
    assert not [*host.CGROUPS.glob(name), *host.CGROUPS.glob(f"*/{name}")]


@pytest.mark.not_on("22.05", reason="no other test needs its slurmdbd")
def test_accounting_enforces_a_limit_and_records_a_job(boot, slurm):
    cluster = boot(slurm, accounting=True)
    cluster.sacctmgr("modify qos normal set MaxTRESPerJob=gres/gpu=1 Flags=DenyOnLimit")
    wait_until(lambda: "QOSMaxGRESPerJob" in cluster.run("srun --test-only -G2 true", user="user").stderr)
    cluster.srun("--gres=gpu:1")
    wait_until(
        lambda: (
            "gres/gpu=1" in cluster.run("sacct -aXnP -u user -s CD -S now-1hour -E now -o AllocTRES").stdout
        )
    )
