"""The units and hooks of contrib/. systemd judges the units; their commands run here in its place."""

import graphlib
import re
import shlex
from dataclasses import replace

import yaml
from slicing import assert_every_device_binds, shape
from testnode import REFERENCE, Gpu, Hardware, Slice
from testnode.product import CHECKOUT

CONTRIB = CHECKOUT / "contrib"
UNITS = {file.name: file.read_text() for file in (CONTRIB / "systemd").glob("*.service")}
DROP_IN = (CONTRIB / "systemd/regenerate-gres.conf").read_text()
PAIR = Hardware([Gpu(0, [Slice("3g.40gb")] * 2), Gpu(1, [Slice("7g.80gb")])])


def values(text, key):
    return re.findall(rf"^{key}=(.*)", text, re.MULTILINE)


def boot_order():
    sorter = graphlib.TopologicalSorter()
    for name, text in UNITS.items():
        sorter.add(name, *" ".join(values(text, "After")).split())
        for later in " ".join(values(text, "Before")).split():
            sorter.add(later, name)
    return list(sorter.static_order())


def run_boot_steps(cluster, drop_in=""):
    """Returns what the journal would hold."""
    journal = ""
    for name in filter(UNITS.get, boot_order()):
        text = UNITS[name] + drop_in * (name == "mig-resolve-caps.service")
        if all(cluster.path(path).exists() for path in values(text, "ConditionPathExists")):
            for command in values(text, "ExecStart"):
                done = cluster.run(shlex.split(command), cwd="/")
                assert str(done.returncode) in ["0", *" ".join(values(text, "SuccessExitStatus")).split()], (
                    done
                )
                journal += done.stdout + done.stderr
    cluster.start_slurmd()
    return journal


def run_mig_parteds_hook(node):
    (hook,) = yaml.safe_load((CONTRIB / "mig-parted/hooks.yaml").read_text())["hooks"]["apply-exit"]
    return node.run([hook["command"], *hook["args"]], cwd=hook["workdir"], check=True).stdout


def test_the_units_run_after_nvidias_and_before_slurmd():
    ours = [f"mig-resolve-{name}.service" for name in ("layout", "caps", "check")]
    for nvidias in ("nvidia-persistenced.service", "nvidia-mig-manager.service"):
        wanted = [nvidias, *ours, "slurmd.service"]
        assert [name for name in boot_order() if name in wanted] == wanted


def test_dcgm_waits_for_the_layout():
    later = " ".join(values(UNITS["mig-resolve-layout.service"], "Before")).split()
    assert {"nvidia-gpu-reset.target", "nvidia-dcgm.service"} < set(later)


def test_the_units_pass_systemd_analyze(bare_node):
    directory = "/etc/systemd/system"
    files = {f"{directory}/{name}": text for name, text in UNITS.items()}
    files[f"{directory}/mig-resolve-caps.service.d/regenerate-gres.conf"] = DROP_IN
    node = bare_node("22.05", packages=("systemd",), files=files)
    node.run(["ln", "-s", "/opt/mig/bin/mig-resolve", "/usr/local/bin/"], check=True)
    node.run(["systemctl", "enable", *UNITS], check=True)
    verify = ["systemd-analyze", "verify", "--man=no", "--recursive-errors=no", *UNITS]
    done = node.run(verify)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    node.write(
        f"{directory}/mig-resolve-caps.service", UNITS["mig-resolve-caps.service"].replace("After=", "Aftr=")
    )
    assert node.run(verify).returncode != 0


def test_all_14_jobs_bind_again_after_a_reboot(boot):
    cluster = boot("22.05", "v2")
    cluster.run("mig-resolve layout save", check=True)
    cluster.stop_slurmd()
    cluster.driver.reboot(keep_mode=False)
    assert "gres.conf matches the hardware\n" in run_boot_steps(cluster)
    assert shape(cluster.hardware) == shape(REFERENCE)
    assert set(cluster.hardware.uuids).isdisjoint(REFERENCE.uuids)
    assert_every_device_binds(cluster)


def test_the_drop_in_follows_gpus_whose_minors_change(boot):
    cluster = boot("24.11", "v2", hardware=PAIR)
    cluster.run("mig-resolve layout save", check=True)
    cluster.stop_slurmd()
    cluster.driver.replace(Hardware([replace(gpu, minor=1 - gpu.minor) for gpu in PAIR.gpus]))
    cluster.driver.reboot(keep_mode=False)
    old = cluster.read("/etc/slurm/gres.conf")
    assert any(cluster.run(command).returncode for command in values(DROP_IN, "ExecStart"))
    assert cluster.read("/etc/slurm/gres.conf") == old
    assert "gres.conf no longer matches" in run_boot_steps(cluster, DROP_IN)
    assert_every_device_binds(cluster)


def test_the_hook_for_mig_parted_makes_the_caps_and_reports_without_failing(boot):
    cluster = boot("22.05", hardware=PAIR, start=False)
    cluster.driver.destroy(1, 0)
    cluster.driver.create(1, Slice("2g.20gb"), caps=False)
    said = run_mig_parteds_hook(cluster)
    assert all(cluster.path(file).exists() for file in cluster.hardware.devices[-1].files)
    assert "[no-such-device]" in said


def test_the_hook_for_mig_parted_does_not_fail_without_a_driver(bare_node):
    node = bare_node("22.05", PAIR)
    node.driver.unload()
    assert run_mig_parteds_hook(node) == ""
