"""reslice on real Slurm. A few lines of shell play systemctl."""

import json
import os
import pty
import re
import signal

import pytest
from dynamic_site import FILTER, OLD_SLURM, put_in_slurm_conf, slices_on
from slicing import LAYOUT, assert_every_device_binds, counts, layout, shape
from testnode import A100_40, REFERENCE, Gpu, Hardware, Slice, systemctl, wait_until

NEW, GRES_CONF, OPTIONS = "/root/new.yaml", "/etc/slurm/gres.conf", systemctl.OPTIONS
SLURM_CONF = "/etc/slurm/slurm.conf"
RESLICE = ["mig-resolve", "reslice", NEW, "--gres-conf", GRES_CONF]
PAIR = Hardware([Gpu(slices=[Slice("3g.40gb")] * 2), Gpu(slices=[Slice("7g.80gb")])])
SWAPPED = layout({0: "{7g.80gb: 1}", 1: "{3g.40gb: 2}"})
SMALLER = layout({1: "{4g.40gb: 1, 2g.20gb: 1}"})
SMALLER_GRES = "gpu:H100_3g.40gb:2,gpu:H100_2g.20gb:1,gpu:H100_4g.40gb:1"


@pytest.fixture
def running(boot):
    def start(slurm, new, confinement="none", hardware=PAIR, **options):
        cluster = boot(slurm, confinement, hardware=hardware, files={NEW: new}, **options)
        systemctl.install(cluster)
        return cluster

    return start


def reslice(cluster, *options):
    return cluster.run([*RESLICE, "--yes", *options])


def go_on(cluster):
    """Do as the drain's reason says."""
    assert "DRAIN" in cluster.node_field("State")
    command = re.search(r"go on with: (.*) \[root@", cluster.node_field("Reason"))[1]
    return cluster.run(f"{command} --yes")


def do_as_told(cluster, done):
    if line := re.search(r"^NodeName=node01 \.\.\. (Gres=.*)", done.stdout, re.MULTILINE):
        cluster.write(SLURM_CONF, re.sub(r"Gres=\S+", line[1], cluster.read(SLURM_CONF)))
    if "restart slurmd and then slurmctld" in done.stderr:
        cluster.stop_slurmd()
        cluster.run("systemctl start slurmd", check=True)
        cluster.restart_slurmctld()
    else:
        assert 'run "scontrol reconfigure"' in done.stderr
        cluster.run("scontrol reconfigure", check=True)


def read_until(process, words):
    lines = []
    for line in process.stderr:
        lines.append(line)
        if words in line:
            return line
    raise AssertionError(f"no {words!r} in {lines}")


def assert_in_service(cluster, done):
    assert done.returncode == 0, done.stdout + done.stderr
    assert not re.search("DRAIN|DOWN|INVALID", cluster.node_field("State"))
    assert_every_device_binds(cluster)


def scontrol(cluster, *settings):
    cluster.run(["scontrol", "update", "NodeName=node01", *settings], check=True)


def test_the_reference_node_is_resliced_around_a_running_job(running, slurm):
    cluster = running(slurm, layout({0: "{4g.40gb: 1, 1g.20gb: 1}", 3: None}), "v2", REFERENCE)
    cluster.run("mig-resolve layout save", check=True)
    old_gres_conf = cluster.read(GRES_CONF)
    job = cluster.hold("--gres=gpu:H100_7g.80gb:1", "--time=60")
    process = cluster.spawn([*RESLICE, "--yes"])
    assert read_until(process, "waiting").endswith(f"waiting for 1 job to end: {job.id}\n")
    assert read_until(process, "job").endswith(f"job {job.id} of user may run until {job.field('EndTime')}\n")
    assert ("DRAIN" in cluster.node_field("State"), cluster.hardware) == (True, REFERENCE)
    job.release()
    out, err = process.communicate()
    assert (process.returncode, job.state) == (1, "COMPLETED")
    assert cluster.read(re.search(rf"the old file is ({GRES_CONF}\S+)", err)[1]) == old_gres_conf

    gres = re.fullmatch(r"NodeName=node01 \.\.\. Gres=(\S+)", out.splitlines()[-1])[1]
    assert sorted(gres.split(",")) == sorted(cluster.hardware.gres().split(","))
    too_early = go_on(cluster)
    assert too_early.returncode == 1
    do_as_told(cluster, too_early)
    assert_in_service(cluster, go_on(cluster))
    assert counts(cluster.hardware) == {
        "4g.40gb": 1,
        "1g.20gb": 1,
        "1g.10gb": 1,
        "2g.20gb": 3,
        "3g.40gb": 2,
        None: 1,
    }
    assert cluster.hardware.gpus[1:3] == REFERENCE.gpus[1:3]
    assert cluster.run("mig-resolve layout show").returncode == 0, f"{LAYOUT} was not brought up to date"
    assert json.loads(reslice(cluster, "--json").stdout)["result"] == "unchanged"


