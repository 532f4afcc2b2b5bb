"""setup on bare nodes, and docs/first-node.md followed to a bound job."""

import json
import os
import re

from slicing import LAYOUT, changes, counts, layout, on_terminal
from testnode import A30, V100, Gpu, Hardware, Slice, wait_until
from testnode.product import CHECKOUT

SLURM_CONF, CGROUP_CONF, GRES_CONF = (f"/etc/slurm/{name}.conf" for name in ("slurm", "cgroup", "gres"))
NEW = "/root/layout.yaml"
BARE = Hardware([Gpu(), Gpu()])
HALVES = layout(all="{3g.40gb: 2}")
HOOKS = [
    "TaskProlog=/opt/mig/bin/mig-task-prolog",
    "Prolog=/opt/mig/bin/mig-prolog",
    "Epilog=/opt/mig/bin/mig-prolog",
    "HealthCheckProgram=/opt/mig/bin/mig-health-check",
    "HealthCheckInterval=300",
]

PAGE = (CHECKOUT / "docs/first-node.md").read_text()
# What differs between the page's cluster and the test node.
LOCAL_VALUES = {"head01": "node01", "SlurmUser=slurm": "SlurmUser=root", "ck/cgroup": "ck/linuxproc"}
LOCAL_LINES = "MpiDefault=none\nMailProg=/bin/true\nSlurmdParameters=config_overrides\n"
SLURMDBD = """\
mariadb-install-db --user=root --datadir=/run/db > /dev/null
echo 'CREATE USER slurm@localhost;' > /run/db.sql
echo 'GRANT ALL ON *.* TO slurm@localhost;' >> /run/db.sql
mariadbd --no-defaults --user=root --datadir=/run/db --socket=/run/db.sock --bind-address=127.0.0.1 \
    --init-file=/run/db.sql &
until test -S /run/db.sock -a -S /run/munge/munge.socket.2; do sleep 0.1; done
exec slurmdbd -D
"""
SLURMDBD_CONF = """\
DbdHost=node01
SlurmUser=root
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=slurm
"""


