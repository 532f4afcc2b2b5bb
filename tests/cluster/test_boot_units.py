"""The units of contrib/ under real systemd, and the hook for mig-parted."""

from dataclasses import replace

import pytest
import yaml
from slicing import assert_every_device_binds, shape
from testnode import NO_GPUS, Gpu, Hardware, Slice, systemd, wait_until
from testnode.product import CHECKOUT

CONTRIB = CHECKOUT / "contrib"
DIRECTORY = "/etc/systemd/system"
UNITS = [f"mig-resolve-{name}.service" for name in ("layout", "caps", "check")]
DROP_IN = f"{DIRECTORY}/mig-resolve-caps.service.d/regenerate-gres.conf"
PAIR = Hardware([Gpu(0, [Slice("3g.40gb")] * 2), Gpu(1, [Slice("7g.80gb")])])
# Each takes a moment, so that a unit which does not wait for it would be seen to start too early.
OTHERS_UNIT = """\
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=sleep 0.3
[Install]
WantedBy=multi-user.target
"""


@pytest.fixture
def installed(boot):
    """A node that is switched off, with our units enabled."""

    def install(hardware=PAIR, **options):
        cluster = boot(
            systemd.SLURM, "v2", hardware=hardware, hooks="all", start=False, **systemd.OPTIONS, **options
        )
        cluster.run(f"cp /opt/mig/share/slurm-mig-prolog/contrib/systemd/*.service {DIRECTORY}/", check=True)
        cluster.run("ln -s /opt/mig/bin/mig-resolve /usr/local/bin/", check=True)
        cluster.run(["systemctl", "enable", *UNITS], check=True)
        return cluster

    return install


def started(cluster, unit):
    return int(
        cluster.run(["systemctl", "show", "--value", "-pExecMainStartTimestampMonotonic", unit]).stdout
    )


def await_state(cluster, state):
    wait_until(lambda: cluster.node_field("State") == state, f"the node to be {state}")


def test_the_slices_come_back_in_time_for_slurmd_and_every_job_binds(installed):
    before, after = ["nvidia-persistenced.service", "nvidia-mig-manager.service"], ["nvidia-dcgm.service"]
    cluster = installed(files={f"{DIRECTORY}/{name}": OTHERS_UNIT for name in before + after})
    cluster.run(["systemctl", "enable", *before, *after], check=True)
    cluster.run("mig-resolve layout save", check=True)
    cluster.driver.reboot(keep_mode=False)
    with systemd.booted(cluster):
        assert systemd.failed_units(cluster) == []
        layout, caps, slurmd = (started(cluster, unit) for unit in (*UNITS[:2], "slurmd"))
        assert max(started(cluster, unit) for unit in before) + 300_000 < layout < caps < slurmd
        assert layout < started(cluster, after[0])
        assert shape(cluster.hardware) == shape(PAIR)
        assert set(cluster.hardware.uuids).isdisjoint(PAIR.uuids)
        await_state(cluster, "IDLE")
        assert_every_device_binds(cluster)

        verify = ["systemd-analyze", "verify", "--man=no", "--recursive-errors=no", *UNITS]
        done = cluster.run(verify)
        assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_a_node_without_gpus_boots_from_the_same_image(installed):
    cluster = installed(
        NO_GPUS,
        files={"/etc/mig-resolve/layout.yaml": (CHECKOUT / "tests/samples/layout-1.yaml").read_text()},
    )
    # The node would otherwise show the cards of the machine that runs the tests.
    cluster.run("mount -t tmpfs none /sys/bus", check=True)
    with systemd.booted(cluster):
        assert systemd.failed_units(cluster) == []
        await_state(cluster, "IDLE")
        assert cluster.run("srun hostname", user="user").stdout == "node01\n"


def test_a_node_where_one_gpu_lost_its_slices_is_drained_with_the_cause_until_the_repair(installed):
    cluster = installed()
    cluster.run("mig-resolve layout save /root/layout.yaml", check=True)
    cluster.driver.destroy(1, 0)
    cluster.remove("/dev/nvidia-caps")
    with systemd.booted(cluster):
        assert systemd.failed_units(cluster) == ["mig-resolve-check.service"]
        await_state(cluster, "IDLE+DRAIN")
        assert "GPU 1" in cluster.run("sinfo -R -o %E").stdout
        cluster.run("mig-resolve layout apply /root/layout.yaml", check=True)
        cluster.run("systemctl restart mig-resolve-check", check=True)
        await_state(cluster, "IDLE")
        assert_every_device_binds(cluster)


def test_slurmd_also_starts_on_a_configless_node_that_lost_slices(boot):
    cluster = boot("24.11", hardware=PAIR, configless=True)
    cluster.stop_slurmd()
    cluster.driver.reboot()
    cluster.run(
        "mv /run/slurm /run/before-the-boot; mig-resolve make-caps; mv /run/before-the-boot /run/slurm"
    )
    cluster.start_slurmd()
    cluster.run("mig-health-check", check=True)
    assert "no longer exists" in cluster.node_field("Reason")


def test_the_drop_in_follows_gpus_whose_minors_change(installed):
    cluster = installed(files={DROP_IN: (CONTRIB / "systemd/regenerate-gres.conf").read_text()})
    cluster.run("mig-resolve layout save; systemctl disable mig-resolve-layout", check=True)
    cluster.driver.replace(Hardware([replace(gpu, minor=1 - gpu.minor) for gpu in PAIR.gpus]))
    cluster.driver.reboot(keep_mode=False)
    cluster.run("systemctl disable slurmd mig-resolve-check", check=True)
    old = cluster.read("/etc/slurm/gres.conf")
    with systemd.booted(cluster):
        assert systemd.failed_units(cluster) == ["mig-resolve-caps.service"]
        assert cluster.read("/etc/slurm/gres.conf") == old  # Without the slices, it keeps the old lines.
        cluster.run(["systemctl", "start", *UNITS, "slurmd"], check=True)
        assert cluster.read("/etc/slurm/gres.conf") != old
        await_state(cluster, "IDLE")
        assert_every_device_binds(cluster)


def run_mig_parteds_hook(node):
    """As mig-parted does: with no variable of the caller's, and with its output thrown away."""
    (hook,) = yaml.safe_load((CONTRIB / "mig-parted/hooks.yaml").read_text())["hooks"]["apply-exit"]
    return node.run(["env", "-i", hook["command"], *hook["args"]], cwd=hook["workdir"]).returncode


def test_the_hook_for_mig_parted_makes_the_caps_and_logs_what_check_finds(boot):
    cluster = boot("22.05", hardware=PAIR, start=False)
    cluster.driver.destroy(1, 0)
    cluster.driver.create(1, Slice("2g.20gb"), caps=False)
    assert run_mig_parteds_hook(cluster) == 0
    assert all(cluster.path(file).exists() for file in cluster.hardware.devices[-1].files)
    wait_until(lambda: "[no-such-device]" in "".join(cluster.syslog.lines("mig-resolve")))

    cluster.run("rm -r /dev/nvidia-caps; mount -o remount,ro /dev", check=True)
    assert run_mig_parteds_hook(cluster) == 1
    wait_until(lambda: "Read-only file system" in "".join(cluster.syslog.lines("mig-resolve")))


def test_the_hook_for_mig_parted_does_not_fail_without_a_driver(bare_node):
    node = bare_node("22.05", PAIR)
    node.driver.unload()
    assert (run_mig_parteds_hook(node), node.syslog.lines()) == (0, [])