def test_other_types_in_the_same_number_need_only_a_second_run(running):
    cluster = running("22.05", layout({0: "{4g.40gb: 1, 2g.20gb: 1}"}))
    do_as_told(cluster, reslice(cluster))
    assert_in_service(cluster, go_on(cluster))


def test_a_dynamic_node_registers_again_by_itself(running, slurm):
    # With fewer devices, the node is invalid until it has been deleted.
    cluster = running(slurm, layout({0: "{4g.40gb: 1}"}), dynamic=True)
    done = reslice(cluster)
    assert_in_service(cluster, done)
    assert sorted(cluster.node_field("Gres").split(",")) == ["gpu:H100_4g.40gb:1", "gpu:H100_7g.80gb:1"]
    assert "H100_4g.40gb:1" in cluster.read(OPTIONS)


def test_a_dynamic_node_is_not_lost_between_its_deletion_and_slurmds_start(running):
    cluster = running("22.05", SMALLER, dynamic=True)
    # slurmd starts only while the node exists.
    cluster.write(
        "/root/start", "#!/bin/sh -e\nscontrol show node node01 > /dev/null\nsystemctl start slurmd\n"
    )
    assert '"/root/start" failed' in reslice(cluster, "--start-slurmd", "/root/start").stderr
    assert cluster.node_field("State") == "None"
    assert_in_service(cluster, reslice(cluster))


def test_a_configless_node_gets_lines_to_paste(running):
    cluster = running("24.11", SMALLER, configless=True)
    report = json.loads(reslice(cluster, "--json").stdout)
    *lines, node_line = report["lines"]
    assert (report["result"], "configless" in report["next"]) == ("unfinished", True)
    assert cluster.read("/run/slurm/conf/gres.conf") == PAIR.gres_conf("node01")
    cluster.rewrite(gres_conf="\n".join(lines) + "\n", gres=node_line.partition("Gres=")[2])
    cluster.run("scontrol reconfigure", check=True)
    wait_until(lambda: "4g.40gb" in cluster.read("/run/slurm/conf/gres.conf", missing=""))
    assert_in_service(cluster, go_on(cluster))


def test_a_restart_of_slurmctld_in_the_pause_does_not_disown_the_drain(running):
    cluster = running("24.11", SMALLER)
    assert reslice(cluster).returncode == 1
    cluster.rewrite(gres=SMALLER_GRES, gres_conf=cluster.read(GRES_CONF))
    cluster.restart_slurmctld()
    wait_until(lambda: "INVALID_REG" in cluster.node_field("State"))
    assert cluster.node_field("Reason").startswith("gres/gpu count reported lower")
    assert_in_service(cluster, reslice(cluster))


def answer(cluster, word):
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, f"{word}\n".encode())
        return cluster.run(RESLICE, stdin=terminal)
    finally:
        os.close(keyboard)
        os.close(terminal)


def test_it_asks_and_changes_nothing_without_a_yes(running):
    cluster = running("22.05", SMALLER)
    assert f"new Gres={SMALLER_GRES}\n" in cluster.run([*RESLICE, "--dry-run"]).stdout
    assert cluster.run(f"{' '.join(RESLICE)} <&-").returncode == 2
    refused = answer(cluster, "n")
    assert (refused.returncode, refused.stdout.endswith("Go on? [y/N] ")) == (1, True)
    assert (cluster.node_field("State"), cluster.hardware) == ("IDLE", PAIR)


