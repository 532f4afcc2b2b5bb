"""layout and make-caps against the stand-in driver. Its own state file says what came of them."""

import json
import os
import re
import signal
import stat
import subprocess
from dataclasses import replace

import pytest
from slicing import CHANGES, LAYOUT, changes, counts, layout, shape
from testnode import (
    A30,
    A100_40,
    H200,
    V100,
    Ci,
    Gpu,
    Hardware,
    Ids,
    Nvml,
    Slice,
    cap_file,
    cap_minor,
    wait_until,
)

pytestmark = pytest.mark.any_slurm

TWO = Hardware([Gpu(slices=[Slice("3g.40gb")] * 2), Gpu(slices=[Slice("7g.80gb")])])
SEVEN_EACH = layout(all="{1g.10gb: 7}")
ODD = Hardware(
    [
        Gpu(minor=2, slices=[Slice("3g.40gb", 2, start=0, cis=[Ci(1, 1), Ci(1, 2)]), Slice("1g.10gb+me", 9)]),
        Gpu(minor=0, card=A30, slices=[Slice("2g.12gb", 2, cis=[]), Slice("1g.6gb", 4, start=3)]),
        Gpu(minor=1, card=A100_40, slices=[Slice("1g.5gb", gi) for gi in (7, 8, 11, 13)]),
        Gpu(minor=3, card=A100_40, mig=True),
        Gpu(minor=4),
        Gpu(minor=5, card=V100),
    ]
)


def apply(node, *options, text=None):
    if text:
        node.write(LAYOUT, text)
    return node.run(["mig-resolve", "layout", "apply", *options])


def refusal(done):
    assert done.returncode == 1, done
    return done.stderr.splitlines()[-1]


@pytest.mark.parametrize(("slurm", "driver"), [("24.11", "570.86.15"), ("22.05", "470.57.02")])
def test_a_saved_layout_comes_back_with_its_places_and_ids(bare_node, slurm, driver):
    hardware = replace(ODD, driver=driver)
    if driver < "5":  # It cannot place compute instances, so their ids have no gaps.
        hardware = replace(hardware, gpus=[Gpu(2, [Slice("3g.40gb", cis=[Ci(1), Ci(2)])]), *ODD.gpus[1:]])
    node = bare_node(slurm, hardware)
    node.run("mig-resolve layout save", check=True)
    node.driver.reboot()
    assert node.run("mig-resolve layout show").returncode == 1
    assert apply(node).returncode == 0
    assert shape(node.hardware) == shape(hardware)
    assert all(node.path(file).is_char_device() for device in hardware.devices for file in device.files)

    node.driver.log_calls()
    assert apply(node).stdout == "the hardware already matches the layout\n"
    assert (changes(node), node.run("mig-resolve layout show").returncode) == ([], 0)


def test_only_gpus_that_differ_are_touched_and_a_dry_run_touches_none(bare_node):
    node = bare_node("22.05", TWO)
    tried = apply(node, "--dry-run", text=layout({0: "{3g.40gb: 1, 1g.10gb: 4}", 1: "{7g.80gb: 1}"}))
    assert "GPU 0: 2 x 3g.40gb -> 4 x 1g.10gb, 1 x 3g.40gb\nwould change 1 GPU\n" in tried.stdout
    assert changes(node) == []
    report = json.loads(apply(node, "--json").stdout)
    assert (report["changed"], [gpu["differs"] for gpu in report["gpus"]]) == (True, [True, False])
    assert counts(node.hardware) == {"3g.40gb": 1, "1g.10gb": 4, "7g.80gb": 1}
    assert node.hardware.gpus[1] == TWO.gpus[1]


