"""check against real Slurm: what it says that Slurm refuses, Slurm refuses."""

import json

import pytest
from testnode import H100_NVL, BootError, Gpu, Hardware, JobFailed, Slice, wait_until
from unit.fakes import command
from unit.healthy import CAP, FIRST, GRES, SECOND, SMALL, WHOLE

SHARDS = {"slurm_conf": "GresTypes=gpu,shard"}


def files(second=SECOND, *more, **options):
    return {
        "hardware": SMALL,
        "gres": GRES,
        "gres_conf": "\n".join([FIRST, second, WHOLE, *more, ""]),
        **options,
    }


def rules(cluster, severity="error", **options):
    done = cluster.run(["mig-resolve", "check", "--json", "--severity", severity], **options)
    return {finding["rule"] for finding in json.loads(done.stdout)["findings"]}


def boots(cluster):
    try:
        cluster.start()
    except BootError:
        return False
    return True


REFUSED = [
    ("syntax", files(SECOND, "GPU two")),
    ("unknown-key", files(SECOND + " UniqueId=MIG-1")),
    ("wrapped-line", files(SECOND.replace(" Mul", "\nMul"))),
    ("bad-record", files(SECOND + " Count=2")),
    ("syntax", files(slurm_conf="GPU nodes")),
    ("syntax", files(cgroup_conf="\ufeff# Slurm\n")),
    ("syntax", files(cgroup_conf="ConstrainDevices=on\n")),
    ("unknown-key", files(cgroup_conf="ConstrainDevice=yes\n")),
    ("bad-links", files(SECOND + " Links=0,-1,,0")),
    (
        "autodetect-conflict",
        files(SECOND, "NodeName=node01 AutoDetect=nvml", "NodeName=node01 AutoDetect=off"),
    ),
    ("bad-record", files(gres_conf=WHOLE.replace("File", "MultipleFiles"), gres="gpu:h100:1")),
    ("bad-record", files(gres_conf="AutoDetect=nvml\nName=gpu\nName=gpu\n", gres="gpu:3", nvml_plugin=True)),
    ("mixed-flags", files(SECOND + " Flags=no_gpu_env")),
    ("duplicate-device", files(SECOND, WHOLE, gres=GRES[:-1] + "2")),
    ("autodetect-missing", files(gres_conf="AutoDetect=nvml\n")),
    ("shared-count", files(gres_conf=f"{WHOLE}\nName=shard Count=3\n", gres="gpu:h100:1,shard:4", **SHARDS)),
    ("count-mismatch", files("")),
    ("mixed-types", files(gres="gpu:h100_3g_40gb:2,gpu:1")),
    ("mixed-types", files(SECOND.replace("Type=h100_3g_40gb ", ""))),
    ("letter-case", files(SECOND.replace("h100", "H100"))),
    ("letter-case", files(SECOND.replace("=gpu", "=GPU"))),
    ("count-mismatch", files(gres_conf="AutoDetect=nvml\n", gres="gpu:3g:2,gpu:a100:1", nvml_plugin=True)),
    (
        "shared-file-unlisted",
        files(
            gres_conf=f"{WHOLE}\nName=shard Count=4 File=/dev/nvidia0\n", gres="gpu:h100:1,shard:4", **SHARDS
        ),
    ),
]


# Only a rule's first case also runs on the oldest Slurm.
LATER = pytest.mark.not_on("22.05", reason="the rule's first case has run there")
NAMES = [rule for rule, _ in REFUSED]
CASES = [pytest.param(*case, marks=[LATER] * (case[0] in NAMES[:at])) for at, case in enumerate(REFUSED)]


@pytest.mark.parametrize(("rule", "options"), CASES)
def test_slurm_refuses_what_check_says_it_will(boot, slurm, rule, options):
    cluster = boot(slurm, start=False, **options)
    assert (rules(cluster), boots(cluster)) == ({rule}, False)


@pytest.mark.parametrize(
    ("cores", "resources"), [("0-7", "Sockets=2 CoresPerSocket=56"), ("0-55", "Sockets=4 CoresPerSocket=28")]
)
def test_cores_off_a_socket_are_an_error_just_where_slurm_refuses_them(boot, slurm, cores, resources):
    cluster = boot(slurm, start=False, **files(f"{SECOND} Cores={cores}", resources=resources))
    found = {rule for rule in rules(cluster, "note") if "cores" in rule}
    assert found == {"cores-after-upgrade" if boots(cluster) else "cores-off-socket"}