def test_a_wrong_option_is_refused_before_the_drain(running):
    cluster = running("22.05", SMALLER)
    assert "cannot find the command" in reslice(cluster, "--start-slurmd", "no-such-command").stderr
    assert "this machine is node01, not node02" in reslice(cluster, "--node=node02").stderr
    assert "slurmd does not read" in reslice(cluster, "--gres-conf", "/etc/gres.conf").stderr
    assert (cluster.node_field("State"), cluster.hardware) == ("IDLE", PAIR)


def test_a_shared_gres_conf_is_not_written(running):
    shared = PAIR.gres_conf("node[01-02]")
    cluster = running("22.05", SMALLER, gres_conf=shared)
    done = answer(cluster, "y")
    assert "gres.conf was not written, as it is shared" in done.stderr
    assert all(f"{line}\n" in done.stdout for line in cluster.hardware.gres_conf("node01").splitlines())
    assert (cluster.read(GRES_CONF), "DRAIN" in cluster.node_field("State")) == (shared, True)


def test_the_plan_warns_of_waiting_jobs_whose_type_no_node_will_have(boot):
    second = Hardware([Gpu(slices=[Slice("3g.40gb")])])
    cluster = boot("24.11", hardware=[PAIR, second], files={NEW: layout(all="{1g.10gb: 7}")})
    requests = (["7g.80gb:1"], ["3g.40gb:1"], ["3g.40gb:1", "--nodelist=node01"])
    gone, _, pinned = (cluster.sbatch("--hold", f"--gres=gpu:H100_{gres}", *more) for gres, *more in requests)
    plan = cluster.run([*RESLICE, "--dry-run", "--stop-slurmd=true", "--start-slurmd=true"]).stdout
    assert re.findall(r"BadConstraints, since the Type (\S+) will be gone: (.*)", plan) == [
        ("H100_3g.40gb", f"{pinned.id} (user)"),
        ("H100_7g.80gb", f"{gone.id} (user)"),
    ]


def test_a_reboot_for_one_gpus_mode_costs_the_others_nothing(running):
    sliced = Gpu(card=A100_40, slices=[Slice("3g.20gb")] * 2)
    hardware = Hardware([sliced, sliced, Gpu(card=A100_40)])
    cluster = running("24.11", layout({2: "{7g.40gb: 1}"}), hardware=hardware)
    cluster.run("mig-resolve layout save", check=True)
    others = cluster.read(LAYOUT).rpartition("  - gpu:")[0], cluster.read(GRES_CONF).splitlines()[:4]
    assert "reboot" in reslice(cluster).stderr
    cluster.driver.reset_gpus()
    assert "and the layout does not name that GPU" in go_on(cluster).stderr
    assert cluster.run("mig-resolve layout apply").returncode == 1, "the saved layout has MIG off for GPU 2"
    assert shape(cluster.hardware)[:2] == shape(hardware)[:2]
    do_as_told(cluster, go_on(cluster))
    assert_in_service(cluster, go_on(cluster))
    assert (
        cluster.read(LAYOUT).rpartition("  - gpu:")[0],
        cluster.read(GRES_CONF).splitlines()[:4],
    ) == others
    assert cluster.run("mig-resolve layout show").returncode == 0


def test_a_layout_that_could_not_be_verified_fails_with_word_of_the_drain(running):
    hardware = Hardware([Gpu()], profiles_need_mig=True)
    cluster = running("22.05", layout(all="{1g.5gb: 7}"), hardware=hardware)
    assert "Warning: cannot verify the profiles for GPU 0" in reslice(cluster, "--dry-run").stdout
    assert "node01 stays drained" in reslice(cluster).stderr


