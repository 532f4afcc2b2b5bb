"""From a machine's facts to a task's devices, in corners that a cluster cannot stage, or only slowly."""

import pytest
from testnode import REFERENCE, Gpu, Hardware, Slice, cap_file
from testnode import REFERENCE_TABLE as TABLE

from slurm_mig_prolog.errors import Problem

from .fakes import PLUGINS, FakeMachine

BOUND = {"SLURMD_TRES_BIND": "gres/gpu:per_task:1"}
LINES = REFERENCE.gres_conf().splitlines(keepends=True)
MIXED = Hardware([Gpu(slices=[Slice("3g.40gb"), Slice("3g.40gb")]), Gpu()])
NVML = {"gres_conf": "AutoDetect=nvml", "plugins": ["generic", "nvml"]}


def outcome(n, step=None, job=None, cuda=None, env=(), title="5.0", reach=None, grant=None, **node):
    """The UUIDs exported, as indices of the admin's table; a refusal's text; or None for no change."""
    names = ("SLURM_GPUS_ON_NODE", "SLURM_STEP_GPUS", "SLURM_JOB_GPUS", "CUDA_VISIBLE_DEVICES")
    env = {"SLURM_JOB_ID": "5", **dict(zip(names, (str(n), step, job, cuda))), **dict(env)}
    node.setdefault("granted", None if reach is None else [TABLE[index] for index in reach])
    node.setdefault("facts", {} if grant is None else {("grant", "5 node01"): grant})
    binding = FakeMachine(env=env, title=title, **node).decide().binding
    if binding.refusal or binding.value is None:
        return binding.refusal and str(binding.refusal)
    return [TABLE.index(uuid) if uuid in TABLE else uuid for uuid in binding.value.split(",")]


@pytest.mark.parametrize(
    ("n", "reach", "words"),
    [
        (1, [], "allows 0 of the step's 1"),
        (2, [7], "allows 1 of the step's 2"),
        (1, [7, 8], "allows 2 devices"),
    ],
)
def test_a_cgroup_that_disagrees_with_the_count_is_refused(n, reach, words):
    assert words in outcome(n, step="7,8"[: 2 * n - 1], reach=reach)


def test_tasks_that_share_a_cgroup_are_named_by_position_or_by_index():
    shared = {"n": 2, "env": BOUND, "reach": [11, 12]}
    assert outcome(step="1", cuda="1", **shared) == [12]
    assert outcome(step="12", cuda="12", **shared) == [12]
    assert outcome(step="11", cuda="0", **shared) == [11, 12]
    assert "denies some of SLURM_STEP_GPUS=13" in outcome(step="13", cuda="13", **shared)


def test_the_title_tells_which_variable_is_inherited():
    assert outcome(1, step="3", job="4", title="5.0") == [3]
    assert outcome(1, step="3", job="4", title="5.interactive") == [4]


def test_a_variable_of_the_other_kind_of_step_is_never_used():
    assert outcome(1, job="4", grant=[8]) == [8]
    assert "left SLURM_JOB_GPUS unset" in outcome(1, step="4", title="5.batch")


def test_without_a_title_only_an_unambiguous_variable_serves():
    assert outcome(1, job="4", title=None) == outcome(1, step="4", title=None) == [4]
    assert outcome(1, step="3", job="4", cuda="4", title=None) == [4]
    assert outcome(2, job="4,5", env=BOUND, title=None, grant=[8, 9]) == [8, 9]
    for doubt in (
        {
            "slurm_conf": f"TaskPlugin=task/cgroup\nNodeName=node01 Gres={REFERENCE.gres()}",
            "files": {"/etc/slurm/cgroup.conf": "constraindevices=YES"},
        },
        {"gres_conf": "".join(LINES).replace("\n", " Flags=no_gpu_env\n")},
    ):
        assert "/proc hides which of them is inherited" in outcome(
            1, step="3", job="4", cuda="4", title=None, **doubt
        )


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("14", "this node has indices 0-13"),
        ("3,4", "does not name the 1 devices"),
        ("MIG-1", "not a list of"),
    ],
)
def test_indices_that_cannot_be_right_are_refused(step, words):
    assert words in outcome(1, step=step)