def test_a_detected_type_is_an_error_just_where_this_slurm_has_another_name(boot, slurm):
    options = files(gres_conf="AutoDetect=nvml\n", gres="gpu:1g.11gb:1", nvml_plugin=True)
    options["hardware"] = Hardware([Gpu(card=H100_NVL, slices=[Slice("1g.12gb")])])
    cluster = boot(slurm, start=False, **options)
    assert (rules(cluster), boots(cluster)) == (
        (set(), True) if slurm == "22.05" else ({"count-mismatch"}, False)
    )


def test_cores_past_the_last_are_refused_from_24_11(boot, slurm):
    cluster = boot(slurm, start=False, **files(f"{SECOND} Cores=112-167"))
    assert (rules(cluster), boots(cluster)) == ((set(), True) if slurm == "22.05" else ({"bad-cores"}, False))


def test_a_missing_nvml_link_is_reported_just_where_slurm_needs_it(boot, slurm):
    cluster = boot(slurm, start=False, **files(gres_conf="AutoDetect=nvml\n", gres="gpu:3", nvml_plugin=True))
    cluster.remove("/usr/lib/libnvidia-ml.so")
    assert ("nvml-library" in rules(cluster, "warning")) == (not boots(cluster)) == (slurm == "22.05")


@pytest.mark.parametrize("nvml_plugin", [False, True])
def test_autodetect_beside_listed_slices_is_an_error_just_where_slurmd_stops(boot, slurm, nvml_plugin):
    """Without a device cgroup, tasks would be refused too: that is autodetect-unbound."""
    cluster = boot(slurm, "v2", start=False, **files(SECOND, "AutoDetect=nvml", nvml_plugin=nvml_plugin))
    stops = slurm == "24.11" and not nvml_plugin
    assert (rules(cluster), boots(cluster)) == (({"autodetect-missing"}, False) if stops else (set(), True))


@pytest.mark.not_on("22.05", reason="22.05 cannot mix shards with MultipleFiles at all")
def test_a_shard_line_cannot_name_one_of_multiple_files(boot, slurm):
    options = files(SECOND, f"Name=shard Count=4 File={CAP}22", gres=f"{GRES},shard:4", **SHARDS)
    cluster = boot(slurm, start=False, **options)
    assert (rules(cluster), boots(cluster)) == ({"shared-file-unlisted"}, False)


def test_gres_types_in_capitals_lose_the_gpus(boot, slurm):
    cluster = boot(slurm, **files(slurm_conf="GresTypes=GPU"))
    assert (rules(cluster), cluster.node_field("Gres")) == ({"gres-types"}, "(null)")


def test_a_task_prolog_that_users_cannot_run_fails_every_task(boot, slurm):
    script = {"/etc/slurm/site.sh": "#!/bin/sh\n"}
    cluster = boot(slurm, **files(slurm_conf="TaskProlog=/etc/slurm/site.sh", files=script))
    cluster.run("chmod 700 /etc/slurm/site.sh", check=True)
    assert rules(cluster) == {"broken-task-prolog"}
    assert cluster.srun(check=False) == []


def test_a_line_without_a_name_stops_neither_slurm_nor_a_task(boot, slurm):
    cluster = boot(slurm, "v2", **files(f"NodeName=node01 File=/dev/nvidia1\n{SECOND}"))
    assert rules(cluster, "warning") == {"nameless-line"}
    assert cluster.srun("--gres=gpu:h100:1")[0].devices == (SMALL.uuids[2],)


def test_a_count_that_is_too_low_is_a_warning_and_drains_nothing(boot):
    cluster = boot("24.11", "v2", **files(gres=GRES.replace(":2", ":1")))
    assert (rules(cluster), rules(cluster, "warning")) == (set(), {"uncounted-device"})
    cluster.run("mig-health-check", check=True)
    assert cluster.node_field("State") == "IDLE"
    (task,) = cluster.srun("--gres=gpu:h100_3g_40gb:1")
    assert task.devices == (SMALL.uuids[0],)


def test_slices_under_another_name_are_granted_but_get_no_uuid(boot):
    gres_conf = f"Name=mig File={CAP}[12,21]\n{WHOLE}\n"
    options = files(gres_conf=gres_conf, gres="mig:2,gpu:h100:1", slurm_conf="GresTypes=gpu,mig")
    cluster = boot("24.11", "v2", **options)
    assert (rules(cluster), rules(cluster, "warning")) == (set(), {"other-gres-name"})
    (task,) = cluster.srun("--gres=mig:1")
    assert (task.devices, task.reachable) == ((), {SMALL.uuids[0]})


