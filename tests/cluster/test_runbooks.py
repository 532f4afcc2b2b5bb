"""docs/runbooks.md, followed while jobs run. The commands come from the page."""

import json
import re
from dataclasses import replace

import pytest
from job_stream import jobs_meanwhile
from slicing import LAYOUT, assert_every_device_binds, layout, shape
from testnode import NO_GPUS, Gpu, Hardware, Ids, Slice, systemctl, systemd, wait_until
from testnode.product import CHECKOUT

PAGE = (CHECKOUT / "docs/runbooks.md").read_text()
UNITS = "mig-resolve-layout mig-resolve-caps mig-resolve-check"
ENABLE = f"""
    cp /opt/mig/share/slurm-mig-prolog/contrib/systemd/*.service /etc/systemd/system/
    ln -s /opt/mig/bin/mig-resolve /usr/local/bin/
    systemctl enable {UNITS}
    mig-resolve layout save
"""
PAIR = Hardware([Gpu(slices=[Slice("7g.80gb")]), Gpu(slices=[Slice("2g.20gb", start=0), Slice("3g.40gb")])])
ON_GPU_0, ON_GPU_1 = "--gres=gpu:H100_7g.80gb:1", "--gres=gpu:H100_2g.20gb:1"
TWO_STEPS = "srun probe; hold; srun probe"


def blocks(heading):
    section = re.search(rf"(?ms)^## {heading}$(.*?)(^## |\Z)", PAGE)[1]
    return re.findall(r"(?m)(?:^    .*\n)+", section)


def begin(cluster, block, node="node01"):
    return cluster.spawn(["bash", "-ec", block], env={"NODE": node}, node=node)


def end(process):
    output = process.communicate(timeout=200)
    assert process.returncode == 0, output


def follow(cluster, block, node="node01"):
    end(begin(cluster, block, node))


@pytest.fixture
def node(boot):
    cluster = boot(systemd.SLURM, "v2", hardware=PAIR, hooks="all", start=False, **systemd.OPTIONS)
    follow(cluster, ENABLE)
    with systemd.booted(cluster):
        wait_until(lambda: cluster.node_field("State") == "IDLE")
        yield cluster


def boot_with(cluster, hardware):
    """As near to a reboot as the test node comes: no slices, no map, and the units start again."""
    cluster.run(f"systemctl stop slurmd {UNITS}; rm -rf /run/slurm-mig-prolog", check=True)
    cluster.driver.reboot(keep_mode=False)
    cluster.driver.replace(
        replace(hardware, gpus=[replace(gpu, slices=(), mig=False) for gpu in hardware.gpus])
    )
    cluster.run(f"systemctl start slurmd {UNITS}")


def assert_healthy(cluster):
    findings = json.loads(cluster.run("mig-resolve check --json").stdout)["findings"]
    assert [finding for finding in findings if finding["severity"] != "note"] == []
    assert_every_device_binds(cluster)


def test_one_gpu_is_repaired_while_a_job_runs_on_another(node):
    running = node.sbatch(ON_GPU_0, script=TWO_STEPS)
    running.held()
    for instance in node.hardware.gpu(1).slices:
        node.driver.destroy(1, instance.gi)
    waiting = node.sbatch(ON_GPU_1)
    waiting.wait_for_requeue()
    assert "mig-resolve layout apply" in node.run("sinfo -R -o %E").stdout

    follow(node, *blocks("Repair one GPU"))
    waiting.make_eligible()
    (repaired,) = (device.uuid for device in node.hardware.devices if device.profile == "2g.20gb")
    assert waiting.wait()[-1].devices == (repaired,)
    running.release()
    assert [task.devices for task in running.wait()] == [PAIR.uuids[:1]] * 2
    assert shape(node.hardware) == shape(PAIR)


def test_the_driver_is_upgraded_after_the_last_job(node):
    empty_the_node, resume = blocks("Upgrade the driver")
    running = node.hold(ON_GPU_0)
    admin = begin(node, empty_the_node)
    wait_until(lambda: "DRAIN" in node.node_field("State"))
    waiting = node.sbatch(ON_GPU_1)
    assert admin.poll() is None
    running.release()
    end(admin)

    boot_with(node, replace(PAIR, driver="580.65.06"))
    assert (running.state, waiting.state) == ("COMPLETED", "PENDING")
    follow(node, resume)
    assert waiting.wait()[0].devices[0] in node.hardware.uuids
    assert "580.65.06" in node.run("mig-resolve --version").stdout
    assert_healthy(node)


def test_a_new_card_gives_other_ids_and_the_next_boot_keeps_them(node):
    follow(node, blocks("Upgrade the driver")[0])
    old = node.read("/etc/slurm/gres.conf"), node.read(LAYOUT)
    new_card = replace(PAIR.gpus[1], uuid=None, ids=Ids.MIRRORED)
    hardware = Hardware([PAIR.gpus[0], new_card], seed="new card")
    boot_with(node, hardware)
    follow(node, *blocks("Replace a card"))
    assert (node.read("/etc/slurm/gres.conf") != old[0], node.read(LAYOUT) != old[1]) == (True, True)
    assert "DRAIN" not in node.node_field("State")
    boot_with(node, hardware)
    assert_healthy(node)


def test_removing_it_all_fails_no_task(boot):
    cluster = boot("24.11", "v2", hardware=[PAIR, NO_GPUS], hooks="all", packages=systemd.OPTIONS["packages"])
    follow(cluster, ENABLE)
    systemctl.install(cluster)
    disable, take_out_hooks, tell_slurm, remove_files = blocks("Remove it all")
    cluster.write("/root/whole.yaml", layout(all=None))
    reslice = "mig-resolve reslice whole.yaml --gres-conf /etc/slurm/gres.conf --yes --json"
    on_slice, older = (cluster.sbatch(one, script=TWO_STEPS) for one in (ON_GPU_0, "--nodelist=node02"))
    on_slice.held(), older.held()

    with jobs_meanwhile(cluster):
        admin = cluster.spawn(f"{reslice} > /home/report.json")
        wait_until(lambda: "DRAIN" in cluster.node_field("State"))
        on_slice.release()
        admin.communicate()
        for name in cluster.nodes:
            cluster.run("mig-resolve merge /home/report.json", node=name, check=True)
        follow(cluster, f"scontrol reconfigure; {reslice}")
        follow(cluster, disable)
        for name in cluster.nodes:
            follow(cluster, take_out_hooks, name)
        follow(cluster, tell_slurm)
        admins = [begin(cluster, remove_files, name) for name in cluster.nodes]
        end(admins[0])
        assert cluster.path("/opt/mig", "node02").exists()
        older.release()
        end(admins[1])

    assert [task.devices for task in on_slice.wait()] == [PAIR.uuids[:1]] * 2
    assert len(older.wait()) == 2
    for name in cluster.nodes:
        left = cluster.run(
            "find /opt /etc /run /usr/local -name '*mig*'; grep -rl /mig- /etc/slurm/slurm.conf", node=name
        )
        assert left.stdout == ""
    (task,) = cluster.srun("--gres=gpu:1")
    assert (task.devices, len(task.reachable)) == (("0",), 1)
