"""The readers behind jobs and JobFiles."""

import json
from pathlib import Path

import pytest

from slurm_mig_prolog.hooks.job_files import claims
from slurm_mig_prolog.slurm.owners import job_cgroup

from .fakes import FakeMachine, command

CLAIM = (Path(__file__).parents[1] / "samples/job-files-1.json").read_text()
DELEGATED = "/user.slice/user-1000.slice/user@1000.service"


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("6:cpu:/\n5:devices:/slurm/uid_1000/job_2/step_batch/task_0\n0::/\n", "job_2"),
        ("0::/system.slice/slurmstepd.scope/job_4/step_0/user/task_0\n", "job_4"),
        ("0::/system.slice/node01_slurmstepd.scope/sDPSMAPK5SDB00/step_batch/user\n", "sDPSMAPK5SDB00"),
        ("0::/system.slice/slurmstepd.scope/system\n", None),
        (f"0::{DELEGATED}/system.slice/slurmstepd.scope/job_4/step_0\n", None),
        (f"1:name=systemd:{DELEGATED}/slurm/uid_1000/job_2\n", None),
    ],
)
def test_only_a_cgroup_of_slurms_own_names_a_job(text, name):
    assert job_cgroup(text) == name


def test_a_claim_of_version_1_stays_readable():
    assert claims.parse(CLAIM)["files"]["/run/dcgm-jobs/1.9"] == "dcgm"


@pytest.mark.parametrize(
    "text",
    [CLAIM[:-9], "[]", CLAIM.replace('"version": 1', '"version": 2'), CLAIM.replace("1.9", "passwd")],
    ids=["cut", "list", "newer", "foreign file"],
)
def test_a_damaged_claim_is_not_acted_on(text):
    assert claims.parse(text) is None


def node_with_process(job_state=None, steps=(), **options):
    """Process 50 of job 7 is on the reference node's index 8."""
    process = {"pid": 50, "memory_mib": None}
    job = {"id": 7, "name": "7", "uid": 1000, "state": job_state, "indices": None, "fault": None}
    facts = {
        ("usage", ""): [{"minor": 1, "gi": 3, "ci": 0, "used_mib": 9, "processes": [process], "fault": None}],
        ("owners", ""): [{"pid": 50, "uid": 1000, "job": 7, "hidden": False}],
        ("queue", "node01"): [job] if job_state else [],
        ("steps", ""): list(steps),
        ("user name", "1000"): KeyError(1000),
        ("program name", "50"): "\x1b[2J[red]\n",
    }
    return FakeMachine(facts=facts, **options)


@pytest.mark.parametrize(
    ("node", "status"),
    [
        ({}, "no-job"),
        ({"steps": ["7.batch"]}, "unknown"),
        ({"job_state": "COMPLETING"}, "unknown"),
    ],
    ids=["ended", "private", "completing"],
)
def test_a_job_without_a_grant_is_flagged_only_if_it_has_ended(node, status):
    done = node_with_process(**node).command("jobs", "--json")
    (process,) = json.loads(done.out)["devices"][8]["processes"]
    assert (process["status"], done.status) == (status, int(status == "no-job"))


def test_a_programs_name_cannot_drive_the_terminal():
    assert r"\x1b[2J[red]\n" in node_with_process().command("jobs").out


def test_a_broken_gres_conf_still_shows_the_processes():
    done = node_with_process("RUNNING", gres_conf="Name=gpu File=/dev/nvidia[0-\n").command("jobs")
    assert "unchecked" in done.out
    assert "gres.conf:1" in done.err


@pytest.mark.parametrize("seconds", ["0", "2m", "-1", "99999999"])
def test_selftest_refuses_a_bad_time_limit(seconds):
    done = command("selftest", f"--timeout={seconds}")
    assert (done.status, done.err.count("\n")) == (2, 1)