def test_shards_are_an_error_just_where_they_break_multiple_files(boot, slurm):
    cluster = boot(slurm, "v2", hooks=None, **files(gres=f"{GRES},shard:3", **SHARDS))
    tasks = cluster.srun("--gres=gpu:h100:1", "--immediate=2", check=False, timeout=20)
    works = [task.reachable for task in tasks] == [{SMALL.uuids[2]}]
    assert ("shared-multiple-files" in rules(cluster)) == (not works) == (slurm == "22.05")


def test_the_cgroup_denies_a_parent_that_only_another_line_has(boot, slurm):
    cluster = boot(slurm, "v2", hooks=None, **files(SECOND.replace("/dev/nvidia0,", "")))
    cluster.hold("--gres=gpu:h100_3g_40gb:1")
    with pytest.raises(JobFailed, match="parent-is-denied"):
        cluster.srun(
            "--gres=gpu:h100_3g_40gb:1",
            command=f"test -r {CAP}22; test -r /dev/nvidia0 || ls parent-is-denied",
        )
    assert rules(cluster) == {"parent-denied"}


def test_a_node_is_watched_from_health_to_a_reboot(boot):
    cluster = boot("24.11", "v2", **files())
    assert rules(cluster, "warning") == rules(cluster, "warning", user="user") == set()
    in_job = cluster.srun("--gres=gpu:1", command=["mig-resolve", "check"], check=False)
    assert (in_job.returncode, "outside any job" in in_job.stdout) == (3, True)

    cluster.run(f"chmod 400 {CAP}13", check=True)
    assert rules(cluster) == rules(cluster, user="user") == {"unreadable-file"}
    cluster.remove(f"{CAP}13")
    assert rules(cluster) == {"missing-file"}
    cluster.driver.reboot()
    assert rules(cluster) == {"no-instances"}
    cluster.driver.unload()
    assert rules(cluster) == {"not-checked"}


def test_an_edited_file_is_reported_until_slurmd_loads_it(boot, slurm):
    cluster = boot(slurm, "v2", **files())

    def edited_and_reported():
        # slurmd tells its start in whole seconds.
        cluster.run("echo >> /etc/slurm/gres.conf", check=True)
        return rules(cluster, "warning", env={"TZ": "Asia/Tokyo"}) == {"stale-slurmd"}

    wait_until(edited_and_reported)
    if slurm == "22.05":
        cluster.restart_slurmd()
    else:
        cluster.run("scontrol reconfigure", check=True)
    wait_until(lambda: rules(cluster, "warning") == set())


def test_a_configless_or_dynamic_node_is_healthy(boot, slurm):
    assert rules(boot(slurm, "v2", **files(configless=True, dynamic=True)), "warning") == set()


def test_a_snapshot_gives_the_same_findings_and_holds_no_script(boot, tmp_path):
    script = {"/etc/slurm/site.sh": "#!/bin/sh\nTOKEN=hunter2\n/opt/mig/bin/mig-task-prolog\n"}
    options = files(
        SECOND + " UniqueId=1 Cores=0-7",
        slurm_conf="TaskProlog=/etc/slurm/site.sh",
        files=script,
        cgroup_conf="\ufeffConstrainDevices=yes\n",
    )
    cluster = boot(start=False, **options)
    snapshot = tmp_path / "node.json"
    snapshot.write_text(cluster.run("mig-resolve snapshot", check=True).stdout)
    live = cluster.run("mig-resolve check")
    assert command("check", "--snapshot", snapshot)[:2] == (live.returncode, live.stdout)
    assert "hunter2" not in snapshot.read_text()
    assert "task-prolog]" not in live.stdout

    local = tmp_path / "slurm.conf"
    local.write_text(cluster.read("/etc/slurm/slurm.conf").replace("site.sh", "new.sh"))
    (tmp_path / "gres.conf").write_text(files(SECOND.replace("nvidia0", "nvidia1"))["gres_conf"])
    tried = command("check", "--snapshot", snapshot, "--slurm-conf", local, "--severity=error")
    assert tried.out.splitlines()[1:] == [f"    {SECOND}", "node01: 1 error"]
    assert tried.out.startswith(f"{tmp_path}/gres.conf:2: error: the caps belong to /dev/nvidia0")
