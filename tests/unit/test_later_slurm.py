"""Files that are written for Slurm 26.11, or for a version that does not exist yet."""

import pytest
from testnode import REFERENCE
from testnode import REFERENCE_TABLE as TABLE

from slurm_mig_prolog.admin.check import findings

from .fakes import FakeMachine
from .test_decision import BOUND, LINES, outcome

CLEAN = "".join(LINES)
STALE = [f"MIG-stale-{index}" for index in range(len(LINES))]
NEW_KEYS = ("UUID=MIG-1", "ChunkSizes=1,2", "ChunkOrder=1", "DmemRegion=vram")


def with_uuids(uuids):
    return "".join(f"{line.strip()} UUID={uuid} Flags=env_uuid\n" for line, uuid in zip(LINES, uuids))


def version(number):
    return {("slurm version", ""): f"slurm {number}\n", ("slurmd reloaded", ""): 0}


@pytest.mark.parametrize(
    "gres_conf",
    [
        *(CLEAN.replace("\n", f" {pair}\n") for pair in (*NEW_KEYS, "Later=1", "Flags=later", "Count=+1")),
        f"Later=1\n{CLEAN}",
        f"AutoDetect=off Later=1\n{CLEAN}",
        f"AutoDetect=later\n{CLEAN}",
        f"AutoDetect=nvml\nNodeName=node01 AutoDetect=amd\n{CLEAN}",
        f"{CLEAN}Name=later Later=1\nNodeName=node02 Name=gpu File=/dev/nvidia0 Later=1\n",
    ],
    ids=range(12),
)
def test_a_new_key_or_value_in_gres_conf_refuses_no_task(gres_conf):
    node = {"gres_conf": gres_conf, "plugins": ["generic", "nvml"]}
    assert outcome(1, step="8", **node) == outcome(1, step="8", reach=[8], **node) == [8]


def test_a_new_key_or_value_in_the_other_files_refuses_no_task():
    slurm_conf = (
        "Later=1\nTaskPlugin=task/cgroup,task/later\nNodeName=DEFAULT Later=1\n"
        f"NodeName=node01 MaxDrainedTres=gres/gpu=2 Gres=later:4g,{REFERENCE.gres()} Later=1\n"
    )
    files = {"/etc/slurm/cgroup.conf": "ConstrainDevices=yes\nConstrainDeviceMemory=yes\nLater=1\n"}
    assert outcome(1, step="8", reach=[8], slurm_conf=slurm_conf, files=files) == [8]


def test_a_misspelt_key_that_loses_a_line_is_named():
    assert 'gres.conf:1: Slurm has no key "Typ"' in outcome(
        1, step="0", gres_conf=CLEAN.replace("Type", "Typ", 1)
    )


@pytest.mark.parametrize("typed", [STALE, TABLE[::-1]], ids=["dead", "another slice's"])
def test_a_task_whose_typed_uuid_is_stale_gets_the_live_one(typed):
    node = {"gres_conf": with_uuids(typed), "facts": version("26.11.0")}
    assert outcome(1, step="8", cuda=typed[8], **node) == [8]
    assert outcome(1, step="8", cuda=typed[8], reach=[8], **node) == [8]
    # Two tasks share a cgroup; and /proc hides which variable is inherited.
    assert outcome(2, step="1", cuda=typed[12], env=BOUND, reach=[11, 12], **node) == [12]
    assert outcome(1, step="3", job="4", cuda=typed[4], title=None, **node) == [4]


def unknown_keys(number, **node):
    found = findings(FakeMachine(facts=version(number), **node).survey())
    return [finding.cause for finding in found if finding.rule == "unknown-key"]


@pytest.mark.parametrize("pair", NEW_KEYS)
def test_check_reports_the_keys_of_26_11_only_on_an_earlier_slurm(pair):
    gres_conf = CLEAN.replace("\n", f" {pair}\n", 1)
    key = pair.partition("=")[0]
    assert unknown_keys("26.05.1", gres_conf=gres_conf) == [f'Slurm has no key "{key}" before 26.11']
    assert unknown_keys("26.11.0", gres_conf=gres_conf) == []


def test_check_knows_the_new_key_of_cgroup_conf():
    files = {"/etc/slurm/cgroup.conf": "ConstrainDeviceMemory=yes\n"}
    assert (len(unknown_keys("26.05.1", files=files)), unknown_keys("26.11.0", files=files)) == (1, [])


def test_check_reports_any_other_key_unless_slurm_is_later_than_we_know():
    gres_conf = CLEAN.replace("\n", " Later=1\n", 1)
    assert unknown_keys("26.11.0", gres_conf=gres_conf) == ['Slurm has no key "Later"']
    assert unknown_keys("27.05.0", gres_conf=gres_conf) == []