@pytest.mark.parametrize("ids", Ids)
def test_every_boot_gives_the_same_ids(bare_node, ids):
    text = layout({0: "{3g.40gb: 1, 1g.10gb: 4}", 1: "[1g.20gb, 2g.20gb, 1g.10gb+me]"})
    node = bare_node("22.05", Hardware([replace(gpu, ids=ids) for gpu in TWO.gpus]))
    assert apply(node, text=text).returncode == 0
    first = shape(node.hardware)
    node.run("mig-resolve layout save /root/saved.yaml", check=True)
    for file in (LAYOUT, "/root/saved.yaml"):
        node.driver.reboot(keep_mode=False)
        apply(node, file)
        assert shape(node.hardware) == first


@pytest.mark.parametrize("ids", Ids)
def test_the_advice_on_other_ids_gives_a_gres_conf_that_outlasts_a_reboot(bare_node, ids):
    """The layout is from an equal node, whose card gave the id 4."""
    files = {
        "/etc/slurm/slurm.conf": "NodeName=node01 Gres=gpu:h100_2g.20gb:1",
        LAYOUT: layout(all="[{profile: 2g.20gb, start: 0, id: 4}]"),
    }
    hardware = Hardware([Gpu(slices=[Slice("2g.20gb", 6, start=0)], ids=ids)])
    node = bare_node("22.05", hardware, files=files)
    advice = apply(node).stderr
    assert ("other ids than the file gives" in advice, changes(node)) == (True, [])
    rebuild, gres_conf = re.findall(r'"(mig-resolve .*?)"', advice)
    node.run(f"{rebuild} && {gres_conf} > /tmp/new && mv /tmp/new /etc/slurm/gres.conf", check=True)
    node.run("mig-resolve layout save", check=True)
    node.driver.reboot()
    done = apply(node)
    assert done.stdout == "changed 1 GPU\ngres.conf matches the hardware\n"
    assert "other ids" not in done.stderr


def test_users_can_read_the_directory_that_save_makes(bare_node):
    node = bare_node("22.05", TWO)
    node.run("rm -rf /etc/mig-resolve; umask 077; mig-resolve layout save", check=True)
    assert node.run(["cat", LAYOUT], user="user").returncode == 0


def test_profiles_are_those_of_nvidias_table(bare_node):
    node = bare_node("22.05", Hardware([Gpu(card=H200), Gpu(card=V100)]))
    first, second = json.loads(node.run("mig-resolve layout profiles --json").stdout)["gpus"]
    assert (len(first["profiles"]), second["profiles"]) == (7, [])
    assert first["profiles"][2] == {
        "name": "1g.35gb",
        "id": 15,
        "memory_mib": 33280,
        "count": 4,
        "starts": [0, 2, 4, 6],
        "size": 2,
    }


def test_a_dry_run_says_what_it_could_not_verify(bare_node):
    node = bare_node("22.05", Hardware([Gpu()], profiles_need_mig=True))
    done = apply(node, "--dry-run", text=layout(all="{1g.5gb: 7}"))
    assert (done.returncode, "cannot verify the profiles for GPU 0" in done.stderr) == (0, True)


@pytest.mark.parametrize("card", [None, A30], ids=["gone", "replaced"])
def test_one_missing_card_does_not_leave_the_node_empty_at_boot(bare_node, card):
    node = bare_node("22.05", TWO)
    node.run("mig-resolve layout save", check=True)
    node.driver.replace(Hardware([Gpu(), *([Gpu(card=card)] if card else [])]))
    assert apply(node, LAYOUT).returncode == 1
    assert changes(node) == [], "a file that is named must fit as a whole"
    assert "so only GPU 0 got the new layout" in refusal(apply(node))
    assert shape(node.hardware)[0] == shape(TWO)[0]


def test_a_gpu_in_use_is_refused_before_any_is_changed(bare_node):
    node = bare_node("22.05", TWO)
    with node.driver.process_on(TWO.uuids[2]) as pid:
        for options in (["--dry-run"], []):
            assert f"GPU 1 is in use by process {pid};" in refusal(apply(node, *options, text=SEVEN_EACH))
        assert changes(node) == []
        assert apply(node, text=layout({0: "{1g.10gb: 7}"})).returncode == 0


