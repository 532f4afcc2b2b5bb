"""Spread, Format and AlsoExport on the nodes that the cluster tests do not boot."""

import pytest
from testnode import REFERENCE_TABLE as TABLE
from testnode import Gpu, Hardware, Slice

from .fakes import FakeMachine

FOR_CONTAINERS = ["APPTAINERENV_CUDA_VISIBLE_DEVICES", "SINGULARITYENV_CUDA_VISIBLE_DEVICES"]

MIXED = Hardware([Gpu(slices=[Slice("3g.40gb"), Slice("3g.40gb")]), Gpu(), Gpu()])


def decide(granted, *hardware, env=None, **options):
    env = {"SLURM_GPUS_ON_NODE": str(len(granted)), **(env or {})}
    return FakeMachine(*hardware, granted=granted, env=env, title="5.0", **options).decide()


def ranked(tasks_per_node, node, rank):
    return {"SLURM_STEP_TASKS_PER_NODE": tasks_per_node, "SLURM_NODEID": node, "SLURM_LOCALID": rank}


@pytest.mark.parametrize(
    ("env", "expected"),
    [(ranked("2(x2),1", "1", "1"), TABLE[9:10]), (ranked("2(x2),1", "2", "0"), TABLE[8:11])],
    ids=["shares-its-node", "alone-on-its-node"],
)
def test_spread_counts_the_tasks_of_this_node(env, expected):
    assert decide(TABLE[8:11], env=env, settings="Spread=yes").binding.value == ",".join(expected)


def test_spread_leaves_whole_gpus_together():
    decision = decide(MIXED.uuids[2:], MIXED, env=ranked("2", "0", "1"), settings="Spread=yes")
    assert decision.binding.value == ",".join(MIXED.uuids[2:])


@pytest.mark.parametrize(
    ("files", "value", "cause"),
    [
        (lambda device: device.files, "0", ""),
        (lambda device: device.files[-1:], MIXED.uuids[3], "another GPU may come first"),
        (lambda device: device.files * (device.uuid != MIXED.uuids[2]), MIXED.uuids[3], "other devices"),
    ],
    ids=["all-listed", "slices-without-their-gpu", "a-gpu-unlisted"],
)
def test_index_minds_the_files_that_slurm_leaves_open(files, value, cause):
    listed = [device for device in MIXED.devices if files(device)]
    paths = [",".join(files(device)) for device in listed]
    machine = FakeMachine(
        MIXED,
        gres=f"gpu:{len(listed)}",
        gres_conf="".join(
            f"Name=gpu {'MultipleFiles' if ',' in path else 'File'}={path}\n" for path in paths
        ),
        env={"SLURM_GPUS_ON_NODE": "1", "MIG_RESOLVE_FORMAT": "index"},
    )
    machine.denied = {path for device in listed[:-1] for path in files(device)}
    decision = machine.decide()
    assert (decision.binding.value, len(decision.messages)) == (value, bool(cause))
    assert cause in "".join(decision.messages)


def test_also_export_follows_slurms_own_value_under_autodetect():
    env = {"SLURM_GPUS_ON_NODE": "1", "CUDA_VISIBLE_DEVICES": TABLE[8]}
    options = {"gres_conf": "AutoDetect=nvml\n", "plugins": ("generic", "nvml"), "settings": "AlsoExport=A"}
    assert FakeMachine(env=env, granted=TABLE[8:9], **options).decide().exports["A"] == TABLE[8]
    exports = FakeMachine(env=env, **options).decide().exports
    assert exports == dict.fromkeys(["A", *FOR_CONTAINERS], TABLE[8])


@pytest.mark.parametrize(
    ("held", "confined", "names"), [(1, False, FOR_CONTAINERS), (1, True, []), (2, False, [])]
)
def test_only_an_unconfined_task_with_one_device_gets_apptainers_variables(held, confined, names):
    env = {"SLURM_GPUS_ON_NODE": str(held), "SLURM_STEP_GPUS": ",".join(map(str, range(held)))}
    decision = FakeMachine(env=env, title="5.0", granted=TABLE[:held] if confined else None).decide()
    assert list(decision.exports) == ["CUDA_VISIBLE_DEVICES", *names]
    listed = decision.environment.get("MIG_RESOLVE_EXPORTED", "")
    assert listed == " ".join(f"{name}={TABLE[0]}" for name in names)


def test_a_refusal_empties_the_other_variables_too():
    decision = decide(TABLE[:2], env={"SLURM_GPUS_ON_NODE": "1"}, settings="AlsoExport=A OnError=hide")
    assert decision.exports == {"CUDA_VISIBLE_DEVICES": "", "A": ""}