def test_slurmctld_tells_positions_from_indices():
    assert outcome(2, step="1", env=BOUND, grant=[11, 12]) == [12]
    assert outcome(2, step="1", env=BOUND, grant=[0, 1, 2]) == [1]
    assert "does not say which 2 of the job's 3" in outcome(2, step="1", env=BOUND, grant=[8, 9, 10])
    assert "only slurmctld knows" in outcome(2, step="1", env=BOUND, grant=Problem("it is down"))


def ranked(bind, told, **node):
    """What each task of a step gets, which holds as many devices as there are numbers."""
    count = len({number for numbers in told for number in numbers.split(",")})
    env = ({"SLURMD_TRES_BIND": f"gres/gpu:{bind}", "SLURM_LOCALID": str(rank)} for rank in range(len(told)))
    return [outcome(count, step=step, cuda=step, env=next(env), **node) for step in told]


@pytest.mark.parametrize("how", ["grant", "reach"])
@pytest.mark.parametrize(
    ("bind", "positions", "indices", "parts"),
    [
        ("per_task:1", "0 1 2 3", "1 2 3 4", [[1], [2], [3], [4]]),
        ("verbose,per_task:2+gres/nic:closest", "0,1 2,3", "1,2 3,4", [[1, 2], [3, 4]]),
        ("single:2", "0 0 1 1 2 2 3 3 0", "1 1 2 2 3 3 4 4 1", [[1], [1], [2], [2], [3], [3], [4], [4], [1]]),
    ],
)
def test_the_local_rank_tells_a_position_from_an_index(how, bind, positions, indices, parts):
    node = {how: [1, 2, 3, 4]}
    assert ranked(bind, positions.split(), **node) == ranked(bind, indices.split(), **node) == parts


@pytest.mark.parametrize("held", [[0, 1, 2], [8, 9, 10]])
def test_where_only_the_job_is_confined_each_task_still_gets_its_own(held):
    tasks = [{**BOUND, "SLURM_LOCALID": str(rank)} for rank in range(3)]
    parts = [outcome(3, step=str(held[0]), cuda="0", env=env, reach=held) for env in tasks]
    assert parts == [[index] for index in held]


def test_the_local_rank_tells_nothing_where_slurm_deals_by_cores():
    cores = [
        f"{line.strip()} Cores={'0-55' if index < 3 else '56-111'}\n" for index, line in enumerate(LINES)
    ]
    assert ranked("per_task:1", ["1", "3", "2"], grant=[1, 2, 3], gres_conf="".join(cores)) == [[1], [3], [2]]


def test_a_login_gets_the_devices_of_its_job():
    def login(grant, title=None, **node):
        return outcome("", title=title, facts={("own grant", "5 node01"): grant}, **node)

    assert login([8, 9]) == login([8, 9], "5.extern") == [8, 9]
    assert login([]) is login([8], "5.0") is login([8], env={"SLURM_PROCID": "0"}) is None
    assert "only slurmctld knows this job's devices, but it is down" in login(Problem("it is down"))
    assert "use srun --jobid=5 --overlap" in login([8], **NVML)


def test_a_container_that_would_keep_slurms_number_is_refused_unless_it_is_confined():
    task = {"n": 1, "step": "8", "env": {"SLURM_CONTAINER": "/bundle"}}
    assert "under --container cannot be given its UUIDs" in outcome(**task)
    assert (
        outcome(reach=[8], **task) == outcome(facts={("slurm version", ""): "slurm 23.02.0"}, **task) == [8]
    )


