"""mig-resolve on a live node, inside and outside jobs."""

import json

import pytest
from testnode import REFERENCE_TABLE as TABLE
from unit.fakes import command

pytestmark = pytest.mark.any_slurm

ONE_2G = "--gres=gpu:H100_2g.20gb:1"
# The binding's own tests cover the other combinations.
both_ways = pytest.mark.parametrize(
    ("slurm", "confinement", "hooks"), [("22.05", "none", "task"), ("24.11", "v2", "all")]
)


def test_indices_outside_a_job(shared, slurm):
    cluster = shared(slurm)
    assert cluster.run("mig-resolve 0-13", user="user").stdout == ",".join(TABLE) + "\n"
    done = cluster.run("mig-resolve 99", user="user")
    assert (done.returncode, done.stdout) == (1, "")
    assert (
        done.stderr
        == 'mig-resolve: there is no GRES index 99: this node has indices 0-13; see "mig-resolve list"\n'
    )


def test_inside_a_task_it_repeats_what_the_task_prolog_decided(cluster):
    sharing = [] if cluster.slurm == "22.05" else ["--gres-flags=allow-task-sharing"]
    request = ["-n2", "-l", "--gres=gpu:H100_3g.40gb:2", "--gpu-bind=single:1", *sharing]
    said = cluster.srun(*request, command="mig-resolve").stdout
    assert sorted(said.splitlines()) == [f"0: {TABLE[11]}", f"1: {TABLE[12]}"]


@pytest.mark.parametrize(("slurm", "confinement"), [("22.05", "v2"), ("24.11", "none")])
def test_exec_binds_without_the_task_prolog(shared, slurm, confinement):
    cluster = shared(slurm, confinement, hooks=None)
    through = ["mig-resolve", "exec", "--", "probe"]
    assert cluster.srun(ONE_2G, command=through)[0].devices == (TABLE[8],)
    assert "CUDA_VISIBLE_DEVICES" not in cluster.srun(command=through)[0].env
    cluster.driver.mismatch_library()
    assert len(cluster.srun(command=through)) == 1
    refused = cluster.srun(ONE_2G, command=through, check=False)
    assert (refused.returncode, list(refused)) == (1, [])


def test_exec_hands_on_the_environment_signals_and_status(shared):
    cluster = shared()
    show = ["sh", "-c", "env; grep SigIgn /proc/self/status; exit 7", "--json"]
    direct, through = cluster.run(show), cluster.run(["mig-resolve", "exec", "--", *show])
    assert (through.returncode, through.stdout) == (7, direct.stdout)
    assert cluster.run("mig-resolve exec -- no-such-command").returncode == 127


@both_ways
def test_a_shell_adopted_into_a_job_has_only_the_cgroup(cluster):
    tasks = cluster.srun(ONE_2G, command="env -i /opt/mig/bin/mig-resolve", check=False)
    assert (tasks.returncode, tasks.stdout) == ((0, f"{TABLE[8]}\n") if cluster.confined else (1, ""))


@both_ways
def test_a_snapshot_from_a_task_replays_elsewhere(cluster, tmp_path):
    # On 22.05 without a cgroup, this also records slurmctld's answer.
    script = "[ $SLURM_PROCID = 0 ] || exit 0; mig-resolve snapshot > ticket.json; mig-resolve explain"
    live = cluster.srun(
        "-n2", "--gpus-per-task=H100_3g.40gb:1", command=script, env={"TOKEN": "s3cret"}
    ).stdout
    ticket = tmp_path / "ticket.json"
    ticket.write_text(cluster.read("/home/user/ticket.json"))
    assert command("--snapshot", ticket, "explain") == (0, live, "")
    assert TABLE[11] in live
    assert json.loads(command("--snapshot", ticket, "--json").out)["uuids"][0] == TABLE[11]
    for private in ("s3cret", "TOKEN", "StateSaveLocation", "SlurmctldHost", "/home/user"):
        assert private not in ticket.read_text()


def test_a_snapshot_of_a_broken_node_replays_its_fault(boot, tmp_path):
    cluster = boot(start=False, gres_conf="# ask root@example.org\nName=gpu Type=a \\\n UniqueId=x\n")
    cluster.driver.unload()
    ticket = tmp_path / "ticket.json"
    ticket.write_text(cluster.run("mig-resolve snapshot", check=True).stdout)
    assert "example.org" not in ticket.read_text()
    assert command("--snapshot", ticket, "list").err == cluster.run("mig-resolve list").stderr
    assert "gres.conf:2: Slurm has no key" in command("--snapshot", ticket, "list").err
    assert "the NVIDIA driver is not loaded" in command("--snapshot", ticket, "--version").out


def test_a_closed_pipe_or_a_full_disk_gives_no_traceback(shared):
    cluster = shared()
    assert cluster.run("mig-resolve snapshot | true").stderr == ""
    done = cluster.run("mig-resolve snapshot > /dev/full")
    assert (done.returncode, done.stderr.count("\n"), "No space left" in done.stderr) == (1, 1, True)