def test_the_plan_does_not_promise_to_save_a_layout_that_the_run_cannot(running):
    cluster = running("22.05", SMALLER)
    cluster.run("mig-resolve layout save && mount --bind -o ro /etc/mig-resolve /etc/mig-resolve", check=True)
    planned, done = (json.loads(reslice(cluster, "--json", *more).stdout) for more in (["--dry-run"], []))
    assert (planned["steps"], planned["warnings"]) == (done["steps"], done["warnings"])
    assert LAYOUT not in str(planned["steps"])
    assert planned["warnings"] == [
        f"{LAYOUT} is not written, as its directory is read-only; change it before the next boot"
    ]


def test_it_does_not_resume_someone_elses_drain(running):
    cluster = running("22.05", SWAPPED, slurm_conf="ReturnToService=2")
    scontrol(cluster, "State=DOWN", "Reason=bad fan")
    assert 'someone else drained node01 ("bad fan")' in reslice(cluster).stderr
    assert cluster.node_field("Reason").startswith("bad fan [")
    assert shape(cluster.hardware) == shape(PAIR)[::-1]


def test_it_resumes_a_node_only_when_it_passes_the_check(running):
    cluster = running("22.05", SWAPPED)
    cluster.path("/dev/nvidia1").chmod(0o600)
    assert "[unreadable-file]" in reslice(cluster).stderr
    assert "check fails" in cluster.node_field("Reason")
    cluster.path("/dev/nvidia1").chmod(0o666)
    assert_in_service(cluster, go_on(cluster))


def report_of(cluster, *options):
    return json.loads(reslice(cluster, "--json", *options).stdout)


def test_a_script_can_tell_jobs_its_own_turn_and_a_failure_apart(running):
    cluster = running("24.11", SMALLER, gres_conf=PAIR.gres_conf("node[01-02]"))
    job = cluster.hold("--gres=gpu:1")
    assert report_of(cluster, "--no-wait")["stopped_for"] == "jobs"
    assert ("DRAIN" in cluster.node_field("State"), cluster.hardware) == (True, PAIR)
    job.release()
    cluster.driver.fail_once("nvmlDeviceCreateGpuInstanceWithPlacement")
    failed = report_of(cluster)
    assert (failed["result"], failed["stopped_for"], failed["gres_conf"]) == ("unfinished", "failure", [])

    cluster.driver.heal()
    turn = report_of(cluster)
    assert (turn["result"], turn["stopped_for"], turn["reload"]) == ("unfinished", "files", "reconfigure")
    assert sorted(turn["gres_conf"]) == sorted(cluster.hardware.gres_conf("node01").splitlines())
    assert turn["slurm_conf"] == [f"NodeName=node01 ... Gres={SMALLER_GRES}"]
    assert turn["lines"] == turn["gres_conf"] + turn["slurm_conf"]

    # The files are right here. The report still has their lines, for the machines that lack them.
    cluster.run("mig-resolve merge -", input=json.dumps(turn), check=True)
    assert report_of(cluster)["gres_conf"] == turn["gres_conf"]
    cluster.run("scontrol reconfigure", check=True)
    done = report_of(cluster)
    assert (done["result"], done["stopped_for"]) == ("resumed", None)


def test_it_repairs_and_resumes_a_node_that_our_own_hooks_drained(running):
    cluster = running("24.11", layout({1: "{7g.80gb: 1}"}), hooks="all")
    cluster.settings(OnBrokenDevice="drain")
    cluster.driver.destroy(1, 0)
    job = cluster.sbatch("--gres=gpu:H100_7g.80gb:1")
    wait_until(lambda: cluster.node_field("Reason").startswith("mig-prolog: "))
    assert reslice(cluster).returncode == 0
    job.make_eligible()
    wait_until(lambda: job.state == "COMPLETED")

    cluster.driver.destroy(1, 0)
    cluster.run("mig-health-check", check=True)
    assert cluster.node_field("Reason").startswith("mig-health-check: ")
    assert_in_service(cluster, reslice(cluster))