def test_the_memory_of_each_device_is_in_mib():
    machine = FakeMachine(env={"SLURM_GPUS_ON_NODE": "2"}, granted=[TABLE[0], TABLE[11]])
    sizes = {device.uuid: device.memory_mb for device in REFERENCE.devices}
    assert machine.command("--memory") == (0, f"{sizes[TABLE[0]]},{sizes[TABLE[11]]}\n", "")
    assert FakeMachine().command("--memory", "13").out == f"{sizes[TABLE[13]]}\n"
    assert (FakeMachine().command("--memory").status, machine.command("--memory", "list").status) == (1, 2)


def test_accel_bind_shows_only_in_how_few_devices_slurm_names():
    assert outcome(3, step="8,10") == outcome(3, step="8,9", cuda="0,1", reach=[8, 10]) == [8, 10]
    assert "does not name the 3 devices" in outcome(3, job="8,10", title="5.batch")
    # Here SLURM_JOB_GPUS is the batch host's.
    for title in ("5.0", None):
        assert outcome(2, job="3,4", env={"SLURM_STEP_ID": "0"}, title=title, grant=[8, 9]) == [8, 9]
    assert outcome(2, job="3,4", cuda="3,4", env={"SLURM_STEP_ID": "0"}, title=None) == [3, 4]


def test_a_launchers_step_that_slurm_does_not_count_holds_the_jobs_devices():
    launcher = {"n": "", "job": "3,4", "env": {**BOUND, "SLURM_MEM_BIND_TYPE": "none"}}
    assert outcome(grant=[8, 9], **launcher) == outcome(reach=[8, 9], **launcher) == [8, 9]
    assert outcome(grant=[], **launcher) is outcome(reach=[], **launcher) is None
    assert outcome(grant=[], **launcher, **NVML) is None
    assert "Slurm named no live device" in outcome(grant=[8, 9], **launcher, **NVML)
    assert "only slurmctld knows" in outcome(grant=Problem("it is down"), **launcher)
    assert "hung" in outcome(facts={("driver", ""): Problem("hung")}, **launcher)
    assert outcome("", job="3,4", env=BOUND) is None


def test_slurmctld_is_not_asked_where_the_answer_is_plain():
    assert outcome(2, step="12", env=BOUND) == [12]
    assert outcome(14, step="1", env=BOUND) == [1]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (f"/dev/nvidia1,{cap_file(0, 7)},{cap_file(0, 7, 0)}", "names files of GPUs 0 and 1"),
        (f"{cap_file(0, 7)},{cap_file(0, 8, 0)}", "names caps of instances 7 and 8 of GPU 0"),
        ("/dev/nvidia0,/dev/nvidia0", "is GPU 0, which is in MIG mode and cannot be used whole"),
        (f"{cap_file(0, 8)},{cap_file(0, 8, 0)}", "which another index names too"),
    ],
)
def test_a_line_that_names_no_single_device_fails_only_its_own_index(files, words):
    lines = "".join([f"Name=gpu Type=H100_1g.10gb MultipleFiles={files}\n", *LINES[1:]])
    assert words in outcome(1, step="0", gres_conf=lines)
    assert outcome(1, step="2", gres_conf=lines) == outcome(1, step="2", gres_conf=lines, reach=[2]) == [2]


def test_a_line_removed_under_slurmd_stops_only_the_indices_that_it_may_have_moved():
    lines = "".join(LINES[:8] + LINES[9:])
    assert outcome(1, step="7", gres_conf=lines) == [7]
    assert 'uncertain: gres.conf has 2 of the 3 "H100_2g.20gb"' in outcome(1, step="11", gres_conf=lines)
    assert outcome(1, step="11", gres_conf=lines, reach=[11]) == [11]


def test_a_slice_whose_parent_the_cgroup_denies_is_refused():
    machine = FakeMachine(
        gres_conf="".join(LINES).replace("/dev/nvidia3,", ""),
        env={"SLURM_GPUS_ON_NODE": "1"},
        granted=[TABLE[13]],
    )
    machine.denied.add("/dev/nvidia3")
    assert "needs /dev/nvidia3, which the device cgroup denies" in str(machine.decide().binding.refusal)