def test_only_root_reads_or_changes_a_layout(bare_node):
    node = bare_node("22.05", TWO, files={LAYOUT: SEVEN_EACH})
    node.driver.reboot()
    for command in ("layout show", "layout apply", "make-caps"):
        assert refusal(node.run(f"mig-resolve {command}", user="user")).endswith("as root")
    assert "-: is empty" in refusal(node.run("mig-resolve layout apply - <&-"))


def test_a_mode_that_needs_a_reset_is_reported_and_the_next_run_goes_on(bare_node):
    node = bare_node("22.05", Hardware([Gpu(card=A30)]))
    assert (
        'pending until a reset, so the earlier layout was restored; reboot or run "nvidia-smi -r -i 0"'
        in (refusal(apply(node, text=layout(all="{2g.12gb: 1, 1g.6gb: 2}"))))
    )
    node.driver.reset_gpus()
    assert apply(node).returncode == 0
    sliced = shape(node.hardware)
    assert counts(node.hardware) == {"2g.12gb": 1, "1g.6gb": 2}

    assert "pending until a reset" in refusal(apply(node, text=layout(all=None)))
    assert shape(node.hardware) == sliced
    node.driver.reset_gpus()
    assert (apply(node).returncode, node.hardware.gpus[0].mig) == (0, False)


def test_a_mode_that_an_unlisted_client_holds_up_needs_no_reset(bare_node):
    node = bare_node("22.05", Hardware([Gpu()]), files={LAYOUT: layout(all="{7g.80gb: 1}")})
    with node.driver.process_on(node.hardware.uuids[0], kind="N"):
        assert "pending while another program has the GPU open" in refusal(apply(node))
    assert (apply(node).returncode, counts(node.hardware)) == (0, {"7g.80gb": 1})


def test_what_the_driver_does_not_list_is_not_saved_as_absent(bare_node):
    node = bare_node("22.05", TWO)
    for function, error, words in (
        (
            "nvmlGpuInstanceGetComputeInstanceProfileInfo",
            Nvml.NOT_SUPPORTED,
            "list compute instance 0 of GPU 0",
        ),
        ("nvmlDeviceGetGpuInstanceProfileInfo", Nvml.NOT_SUPPORTED, "list GPU 0 instance 1"),
        ("nvmlDeviceGetGpuInstancePossiblePlacements", Nvml.FUNCTION_NOT_FOUND, "upgrade the driver"),
    ):
        node.driver.heal()
        node.driver.fail(function, error)
        assert words in refusal(node.run("mig-resolve layout save -"))


def test_slices_found_not_to_fit_once_mig_is_on_turn_it_off_again(bare_node):
    node = bare_node("22.05", Hardware([Gpu()], profiles_need_mig=True))
    assert 'no profile "1g.5gb", so the earlier' in refusal(apply(node, text=layout(all="{1g.5gb: 7}")))
    assert not node.hardware.gpus[0].mig


def test_what_cannot_be_restored_is_left_in_a_file_that_restores_it(bare_node):
    node = bare_node("22.05", TWO)
    node.driver.fail("nvmlDeviceCreateGpuInstanceWithPlacement", gpu=1)
    message = refusal(apply(node, text=SEVEN_EACH))
    assert (
        "GPU 1 could not be restored (the earlier layout is in /run/slurm-mig-prolog/previous-layout"
        in message
    )
    assert shape(node.hardware)[0] == shape(TWO)[0]
    node.driver.heal()
    apply(node, "/run/slurm-mig-prolog/previous-layout.yaml")
    assert shape(node.hardware) == shape(TWO)


# The command again and again in one interpreter, whose start would take most of the time.
REPEATER = """
import contextlib, io, json, sys, pynvml
from slurm_mig_prolog.cli.main import main
for line in sys.stdin:
    said = io.StringIO()
    with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
        status = main(line.split())
    print(json.dumps([status, said.getvalue()]), flush=True)
"""