def test_the_first_saved_layout_brings_back_every_gpu(running):
    cluster = running("22.05", SMALLER)
    assert report_of(cluster)["warnings"] == [
        "the next boot will lose the slices, unless you enable mig-resolve-layout"
    ]
    resliced = shape(cluster.hardware)
    cluster.stop_slurmd()
    cluster.driver.reboot(keep_mode=False)
    cluster.run("mig-resolve layout apply", check=True)
    assert shape(cluster.hardware) == resliced


def test_no_layout_is_saved_where_something_else_makes_the_slices(running):
    cluster = running("22.05", layout({1: "{7g.80gb: 1}"}))
    for path, text in {
        "/etc/systemd/system/multi-user.target.wants/nvidia-mig-manager.service": (
            "[Service]\nExecStart=/bin/bash /etc/nvidia-mig-manager/service.sh\n"
        ),
        "/etc/rc.local": "nvidia-smi mig -cgi 9,9 -C\n",
        "/etc/mig-resolve/mig-resolve.conf": "IgnoreRules=no-saved-layout\n",
    }.items():
        cluster.write(path, text)
        assert (report_of(cluster)["steps"], cluster.path(LAYOUT).exists()) == ([], False)
        cluster.remove(path)
    cluster.write("/etc/rc.local", "# nvidia-smi mig -cgi 9,9 -C\n")
    assert (report_of(cluster)["result"], cluster.path(LAYOUT).exists()) == ("unchanged", True)
    assert cluster.node_field("State") == "IDLE"


def test_users_get_the_node_only_after_its_selftest_has_passed(running, slurm):
    cluster = running(slurm, SWAPPED)
    scontrol(cluster, "State=DRAIN", "Reason=mig-resolve reslice: waiting")
    job = cluster.sbatch("--gres=gpu:1")
    cluster.settings(Mode="log")
    assert "the selftest failed" in reslice(cluster, "--selftest").stderr
    assert (job.state, "DRAIN" in cluster.node_field("State")) == ("PENDING", True)
    assert "No reservations" in cluster.run("scontrol show reservation").stdout

    cluster.settings()
    process = cluster.spawn([*RESLICE, "--yes", "--selftest"])
    read_until(process, "running the selftest")
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    assert job.state == "PENDING"
    done = reslice(cluster)
    assert (done.returncode, "running the selftest" in done.stderr) == (0, True), done
    wait_until(lambda: job.state == "COMPLETED")


def test_it_does_not_wait_for_its_own_job(running):
    cluster = running("22.05", SWAPPED)
    as_under_sudo = ["env", "-u", "SLURM_JOB_ID", *RESLICE, "--yes"]
    assert "would wait for itself" in cluster.srun(command=as_under_sudo, user="root", check=False).stderr


def test_the_wait_ends_at_ctrl_c_or_when_someone_resumes_the_node(running):
    cluster = running("22.05", SWAPPED)
    job = cluster.hold("--gres=gpu:1")
    process = cluster.spawn([*RESLICE, "--yes"])
    read_until(process, "waiting for 1 job")
    assert "another reslice is running" in reslice(cluster).stderr
    process.send_signal(signal.SIGINT)
    assert (process.wait(), job.state) == (130, "RUNNING")
    process = cluster.spawn([*RESLICE, "--yes"])
    read_until(process, "waiting for 1 job")
    scontrol(cluster, "State=RESUME")
    assert "someone has resumed node01" in process.communicate()[1]
    assert "DRAIN" not in cluster.node_field("State")


def test_after_each_failure_the_reason_says_how_to_go_on(running):
    cluster = running("22.05", SWAPPED)
    cluster.driver.fail_once("nvmlDeviceCreateGpuInstanceWithPlacement", nth=2)
    assert "the earlier layout was restored" in reslice(cluster).stderr
    assert shape(cluster.hardware) == shape(PAIR)

    cluster.driver.heal()
    cluster.driver.log_calls()
    cluster.driver.hang("nvmlGpuInstanceCreateComputeInstance")
    process = cluster.spawn([*RESLICE, "--yes"])
    wait_until(lambda: any("CreateComputeInstance" in call.function for call in cluster.driver.calls))
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    cluster.driver.heal()

    cluster.write("/run/broken", "")
    assert '"systemctl start slurmd" failed' in go_on(cluster).stderr
    cluster.remove("/run/broken")
    assert_in_service(cluster, go_on(cluster))
    assert shape(cluster.hardware) == shape(PAIR)[::-1]