def test_a_link_is_the_device_that_it_leads_to():
    machine = FakeMachine(gres="gpu:1", gres_conf="Name=gpu File=/dev/slices/big")
    machine.device_files["/dev/slices/big"] = machine.device_files[cap_file(3, 0, 0)]
    assert machine.command("0").out == f"{TABLE[13]}\n"


def test_without_a_slice_anywhere_nothing_else_matters():
    whole = {"hardware": Hardware([Gpu()]), "facts": {("driver", ""): Problem("hung")}}
    assert outcome(1, step="0", **whole) is None
    assert outcome(1, step="0", gres_conf="\0", slurm_conf="\0", **whole) is None


def test_on_a_node_without_mig_the_command_still_names_the_gpu():
    whole = Hardware([Gpu(), Gpu()])
    machine = FakeMachine(whole, env={"SLURM_GPUS_ON_NODE": "1", "SLURM_STEP_GPUS": "1"}, title="5.0")
    assert machine.command().out == f"{whole.uuids[1]}\n"


def test_a_whole_gpu_gets_its_uuid_beside_slices_that_gres_conf_omits():
    assert outcome(1, step="0", hardware=MIXED, gres="gpu:1", gres_conf="Name=gpu File=/dev/nvidia1") == [
        MIXED.uuids[2]
    ]


def test_under_nvml_only_slurms_own_naming_stays():
    assert outcome(1, step="0", cuda=TABLE[5], **NVML) is None
    assert outcome(1, step="2", cuda="2", hardware=MIXED, gres="gpu:3", **NVML) == [MIXED.uuids[2]]
    for cuda in ("0", None, "MIG-gone"):
        assert "Slurm named no live device" in outcome(1, step="0", cuda=cuda, **NVML)
    inheriting = {**NVML, "gres_conf": "AutoDetect=nvml\nName=gpu Flags=no_gpu_env"}
    assert "Slurm named no live device" in outcome(1, step="0", cuda=TABLE[5], **inheriting)


def test_under_nvml_devices_that_slurm_conf_does_not_count_are_not_the_tasks():
    assert outcome(1, cuda=TABLE[5], reach=[5, 13], **NVML) == [5]


def test_a_number_is_not_trusted_where_slurm_may_have_failed_to_load_nvml():
    by_hand = {**NVML, "hardware": MIXED, "gres_conf": "AutoDetect=nvml\n" + MIXED.gres_conf()}
    unknown = {("library", "libnvidia-ml.so"): False, ("slurm version", ""): ""}
    assert "cannot tell whether" in outcome(1, step="1", cuda="1", facts=unknown, **by_hand)
    assert outcome(1, step="1", cuda="1", gres="gpu:3", **by_hand) == [MIXED.uuids[2]]


def test_under_nvml_the_number_of_a_slice_is_not_taken_for_the_whole_gpu():
    node = {**NVML, "hardware": MIXED, "gres": "gpu:3g:2,gpu:h100:1"}
    shard = {"SLURM_SHARDS_ON_NODE": "1"}
    assert "Slurm named no live device" in outcome(1, step="1", cuda="1", env=shard, **node)
    for kind, key, files in (
        ("3g", "File", cap_file(0, 1)),
        ("own", "MultipleFiles", ",".join(MIXED.devices[0].files)),
    ):
        node.update(gres=f"gpu:{kind}:1,gpu:h100:1")
        node.update(gres_conf=f"AutoDetect=nvml\nName=gpu Type={kind} {key}={files}\n")
        assert "Slurm named no live device" in outcome(1, step="0", cuda="0", **node)


def test_autodetect_counts_only_with_its_plugin():
    lines = "AutoDetect=nvml\n" + "".join(LINES)
    assert outcome(1, step="7", cuda="7", gres_conf=lines) == [7]
    assert outcome(1, step="7", **{**NVML, "gres_conf": lines + "NodeName=node01 AutoDetect=off"}) == [7]
    assert "cannot tell whether" in outcome(
        1, step="7", cuda="7", gres_conf=lines, facts={("plugins", PLUGINS): []}
    )