def blocks(language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", PAGE)


def on_test_node(slurm_conf):
    for theirs, ours in LOCAL_VALUES.items():
        slurm_conf = slurm_conf.replace(theirs, ours)
    return slurm_conf + LOCAL_LINES


def setup(node, *options):
    done = node.run(["mig-resolve", "setup", NEW, "--yes", "--json", *options], check=True)
    return json.loads(done.stdout)


def follow_the_page(boot, slurm, packages=()):
    """Up to the start of the daemons."""
    cluster = boot(slurm, "v2", hardware=BARE, start=False, packages=packages, files={NEW: blocks("yaml")[0]})
    slurm_conf, cgroup_conf, _ = blocks("ini")
    before = re.sub(
        r"(?m) Gres=\S+|^(GresTypes|TaskPlugin|\w*Prolog|Epilog|HealthCheck\w+)=.*\n", "", slurm_conf
    )
    cluster.write(SLURM_CONF, on_test_node(before))
    cluster.write(CGROUP_CONF, cluster.read(CGROUP_CONF).replace("ConstrainDevices=yes\n", ""))
    cluster.remove(GRES_CONF, "/dev/nvidia-caps")
    cluster.run(re.search(r"ln -s /opt/mig/.*", (CHECKOUT / "README.md").read_text())[0], check=True)
    for block in blocks("console"):
        command, output = block.removeprefix("# ").split("\n", 1)
        assert cluster.run(command, check=True).stdout == output
    assert set(re.findall(r"(?m)^\w+=.*", output)) < set((slurm_conf + cgroup_conf).splitlines())
    cluster.write(SLURM_CONF, on_test_node(slurm_conf))
    cluster.write(CGROUP_CONF, cluster.read(CGROUP_CONF) + cgroup_conf)
    return cluster


def test_the_first_page_of_the_manual_ends_in_a_healthy_node_and_a_bound_job(boot, slurm):
    cluster = follow_the_page(boot, slurm)
    cluster.start()
    cluster.run("scontrol update NodeName=node01 State=DRAIN Reason=new", check=True)
    check, resume, srun = re.findall(r"(?m)^    (\w.*)", re.sub(r"(?ms)^```.*?^```", "", PAGE))
    checked = cluster.run(check)
    notes_about_slurm = ["slurm-mig-fault"] if slurm == "22.05" else []
    assert (checked.returncode, re.findall(r"(?m)\[([a-z-]+)\]$", checked.stdout)) == (0, notes_about_slurm)
    cluster.run(resume, check=True)
    bound = cluster.run(srun, user="user", check=True).stdout.strip()
    assert bound in [device.uuid for device in cluster.hardware.devices if device.profile == "2g.20gb"]
    again = setup(cluster, "--gres-conf", GRES_CONF)
    assert (again["result"], again["slurm_conf"], again["cgroup_conf"]) == ("unchanged", [], [])


def test_the_pages_billing_weights_charge_each_size(boot):
    # In Debian's later releases slurmdbd stops at its first query, with MariaDB's error 5027.
    cluster = follow_the_page(boot, "22.05", ("slurmdbd", "mariadb-server"))
    slurm_conf, _, billing = blocks("ini")
    cluster.write(SLURM_CONF, on_test_node(re.sub(r"PartitionName.*\n", "", slurm_conf) + billing))
    cluster.write("/etc/slurm/slurmdbd.conf", SLURMDBD_CONF, 0o600)
    cluster.node.daemon("slurmdbd", ["bash", "-ec", SLURMDBD])
    start_slurmctld = cluster.start_slurmctld

    def start_after_slurmdbd():
        wait_until(lambda: cluster.run("sacctmgr show cluster").returncode == 0)
        start_slurmctld()

    cluster.start_slurmctld = start_after_slurmdbd
    cluster.start()
    for request in ("gpu:h100_1g.10gb:2", "gpu:h100_2g.20gb:1", "gpu:h100_3g.40gb:1", "gpu:1"):
        cluster.srun(f"--gres={request}")

    def bills():
        return re.findall(r"billing=(\d+)", cluster.run("sacct -aXP -o AllocTRES").stdout)

    wait_until(lambda: len(bills()) == 4)
    assert bills() == ["20", "20", "40", "10"]


# It installs and starts a database, which takes too long for every run.
test_the_pages_billing_weights_charge_each_size.__test__ = "WITH_SLURMDBD" in os.environ


def test_the_printed_commands_enable_the_units(bare_node):
    node = bare_node("22.05", BARE, packages=("systemd",), files={NEW: HALVES})
    printed = node.run(f"mig-resolve setup {NEW} --yes", check=True).stdout
    node.run(["sh", "-ec", re.search(r"(?s)back at boot:\n(.*?)\n\n", printed)[1]], check=True)
    assert node.run("systemctl is-enabled mig-resolve-layout mig-resolve-caps").stdout == "enabled\n" * 2
    assert node.run("/usr/local/bin/mig-resolve make-caps").returncode == 0
    assert setup(node)["units"] == []


def test_without_slurms_files_it_prints_every_line(bare_node):
    node = bare_node("22.05", Hardware([Gpu(), Gpu(card=V100)]), files={NEW: HALVES})
    report = setup(node)
    assert report["gres"] == "gpu:h100_3g.40gb:2,gpu:v100:1"
    assert (
        report["gres_conf"]
        == re.sub(
            r"(?<=Type=)\w+", lambda kind: kind[0].lower(), node.hardware.gres_conf("node01")
        ).splitlines()
    )
    node_line = f"NodeName=node01 Gres={report['gres']}"
    assert report["slurm_conf"] == [node_line, "GresTypes=gpu", *HOOKS, "TaskPlugin=task/cgroup"]
    assert report["cgroup_conf"] == ["ConstrainDevices=yes"]


def test_its_lines_keep_what_the_site_has(bare_node):
    slurm_conf = (
        "GresTypes=nic\nTaskPlugin=task/affinity\nProlog=/bin/true\n"
        "NodeName=node[00-03] NodeAddr=127.0.0.[1-4] CPUs=4 Gres=gpu:2,nic:1\n"
    )
    files = {NEW: HALVES, SLURM_CONF: slurm_conf, GRES_CONF: "Name=gpu File=/dev/nvidia[0-1]\nName=nic\n"}
    node = bare_node("22.05", BARE, files=files)
    report = setup(node, "--gres-conf", GRES_CONF)
    assert report["slurm_conf"] == [
        "NodeName=node01 NodeAddr=127.0.0.2 CPUs=4 Gres=gpu:h100_3g.40gb:4,nic:1",
        "GresTypes=gpu,nic",
        HOOKS[0],
        *HOOKS[2:],
        "TaskPlugin=task/affinity,task/cgroup",
    ]
    assert report["notes"] == ["Keep Prolog=/bin/true. Make that script call /opt/mig/bin/mig-prolog."]
    assert node.read(GRES_CONF) == node.hardware.gres_conf().replace("H100", "h100") + "Name=nic\n"
    assert node.read(SLURM_CONF) == slurm_conf


def test_the_lines_for_the_health_check_lift_our_drain_after_a_repair(boot):
    hardware = Hardware([Gpu(slices=[Slice("3g.40gb")] * 2)])
    own = "HealthCheckInterval=0\nHealthCheckNodeState=NONDRAINED_IDLE,ALLOC"
    cluster = boot("24.11", "v2", hardware=hardware, hooks="all", slurm_conf=own, start=False)
    cluster.write(NEW, HALVES)
    lines = setup(cluster)["slurm_conf"]
    assert lines == [*HOOKS[3:], "HealthCheckNodeState=IDLE,ALLOC"]
    cluster.rewrite(slurm_conf="\n".join(lines).replace("=300", "=1"))
    cluster.start()
    cluster.driver.destroy(0, 2)
    job = cluster.sbatch("--gres=gpu:2")
    wait_until(lambda: "DRAIN" in cluster.node_field("State") and job.state == "PENDING", "the drain")
    cluster.run("mig-resolve layout apply", check=True)
    wait_until(lambda: "DRAIN" not in cluster.node_field("State"), "the drain to be lifted")
    job.make_eligible()
    assert set(job.wait()[-1].devices) == set(cluster.hardware.uuids)


def test_a_sites_own_health_check_stays(bare_node):
    node = bare_node("22.05", BARE, files={NEW: HALVES, "/usr/sbin/nhc": "#!/bin/sh\n"})
    node.write("/etc/site-check", "#!/bin/sh\n/opt/mig/bin/mig-health-check\n")
    for program, advice in (("/usr/sbin/nhc", "contrib/nhc."), ("/etc/site-check", "")):
        node.write(SLURM_CONF, f"HealthCheckProgram={program}\nHealthCheckInterval=60\n")
        report = setup(node, "--dry-run")
        assert [line for line in report["slurm_conf"] if "Health" in line] == []
        notes = [note for note in report["notes"] if "Health" in note]
        assert [note.endswith(advice) for note in notes] == [True] * bool(advice)


def test_the_hooks_keep_a_link_that_leads_to_the_release(bare_node):
    node = bare_node("22.05", BARE, files={NEW: HALVES})
    node.run("ln -s mig /opt/current; ln -s /opt/current/bin/mig-resolve /usr/local/bin/", check=True)
    printed = node.run(f"/usr/local/bin/mig-resolve setup {NEW} --dry-run").stdout
    assert "\nTaskProlog=/opt/current/bin/mig-task-prolog\n" in printed


def test_nothing_changes_in_a_dry_run_or_without_a_yes(bare_node):
    node = bare_node("22.05", BARE, files={NEW: HALVES})
    planned = setup(node, "--dry-run", "--gres-conf", GRES_CONF)
    assert node.run(f"mig-resolve setup {NEW} <&-").returncode == 2
    assert (changes(node), node.path(LAYOUT).exists(), node.path(GRES_CONF).exists()) == ([], False, False)
    assert setup(node, "--gres-conf", GRES_CONF) == {**planned, "result": "changed"}


def test_a_slurm_file_that_cannot_be_read_stops_it_before_any_change(bare_node):
    files = {NEW: HALVES, SLURM_CONF: "NodeName=node01\n", CGROUP_CONF: "Include /no/such.conf\n"}
    node = bare_node("22.05", BARE, files=files)
    done = node.run(f"mig-resolve setup {NEW} --yes")
    assert (done.returncode, "cgroup.conf:1" in done.stderr, changes(node)) == (1, True, [])


def test_a_second_run_changes_nothing(bare_node):
    node = bare_node("22.05", BARE, files={NEW: HALVES})
    first = setup(node, "--gres-conf", GRES_CONF)
    node.driver.log_calls()
    second = setup(node, "--gres-conf", GRES_CONF)
    assert (second["steps"], second["slurm_conf"], changes(node)) == ([], first["slurm_conf"], [])


def test_it_goes_on_after_the_reset_that_a_card_needs(bare_node):
    node = bare_node("22.05", Hardware([Gpu(card=A30)]), files={NEW: layout(all="{1g.6gb: 4}")})
    stopped = node.run(f"mig-resolve setup {NEW} --yes")
    assert (stopped.returncode, "pending until a reset" in stopped.stderr) == (1, True)
    node.driver.reset_gpus()
    assert (setup(node)["gres"], counts(node.hardware)) == ("gpu:a30_1g.6gb:4", {"1g.6gb": 4})


def test_profile_ids_get_their_names_once_mig_is_on(bare_node):
    hardware = Hardware([Gpu()], profiles_need_mig=True)
    node = bare_node("22.05", hardware, files={NEW: layout(all="[9, 14, 19]")})
    planned = setup(node, "--dry-run")
    assert (planned["gres"], "cannot verify the profiles for GPU 0" in planned["warnings"][0]) == (None, True)
    assert setup(node)["gres"] == "gpu:h100_1g.10gb:1,gpu:h100_2g.20gb:1,gpu:h100_3g.40gb:1"


def test_a_plan_breaks_no_word_at_80_columns(bare_node):
    new = layout({0: "[1g.10gb, 1g.10gb+me, 1g.20gb, 3g.40gb]", 1: "[4g.40gb, 2g.20gb, 1g.10gb]"})
    node = bare_node("22.05", Hardware([Gpu(slices=[Slice("2g.20gb")] * 3), Gpu()]), files={NEW: new})
    command = f"mig-resolve setup {NEW} --dry-run"
    piped, shown = (
        text.partition("\nPut these")[0] for text in (node.run(command).stdout, on_terminal(node, command))
    )
    assert max(map(len, piped.splitlines())) > 80 >= max(map(len, shown.splitlines()))
    words = [re.split(r"[\s,]+", text.partition("\n\n")[2]) for text in (piped, shown)]
    assert words[0] == words[1]


def test_a_node_in_service_is_sent_to_reslice(shared):
    cluster = shared("22.05", "none", hooks="task", interactive_step=True)
    cluster.write("/tmp/new.yaml", HALVES)
    done = cluster.run("mig-resolve setup /tmp/new.yaml --yes")
    assert (done.returncode, changes(cluster)) == (1, [])
    assert 'node01 is in service; use "mig-resolve reslice"' in done.stderr
