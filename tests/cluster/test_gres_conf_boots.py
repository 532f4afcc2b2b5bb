"""What mig-resolve gres-conf prints must boot real Slurm, and agree with Slurm's own detection."""

import json
import re
from dataclasses import replace

import pytest
from testnode import A30, A100_40, BootError, Ci, Gpu, Hardware, Slice
from unit.fakes import command
from unit.healthy import CAP, SMALL

from slurm_mig_prolog.admin.words import fold
from slurm_mig_prolog.slurm.hostlist import expand

pytestmark = pytest.mark.any_slurm

MIXED = Hardware(
    [
        Gpu(minor=2, slices=[Slice("3g.40gb", cis=[Ci(1), Ci(2)]), Slice("2g.20gb"), Slice("1g.10gb+me")]),
        Gpu(minor=0, card=A100_40, cpus=range(56, 84)),
        Gpu(minor=1, card=A30, slices=[Slice("1g.6gb"), Slice("1g.6gb")], cpus=range(56, 112)),
    ]
)
# The test node's /sys is the host's, so this gives one command the two sockets of slurm.conf.
SHOW_TWO_SOCKETS = """
import os
for cpu in range(112):
    os.makedirs(directory := f"/sys/devices/system/cpu/cpu{cpu}/topology")
    open(f"{directory}/physical_package_id", "w").write(f"{cpu // 56}\\n")
    open(f"{directory}/thread_siblings_list", "w").write(f"{cpu}\\n")
"""


def on_two_sockets(cluster, *words):
    script = 'mount -t tmpfs cpu /sys/devices/system/cpu; python3 -c "$0"; exec mig-resolve "$@"'
    return cluster.run(["unshare", "-m", "bash", "-ec", script, SHOW_TWO_SOCKETS, *words])


def adopt_generated_files(cluster):
    gres_conf = on_two_sockets(cluster, "gres-conf").stdout
    cluster.rewrite(
        gres_conf=gres_conf, gres=on_two_sockets(cluster, "gres-conf", "--node-gres").stdout.strip()
    )
    cluster.start()
    return gres_conf


def devices_in(text):
    return sorted(sorted(expand(files)) for files in re.findall(r"Files?=(/dev\S+)", text))


def test_the_output_boots_passes_check_and_gives_each_job_its_device(boot, slurm):
    cluster = boot(slurm, "v2", hardware=MIXED, gres_conf="", gres="", start=False)
    gres_conf = adopt_generated_files(cluster)
    assert re.findall(r"Cores=(\S+)", gres_conf) == ["56-111"] * 3 + ["0-55"] * 4
    assert cluster.run("mig-resolve check --severity warning").stdout == "node01: healthy\n"
    assert on_two_sockets(cluster, "gres-conf", "--diff").returncode == 0
    for device in (MIXED.devices[1], MIXED.devices[4]):  # a compute instance, and the whole GPU
        (task,) = cluster.srun(f"--gres=gpu:{device.type.lower()}:1")
        assert (task.devices, task.reachable) == ((device.uuid,), {device.uuid})


def test_cores_that_autodetect_does_not_find_are_refused_and_the_corrected_line_boots(boot, slurm):
    options = {"hardware": SMALL, "gres": "gpu:3", "nvml_plugin": True, "start": False}
    wrong = boot(slurm, gres_conf="AutoDetect=nvml\nName=gpu File=/dev/nvidia1 Cores=0-55\n", **options)
    (finding,) = json.loads(on_two_sockets(wrong, "check", "--json", "--severity=error").stdout)["findings"]
    assert finding["rule"] == "cores-not-detected"
    with pytest.raises(BootError):
        wrong.start()
    boot(slurm, gres_conf=f"AutoDetect=nvml\n{finding['fix']}\n", **options).start()


def test_the_output_names_the_files_that_autodetect_finds(boot, slurm):
    hardware = Hardware([replace(gpu, cpus=range(56)) for gpu in MIXED.gpus])
    cluster = boot(slurm, hardware=hardware, gres_conf="AutoDetect=nvml\n", gres="gpu:7", nvml_plugin=True)
    detected = cluster.run(
        "HWLOC_SYNTHETIC='package:2 core:56 pu:1' slurmd -G 2>&1 | grep 'Gres Name='"
    ).stdout
    assert len(devices_in(detected)) == 7
    assert devices_in(cluster.run("mig-resolve gres-conf", check=True).stdout) == devices_in(detected)


def test_the_output_works_with_shards(boot, slurm):
    options = {"slurm_conf": "GresTypes=gpu,shard", "gres": SMALL.gres() + ",shard:6"}
    cluster = boot(slurm, "v2", hardware=SMALL, start=False, **options)
    adopt_generated_files(cluster)
    assert cluster.run("mig-resolve check --severity warning").stdout == "node01: healthy\n"
    assert cluster.srun("--gres=gpu:H100:1")[0].devices == (SMALL.uuids[2],)
    assert cluster.srun("--gres=shard:1")[0].devices in [(uuid,) for uuid in SMALL.uuids]


def test_a_slice_that_a_shard_line_names_keeps_that_file(boot, slurm):
    options = {"slurm_conf": "GresTypes=gpu,shard", "gres": SMALL.gres() + ",shard:2"}
    gres_conf = f"Name=shard Count=2 File={CAP}21\n"
    cluster = boot(slurm, "v2", hardware=SMALL, gres_conf=gres_conf, start=False, **options)
    adopt_generated_files(cluster)
    assert cluster.run("mig-resolve check --severity warning").stdout == "node01: healthy\n"
    assert cluster.srun("--gres=shard:1")[0].devices == (SMALL.uuids[1],)


@pytest.mark.parametrize("slurm", ["22.05"])
def test_equal_nodes_fold_into_one_range_that_slurm_takes(boot, slurm, tmp_path):
    cluster = boot(slurm, hardware=[SMALL, MIXED, SMALL], start=False)
    snapshots = [tmp_path / f"{name}.json" for name in cluster.nodes]
    for snapshot in snapshots:
        snapshot.write_text(cluster.run("mig-resolve snapshot", node=snapshot.stem, check=True).stdout)
    gres_conf = command("gres-conf", *snapshots).out
    assert re.findall(r"NodeName=(\S+)", gres_conf) == ["node02"] * 7 + ["node[01,03]"] * 3
    assert (
        f"NodeName=node[01,03] Gres={SMALL.gres()}\n" in command("gres-conf", "--node-gres", *snapshots).out
    )
    assert "both show" in command("gres-conf", snapshots[0], snapshots[0]).err
    cluster.rewrite(gres_conf=gres_conf)
    cluster.start()
    assert cluster.srun("-wnode03", "--gres=gpu:H100:1")[0].devices == (SMALL.uuids[2],)


@pytest.mark.parametrize("slurm", ["22.05"])
def test_scontrol_expands_a_folded_list_to_the_same_names(shared, slurm):
    cluster = shared(slurm)
    names = ["n8", "n9", "n10", "n08", "n09", "n099", "n100", "n0", "n00", "r1n1", "r1n2", "r2n1", "7", "8"]
    assert sorted(cluster.run(["scontrol", "show", "hostnames", fold(names)]).stdout.split()) == sorted(names)