@pytest.mark.parametrize(
    ("gpus", "new", "chosen"),
    [
        ([Gpu(card=A30, slices=[Slice("2g.12gb", 2)])], {0: "{4g.24gb: 1}"}, ("nvml",)),
        ([Gpu(), *TWO.gpus[1:], Gpu(slices=[Slice("4g.40gb")])], {0: "[7g.80gb]", 1: None, 2: "[]"}, CHANGES),
    ],
    ids=["every call", "every change to three GPUs"],
)
def test_a_fault_at_each_driver_call_in_turn_loses_nothing(bare_node, gpus, new, chosen):
    before = Hardware(gpus)
    node = bare_node("24.11", before, files={LAYOUT: layout(new)})
    with node.spawn(["/opt/mig/bin/python", "-c", REPEATER], stdin=subprocess.PIPE) as repeater:

        def attempt():
            print("layout apply", file=repeater.stdin, flush=True)
            return json.loads(repeater.stdout.readline())

        assert attempt()[0] == 0
        calls, after, restored = node.driver.calls, shape(node.hardware), 0
        assert all(old != new for old, new in zip(shape(before), after))
        node.driver.log_calls(False)
        for nth, (function, _, _) in enumerate(calls, 1):
            # Most calls only ask for one more profile, so every fifth of those will do.
            is_sampled = nth % 5 == 0 or any(word in function for word in CHANGES)
            if not any(word in function for word in chosen) or ("ProfileInfo" in function and not is_sampled):
                continue
            if shape(node.hardware) != shape(before):
                node.driver.replace(before)
            node.driver.heal()
            node.driver.fail_once("*", Nvml.UNKNOWN, nth)
            status, said = attempt()
            for gpu, old, new, now in zip(before.gpus, shape(before), after, shape(node.hardware)):
                allowed = [new] if not status else [old] if gpu.slices else [old, new]
                assert now in allowed, (nth, function, said)
            assert status == 0 or "Unknown Error" in said or "cannot tell" in said, (nth, function, said)
            if any(word in function for word in CHANGES):
                assert re.search("so the earlier layout was restored|so only GPU 0 got", said)
                restored += 1
    assert restored >= 4


@pytest.mark.parametrize(
    ("function", "nth"),
    [("nvmlGpuInstanceDestroy", 1), ("nvmlGpuInstanceCreateComputeInstance", 3)],
    ids=["destroying", "creating"],
)
def test_the_next_run_finishes_a_killed_one(bare_node, function, nth):
    node = bare_node("22.05", TWO, files={LAYOUT: SEVEN_EACH})
    node.driver.hang(function, nth)
    process = node.spawn(["mig-resolve", "layout", "apply"])
    wait_until(lambda: changes(node).count(function) == nth)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    assert counts(node.hardware) not in (counts(TWO), {"1g.10gb": 14})
    node.driver.heal()
    assert (apply(node).returncode, counts(node.hardware)) == (0, {"1g.10gb": 14})


def test_a_second_run_waits_for_the_first(bare_node):
    node = bare_node("22.05", TWO, files={LAYOUT: SEVEN_EACH})
    node.driver.hang("nvmlGpuInstanceDestroy")
    first = node.spawn(["mig-resolve", "layout", "apply"])
    wait_until(lambda: "nvmlGpuInstanceDestroy" in changes(node))
    second = node.spawn(["mig-resolve", "layout", "apply"])
    assert "waiting for another layout apply" in second.stderr.readline()
    node.driver.heal()
    assert first.communicate()[0] == "changed 2 GPUs\n"
    assert second.communicate()[0] == "the hardware already matches the layout\n"


def test_save_keeps_the_old_file_and_a_snapshot_replays_show(bare_node):
    node = bare_node("22.05", TWO, files={LAYOUT: SEVEN_EACH + "# private\n"})
    node.run("mig-resolve snapshot > /tmp/node.json", check=True)
    live = node.run("mig-resolve layout show")
    kept = json.loads(node.run("mig-resolve layout save --json").stdout)["kept"]
    assert node.read(kept) == SEVEN_EACH + "# private\n"
    assert "private" not in node.read("/tmp/node.json")
    node.driver.unload()
    replayed = node.run("mig-resolve --snapshot /tmp/node.json layout show", user="user")
    assert (replayed.returncode, replayed.stdout) == (1, live.stdout)
    assert "GPU 1: 1 x 7g.80gb -> 7 x 1g.10gb" in live.stdout


