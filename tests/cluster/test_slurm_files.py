"""Unusual files and installations that real Slurm runs with."""

import json

import pytest
from testnode import REFERENCE, REFERENCE_TABLE, Gpu, Hardware, Slice

ONE_2G = "--gres=gpu:H100_2g.20gb:1"


@pytest.mark.parametrize("slurm", ["24.11"])
def test_lines_that_slurm_skips_stop_no_task(boot, slurm):
    skipped = "".join(
        f"NodeName={names} Name=gpu Type=H100_1g.10gb File=/dev/nvidia0\n"
        for names in ("node[01,]", "node01,node[9-2]", "node[01-03")
    )
    ours = REFERENCE.gres_conf("node[01-],n]")
    cluster = boot(slurm, gres_conf=f"AutoDetect=all\n{skipped}{ours}" + "\0" * 100, nvml_plugin=True)
    (task,) = cluster.srun(ONE_2G)
    assert task.devices == (REFERENCE_TABLE[8],)


@pytest.mark.parametrize("slurm", ["22.05"])
def test_without_the_nvml_link_an_old_slurm_goes_by_the_lines(boot, slurm):
    gres_conf = "AutoDetect=nvml\n" + REFERENCE.gres_conf()
    cluster = boot(slurm, gres_conf=gres_conf, nvml_plugin=True, start=False)
    cluster.run("find /usr -name libnvidia-ml.so -delete; ldconfig", check=True)
    cluster.start()
    (task,) = cluster.srun(ONE_2G)
    assert task.devices == (REFERENCE_TABLE[8],)


def test_we_know_whether_a_flag_turns_slurms_variable_off(boot, slurm):
    gres_conf = "Name=gpu File=/dev/nvidia0 Flags=explicit\n"
    cluster = boot(slurm, hardware=Hardware([Gpu()]), gres="gpu:1", gres_conf=gres_conf, hooks=None)
    (task,) = cluster.srun("--gres=gpu:1")
    ask = (
        "from slurm_mig_prolog.nodemap.survey import *\nprint(int(Survey(Machine()).listing.slurm_sets_cuda))"
    )
    ours = cluster.run(["/opt/mig/bin/python", "-c", ask], check=True).stdout
    assert int(ours) == ("CUDA_VISIBLE_DEVICES" in task.env)


@pytest.fixture
def users_slurm(bare_node):
    """A node without slurmd, where a user has a slurm.conf, and an scontrol that records who runs it."""
    node = bare_node("24.11")
    node.write("/tmp/new/slurm.conf", "ClusterName=new\nSlurmctldHost=node01\nNodeName=node01\n")
    node.write("/tmp/bin/scontrol", "#!/bin/sh\n/usr/bin/id -u > /tmp/ran\necho slurm 19.05.3\n", 0o755)
    node.run("chown -R user /tmp/new /tmp/bin", check=True)
    return node


def slurm_version(node, *words, **options):
    done = node.run(["/opt/mig/bin/mig-resolve", "--version", "--json", *words], check=True, **options)
    return json.loads(done.stdout)["slurm_version"]


def test_root_runs_no_scontrol_of_a_users(users_slurm):
    assert slurm_version(users_slurm, "--slurm-conf=/tmp/new/slurm.conf").startswith("24.11")
    users_slurm.remove("/usr/bin/scontrol")
    assert slurm_version(users_slurm, env={"SLURM_CONF": "/tmp/new/slurm.conf", "PATH": "/tmp/bin"}) is None
    assert not users_slurm.path("/tmp/ran").exists()


def test_a_user_runs_their_own_scontrol(users_slurm):
    assert slurm_version(users_slurm, "--slurm-conf=/tmp/new/slurm.conf", user="user") == "19.05.3"


def test_roots_scontrol_reads_a_users_slurm_conf_as_that_user(users_slurm):
    users_slurm.run("chown -R root /tmp/bin", check=True)
    slurm_version(users_slurm, "--slurm-conf=/tmp/new/slurm.conf")
    assert users_slurm.read("/tmp/ran") == users_slurm.run("id -u user").stdout


def test_no_command_of_roots_runs_a_users_program(boot):
    cluster = boot("24.11", hardware=Hardware([Gpu(slices=[Slice("7g.80gb")])]))
    for name in ("scontrol", "squeue", "sinfo", "srun", "scancel", "systemctl"):
        cluster.write(f"/home/user/bin/{name}", f"#!/bin/sh\necho {name} >> /tmp/ran\n", 0o755)
    cluster.write("/root/new.yaml", "version: 1\ngpus: [{gpu: all, slices: {3g.40gb: 2}}]\n")
    cluster.run("cp -r /etc/slurm /home/user/etc; chown -R user /home/user/bin /home/user/etc", check=True)
    # Slurm's own commands are then found only beside the user's slurm.conf, or by PATH.
    cluster.run("mv /usr/bin/{scontrol,squeue,sinfo,srun,scancel} /root", check=True)
    env = {"SLURM_CONF": "/home/user/etc/slurm.conf", "PATH": "/home/user/bin:/opt/mig/bin:/usr/bin"}
    commands = [
        "check",
        "snapshot",
        "jobs",
        "avail",
        "selftest",
        "gres-conf --diff",
        "layout show /root/new.yaml",
    ]
    commands += ["setup /root/new.yaml --dry-run", "reslice /root/new.yaml --yes"]
    said = {words: cluster.run(f"mig-resolve {words}", env=env).stderr for words in commands}
    assert cluster.read("/tmp/ran", missing="") == ""
    assert "root does not run /home/user/bin/" in said["avail"]
    assert "root does not run /home/user/bin/" in said["reslice /root/new.yaml --yes"]
