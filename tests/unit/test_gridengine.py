"""Grid Engine's ids, and what SGE_HGR_* become, on a host without Slurm."""

import json
import re

import pytest
from testnode import Ci, Gpu, Hardware, Slice

from slurm_mig_prolog.errors import Problem

from .fakes import FakeMachine

A, B = "GPU-aaaaaaaa-0000-0000-0000-000000000000", "GPU-bbbbbbbb-0000-0000-0000-000000000000"
SLICES = [Slice("3g.40gb", gi=1, cis=[Ci(1), Ci(2)]), Slice("1g.10gb", gi=9), Slice("1g.10gb+me", gi=10)]
MIXED = Hardware([Gpu(minor=0, uuid=A, slices=SLICES), Gpu(minor=1, uuid=B)])
IDS = [
    "mig_aaaaaaaa_1c3g40gb_1",
    "mig_aaaaaaaa_2c3g40gb_1_1",
    "mig_aaaaaaaa_1g10gb_9",
    "mig_aaaaaaaa_1g10gb_me_10",
    "gpu_bbbbbbbb",
]
WHOLE = Hardware([Gpu(uuid=A), Gpu(uuid=B)])
TWINS = Hardware([Gpu(uuid=A), Gpu(uuid=A[:-1] + "1")])


def host(hardware=MIXED, grants=None, **options):
    env = {f"SGE_HGR_{name}": value for name, value in (grants or {}).items()}
    no_slurm = {"/etc/slurm/slurm.conf": None, "/etc/slurm/gres.conf": None}
    return FakeMachine(hardware, env=env | options.pop("env", {}), files=no_slurm, **options)


def rsmap(hardware, *options):
    return json.loads(host(hardware).command("gridengine", "rsmap", "--json", *options).out)


def test_rsmap_prints_the_complex_and_the_hosts_values_in_altairs_form():
    lines = host(WHOLE).command("gridengine", "rsmap").out.splitlines()
    assert [line for line in lines if line and not line.startswith("#")] == [
        "gpu gpu RSMAP <= YES HOST 0 0",
        f"complex_values gpu=2(gpu_aaaaaaaa[device=/dev/nvidia0,uuid={A}] \\",
        f"    gpu_bbbbbbbb[device=/dev/nvidia1,uuid={B}])",
    ]


def test_a_slice_is_listed_with_its_own_cap_and_uuid():
    listed = re.findall(r"\[device=(.*?),uuid=(.*?)\]", rsmap(MIXED)["complex_values"])
    assert listed == [(device.files[-1], device.uuid) for device in MIXED.devices]


def test_plain_ids_can_go_into_one_complex_for_each_size():
    assert rsmap(MIXED, "--plain", "--per-size", "--complex=h100")["complex_values"] == (
        f"h100_1c3g40gb=1({IDS[0]}),h100_2c3g40gb=1({IDS[1]}),h100_1g10gb=1({IDS[2]}),"
        f"h100_1g10gb_me=1({IDS[3]}),h100=1({IDS[4]})"
    )


def test_ids_outlast_new_minors_and_new_mig_uuids():
    rebooted = Hardware([Gpu(minor=0, uuid=B), Gpu(minor=3, uuid=A, slices=SLICES)], seed="another boot")
    assert not set(rebooted.uuids[1:]) & set(MIXED.uuids)
    resolved = [host(rebooted, {"gpu": name}).command().out.strip() for name in IDS]
    assert resolved == [*rebooted.uuids[1:], B]


def test_an_id_never_passes_to_another_slice():
    resliced = Hardware([Gpu(uuid=A, slices=[Slice("4g.40gb", gi=1), Slice("1g.10gb", gi=13)])])
    assert [host(resliced, {"gpu": name}).command().status for name in IDS] == [1] * 5


@pytest.mark.parametrize(
    ("grants", "devices"),
    [
        ({"gpu": f"{IDS[2]} {IDS[4]} {IDS[2]}"}, [2, 4]),
        ({"any_name": IDS[1], "matlab": "seat1", "gpu_mem": "8G"}, [1]),
        ({"gpu_1g10gb": IDS[2], "gpu_1g10gb_me": IDS[3]}, [2, 3]),
        ({"a100": f"{MIXED.uuids[3]} {B.upper()}"}, [3, 4]),
        ({"a100": f"MIG-{A}/1/1"}, [1]),
        ({"gpu": f"{IDS[0]} {IDS[1]}", "TASK_gpu": IDS[1]}, [1]),
        ({"TASK_gpu": IDS[1]}, [1]),
        ({"gpu": IDS[1], "TASK_gpu": ""}, [1]),
    ],
)
def test_granted_ids_become_uuids(grants, devices):
    assert host(grants=grants).command() == (0, ",".join(MIXED.uuids[i] for i in devices) + "\n", "")