def test_make_caps_makes_and_fixes_the_files_by_procfs(bare_node):
    node = bare_node("22.05", TWO)
    node.remove("/dev/nvidia-caps")
    assert node.run("umask 077; mig-resolve make-caps").stdout == "/dev/nvidia-caps: 8 created, 0 fixed\n"
    path = cap_file(1, 0, 0)
    node.run(f"rm {path}; mknod {path} c 234 {cap_minor(1, 0, 0)}; chmod 666 /dev/nvidia-caps", check=True)
    assert json.loads(node.run("mig-resolve make-caps --json").stdout)["mended"] == ["/dev/nvidia-caps", path]
    directory = node.path("/dev/nvidia-caps")
    assert stat.S_IMODE(directory.stat().st_mode) == 0o755
    assert {file.name: (file.stat().st_rdev, file.stat().st_mode) for file in directory.iterdir()} == {
        f"nvidia-cap{minor}": (os.makedev(511, minor), stat.S_IFCHR | (0o400 if minor == 1 else 0o444))
        for minor in (1, 2, 12, 13, 21, 22, 138, 139)
    }

    node.remove(path)
    access = "/proc/driver/nvidia/capabilities/gpu1/mig/gi0/ci0/access"
    node.write(access, node.read(access).replace("Modify: 1", "Modify: 0"))
    assert f"{path} is missing, but the driver forbids" in refusal(node.run("mig-resolve make-caps"))
    assert not node.path(path).exists()


def test_a_gpu_that_a_job_holds_is_refused_though_no_process_uses_it(boot):
    cluster = boot("22.05", hardware=TWO)
    job = cluster.hold("--gres=gpu:H100_7g.80gb:1")
    assert f"GPU 1 is held by job {job.id};" in refusal(apply(cluster, text=SEVEN_EACH))
    assert "this machine is node01, not node02" in apply(cluster, "--node=node02").stderr
    cluster.run("scontrol update NodeName=node01 State=DRAIN Reason=test", check=True)
    done = apply(cluster, text=layout({0: "{1g.10gb: 7}"}))
    assert (done.returncode, "slurmd still has the old devices" in done.stderr) == (0, True)

    def spares_the_job():
        # By these lines the job's index is a slice of GPU 0. slurmd tells its start in whole seconds.
        cluster.rewrite(gres_conf=cluster.hardware.gres_conf(), gres=cluster.hardware.gres())
        cluster.write(LAYOUT, layout({1: "{1g.10gb: 7}"}))
        return f"GPU 1 may be held by job {job.id};" in apply(cluster, "--dry-run").stderr

    wait_until(spares_the_job)
    cluster.stop_slurmctld()
    cluster.settings(Timeout=1)
    assert "which GPUs they hold is unknown" in refusal(apply(cluster, text=layout({0: "{7g.80gb: 1}"})))
    assert counts(cluster.hardware) == {"1g.10gb": 7, "7g.80gb": 1}


def test_list_draws_the_slices_in_the_order_of_layout_show(bare_node):
    node = bare_node("24.11", Hardware([Gpu(mig=True)]))
    slices = "[{profile: 3g.40gb, start: 4}, {profile: 2g.20gb, start: 2}, 1g.10gb]"
    node.run(
        "mig-resolve layout apply -", input=f"version: 1\ngpus: [{{gpu: 0, slices: {slices}}}]", check=True
    )
    node.run("mig-resolve layout save", check=True)
    for command in ("layout show", "list"):
        bar = node.run(f"mig-resolve {command}").stdout.splitlines()[0]
        assert re.findall(r"\dg\.\d+gb", bar) == ["1g.10gb", "2g.20gb", "3g.40gb"], command