@pytest.mark.parametrize(("slurm", "new"), [("22.05", SMALLER), ("24.11", SWAPPED)], ids=["types", "order"])
def test_under_autodetect_it_waits_until_slurmctld_knows_the_new_devices(running, slurm, new):
    gres = PAIR.gres(autodetect=True)
    cluster = running(slurm, new, nvml_plugin=True, gres_conf="AutoDetect=nvml\n", gres=gres)
    done = cluster.run(["mig-resolve", "reslice", NEW, "--yes"])
    if new == SWAPPED:
        assert "detected devices in their old order" in go_on(cluster).stderr
    do_as_told(cluster, done)
    done = go_on(cluster)
    assert done.returncode == 0, done
    device = cluster.hardware.devices[0 if new == SWAPPED else -1]
    kind = re.search(rf"gpu:({device.profile[:2]}[^:]*):", done.stdout.splitlines()[-1])[1]
    assert cluster.srun(f"--gres=gpu:{kind}:1")[0].devices == (device.uuid,)


@pytest.mark.not_on("22.05", **OLD_SLURM)
def test_an_unconfined_node_keeps_its_fixed_slices(running, slurm):
    cluster = running(slurm, layout({1: "dynamic"}), "none", hooks="all")
    done = reslice(cluster)
    assert (done.returncode, "ConstrainDevices=yes" in done.stderr) == (1, True)
    assert (shape(cluster.hardware), cluster.node_field("State")) == (shape(PAIR), "IDLE")


@pytest.mark.not_on("22.05", **OLD_SLURM)
def test_a_node_in_service_gets_dynamic_slices_and_goes_back(running, slurm):
    """As docs/dynamic.md says. slurmctld 24.11 crashes at its second start after a wrong step."""
    options = {"hooks": "all", "accounting": True, "slurm_conf": "MinJobAge=3000"}
    cluster = running(slurm, layout({1: "dynamic"}), "v2", **options)

    def edit(pattern, text):
        cluster.write(SLURM_CONF, re.sub(pattern, text, cluster.read(SLURM_CONF)))
        cluster.restart_slurmctld()
        cluster.restart_slurmctld()

    def finish(paused):
        (node_line,) = re.findall(r"(?m)^NodeName=node01 \.\.\. (Gres=.*)", paused.stdout)
        put_in_slurm_conf(cluster, re.findall(r"(?m)^(?!NodeName)\w+=.*", paused.stdout))
        edit(r"\bGres=\S+", node_line)
        done = go_on(cluster)
        assert done.returncode == 0, done.stdout + done.stderr

    finish(reslice(cluster))
    size = "--gres=gpu:H100_7g.80gb:1"  # The fixed slice had this Type.
    job = cluster.hold(size)
    assert slices_on(cluster)[job.held()[0].devices[0]] == "7g.80gb"
    job.cancel()
    waiting = cluster.sbatch(size, "--hold")

    cluster.write(NEW, layout({1: "{7g.80gb: 1}"}))
    early = reslice(cluster, "--no-wait")
    assert ("must forget the ended jobs" in early.stderr, "shard" in cluster.read(GRES_CONF)) == (True, True)
    assert f"Type H100_7g.80gb will be gone: {waiting.id} (user)" in " ".join(early.stdout.split())
    edit("MinJobAge=3000", "MinJobAge=2")
    finish(reslice(cluster))
    edit("MinJobAge=2", "MinJobAge=3000")
    waiting.cancel()
    edit(r"CliFilterPlugins=lua|PartitionName=migpad.*|,shard,migsize", "")
    cluster.remove(FILTER)
    cluster.run("scontrol reconfigure", check=True)
    assert ("shard" in cluster.read(GRES_CONF), len(cluster.srun(size)[0].devices)) == (False, 1)
    assert_every_device_binds(cluster)