def test_a_host_without_mig_binds_too():
    assert host(WHOLE, {"gpu": "gpu_bbbbbbbb"}).decide().exports["CUDA_VISIBLE_DEVICES"] == B


@pytest.mark.parametrize(("ids", "uuids"), [("0 1", [A, B]), ("1", [B]), ("gpu1 GPU_0", [B, A])])
def test_whole_gpus_can_have_the_numbers_of_nvidia_smi(ids, uuids):
    swapped = Hardware([Gpu(minor=1, uuid=A), Gpu(minor=0, uuid=B)])
    assert host(swapped, {"gpu": ids}).command().out == ",".join(uuids) + "\n"
    assert host(swapped, {"gpu": "2"}).command().status == 1


def test_a_script_that_copies_its_grant_gets_what_cuda_knows():
    grants = {"gpu": f"{IDS[0]} {IDS[4]} {IDS[0]}", "TASK_gpu": IDS[4]}
    exports = host(grants=grants).decide().exports
    assert (exports["SGE_HGR_gpu"], exports["SGE_HGR_TASK_gpu"]) == (f"{MIXED.uuids[0]},{B}", B)
    assert host(env=exports).command().out == f"{B}\n"
    assert "SGE_HGR_gpu" not in host(WHOLE, {"gpu": "0 1"}).decide().exports


def test_under_a_device_cgroup_the_granted_slice_binds_and_can_be_0():
    machine = host(grants={"gpu": IDS[2]}, granted=MIXED.uuids[2:3], env={"MIG_RESOLVE_FORMAT": "index"})
    assert machine.decide().exports["CUDA_VISIBLE_DEVICES"] == "0"


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        (host(grants={"gpu": "0"}), '"0" in SGE_HGR_gpu names no device'),
        (host(grants={"h100": "gpu1"}), '"gpu1" in SGE_HGR_h100 names no device'),
        (host(grants={"h100": f"{IDS[0]} A100"}), '"A100" in SGE_HGR_h100 names no device'),
        (host(grants={"gpu": A}), "names no device"),
        (host(grants={"gpu": IDS[2]}, granted=[B]), "names no device that this job can see"),
        (host(TWINS, {"gpu": "gpu_aaaaaaaa"}), "names several devices"),
        (host(grants={"gpu": IDS[0], "TASK_gpu": IDS[1]}), "SGE_HGR_TASK_gpu has ids that SGE_HGR_gpu lacks"),
        (host(grants={"gpu": IDS[0]}, facts={("driver", ""): Problem("no driver")}), "no driver"),
        (host(grants={"gpu": IDS[2]}, facts={("probe", MIXED.devices[2].files[1]): "missing"}), "missing"),
    ],
)
def test_a_grant_that_names_no_single_usable_device_is_refused(machine, cause):
    decision = machine.decide()
    assert (decision.ends_task, decision.exports) == (True, {"CUDA_VISIBLE_DEVICES": ""})
    assert cause in decision.messages[0]
    assert "mig-resolve check" not in decision.messages[0]


@pytest.mark.parametrize(
    "machine",
    [
        host(grants={"matlab": "1 2", "m_mem_free": "4.000G", "migrate": "gpus_a", "gpu": " "}),
        host(grants={"gpu": IDS[0]}, title="5.batch"),
    ],
    ids=["other-resources", "inherited-by-a-slurm-job"],
)
def test_a_job_that_was_granted_no_gpu_is_left_alone(machine):
    assert (machine.decide().ends_task, machine.decide().exports) == (False, {})


def test_explain_shows_the_grant():
    done = host(grants={"gpu": IDS[2], "matlab": "seat1"}).command("explain")
    assert done.out.startswith(f"What Grid Engine said\n  SGE_HGR_gpu  {IDS[2]}\n\n")
    assert (done.status, f"CUDA_VISIBLE_DEVICES={MIXED.uuids[2]}" in done.out) == (0, True)


@pytest.mark.parametrize(
    ("machine", "options", "status", "cause"),
    [
        (host(granted=[B]), [], 1, "the device cgroup hides"),
        (host(Hardware()), [], 1, "neither a slice nor a whole GPU"),
        (host(TWINS), [], 1, "2 devices would have the id gpu_aaaaaaaa"),
        (host(), ["--complex=gpu 1g"], 2, "cannot be part of a variable's name"),
    ],
)
def test_rsmap_prints_a_whole_map_or_none(machine, options, status, cause):
    done = machine.command("gridengine", "rsmap", *options)
    assert (done.status, done.out, done.err.count("\n")) == (status, "", 1)
    assert cause in done.err


def test_rsmap_names_a_gpu_that_adds_no_device():
    done = host(Hardware([Gpu(uuid=A), Gpu(mig=True)])).command("gridengine", "rsmap")
    assert (done.status, done.err) == (
        0,
        "mig-resolve: GPU 1 is left out: it is in MIG mode, but has no slice\n",
    )
