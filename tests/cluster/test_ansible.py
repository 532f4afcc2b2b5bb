"""The playbooks, under the real ansible-core, while jobs run. ALL_PLAYBOOKS=1 runs more of them."""

import os
import re

import pytest
from job_stream import assert_bound, jobs_meanwhile
from slicing import assert_every_device_binds, counts, layout
from testnode import (
    NO_GPUS,
    SETTINGS,
    Gpu,
    Hardware,
    Ids,
    Slice,
    product,
    spank,
    systemctl,
    systemd,
    wait_until,
)
from testnode.config import RESOURCES
from testnode.playbooks import PLAYBOOKS, Ansible, changed_hosts, finish

pytestmark = pytest.mark.timeout(900)

SLURM_CONF, GRES_CONF = "/etc/slurm/slurm.conf", "/etc/slurm/gres.conf"
FLEET = [Hardware([Gpu(slices=[Slice("7g.80gb")], ids=ids)], seed=str(n)) for n, ids in enumerate(Ids)]
OLD_GRES = FLEET[0].gres()
HALVES, MIXED = layout(all="{3g.40gb: 2}"), layout(all="{4g.40gb: 1, 2g.20gb: 1}")
SHARED_LINES = {
    "node_lines": f"NodeName=node[01-03] Port=[6821-6823] {RESOURCES} Gres={OLD_GRES}",
    "gres_conf": FLEET[0].gres_conf("node[01-03]"),
}
INSTALL = {"slurm_mig_prolog_pip_options": ["--no-index", "--find-links", "/srv/wheelhouse"]}


def with_all_playbooks(test):
    """Ansible takes too much CPU time for every run."""
    test.__test__ = "ALL_PLAYBOOKS" in os.environ
    return test


@pytest.fixture
def fleet(boot, tmp_path):
    def start(slurm="24.11", hardware=FLEET, **options):
        cluster = boot(slurm, "v2", hardware=hardware, hooks="all", **options)
        systemctl.install(cluster)
        return cluster, Ansible(cluster, tmp_path, slurm_mig_prolog_poll_seconds=2)

    return start


def drained(cluster):
    return [name for name in cluster.nodes if "DRAIN" in cluster.node_field("State", name)]


def slices(cluster):
    return [dict(counts(node.hardware)) for node in cluster.nodes.values()]


def assert_all_serve(cluster):
    """The Types that the hardware has are those that slurmctld grants, and each job gets such a slice."""
    assert (drained(cluster), cluster.run("scontrol -o show reservation").stdout[:2]) == ([], "No")
    for name, node in cluster.nodes.items():
        for device in node.hardware.devices:
            (task,) = cluster.srun("-w", name, f"--gres=gpu:{device.type}:1")
            assert_bound([task])
            assert task.devices[0] in [one.uuid for one in node.hardware.devices if one.type == device.type]


def test_one_command_reslices_nodes_that_share_their_lines_and_goes_on_after_a_failure(fleet):
    cluster, ansible = fleet(**SHARED_LINES)
    for name, text in {"node01": HALVES, "node02": MIXED, "node03": HALVES}.items():
        ansible.write(f"advice/{name}.yaml", text)
    choices = {"slurm_mig_prolog_layout": "advice", "slurm_mig_prolog_slurm_files": "merge"}
    first, last = (cluster.hold("-w", name, "--gres=gpu:1") for name in ("node02", "node03"))
    cluster.nodes["node03"].driver.fail_once("nvmlDeviceCreateGpuInstanceWithPlacement")

    with jobs_meanwhile(cluster, "--gres=gpu:1") as tasks:
        playbook = ansible.start("reslice.yml", **choices)
        wait_until(lambda: drained(cluster)[1:] or playbook.poll() is not None, "the drains", timeout=200)
        assert (drained(cluster), slices(cluster)[1]) == (["node01", "node02"], {"7g.80gb": 1})
        first.release()
        wait_until(lambda: "node03" in drained(cluster) or playbook.poll() is not None, "node03", timeout=400)
        assert (drained(cluster), last.state) == (["node03"], "RUNNING")
        last.release()
        assert "the earlier layout was restored" in finish(playbook, status=2)
        assert drained(cluster) == ["node03"]
        assert changed_hosts(ansible.run("reslice.yml", **choices)) == ["node01", "node02", "node03"]
    assert_bound(tasks)
    assert (first.state, last.state) == ("COMPLETED", "COMPLETED")
    assert slices(cluster) == [{"3g.40gb": 2}, {"4g.40gb": 1, "2g.20gb": 1}, {"3g.40gb": 2}]
    assert_all_serve(cluster)
    for path in (SLURM_CONF, GRES_CONF):
        assert len({cluster.read(path, name) for name in cluster.nodes}) == 1


def test_check_shows_a_finding_once_for_all_nodes_and_fails_on_an_error(boot, tmp_path):
    cluster = boot("24.11", "none", hardware=FLEET, hooks="all", start=False, **SHARED_LINES)
    ansible = Ansible(cluster, tmp_path)
    ansible.write("snapshots/node09.json", "of an earlier run")
    cluster.nodes["node03"].driver.destroy(0, 0)
    output = ansible.run("check.yml", status=2)
    assert re.findall(r'"(\S+): .*ConstrainDevices is off', output) == ["node[01-03]"]
    assert re.findall(r'"(\S+): .*error: ', output) == ["node03"]
    assert sorted(file.stem for file in tmp_path.glob("snapshots/*")) == [*cluster.nodes, "node09"]


def wheel():
    return str(next(product.dist().glob("*.whl")))


def test_an_upgrade_fails_no_task_and_a_second_run_changes_nothing(boot, tmp_path):
    cluster = boot(systemd.SLURM, "v2", hardware=FLEET[0], hooks="all", start=False, **systemd.OPTIONS)
    cluster.run("mv /opt/mig /opt/mig-1 && ln -s /opt/mig-1 /opt/mig", check=True)
    settings = {"Spread": True, "AlsoExport": ["FIRST", "SECOND"]}
    ansible = Ansible(
        cluster, tmp_path, slurm_mig_prolog_wheel=wheel(), slurm_mig_prolog_settings=settings, **INSTALL
    )
    with systemd.booted(cluster), jobs_meanwhile(cluster, "--gres=gpu:1") as tasks:
        assert changed_hosts(ansible.run("install.yml", "--check")) == ["node01"]
        assert cluster.run("ls -d /opt/* /etc/mig-resolve").stdout.split() == ["/opt/mig", "/opt/mig-1"]
        ansible.run("install.yml")
        cluster.run("systemctl is-enabled mig-resolve-layout && systemctl start mig-resolve-caps", check=True)
        assert changed_hosts(ansible.run("install.yml")) == []
        assert re.fullmatch(r"/opt/mig-\w{10}\n", cluster.run("readlink /opt/mig").stdout)
    assert_bound(tasks)
    assert ("SECOND" in tasks[0].env, tasks[-1].env["SECOND"]) == (False, tasks[-1].devices[0])


@with_all_playbooks
def test_a_first_install_with_the_plugin_binds_jobs_on_every_node(boot, tmp_path):
    cluster = boot(
        "24.11",
        "v2",
        hardware=[*FLEET[:2], NO_GPUS],
        hooks=None,
        product=False,
        packages=("libslurm-dev", "gcc", "libc6-dev", "make", "systemd"),
    )
    cluster.remove("/opt/mig")
    ansible = Ansible(
        cluster, tmp_path, slurm_mig_prolog_wheel=wheel(), slurm_mig_prolog_spank=True, **INSTALL
    )
    with jobs_meanwhile(cluster, "--gres=gpu:1"):
        assert len(changed_hosts(ansible.run("install.yml", "--check"))) == 3
        output = ansible.run("install.yml", status=2, slurm_mig_prolog_settings={"Mdoe": "log"})
        assert ("is not a setting" in output, cluster.path("/opt/mig").exists()) == (True, False)
        ansible.run("install.yml", slurm_mig_prolog_settings={"Mode": False})
        assert cluster.read(SETTINGS).endswith("\nMode=off\n")
    cluster.write(spank.PLUGSTACK_CONF, spank.RUN_SCRIPT)
    cluster.run("scontrol reconfigure", check=True)
    ansible.run("install.yml", slurm_mig_prolog_settings={})
    assert_all_serve(cluster)
    assert changed_hosts(ansible.run("install.yml", "--check")) == []
    assert cluster.run("systemctl is-enabled mig-resolve-layout", node="node03").returncode


@with_all_playbooks
def test_a_site_with_templates_gets_the_lines_as_variables_and_keeps_them(fleet, slurm):
    cluster, ansible = fleet(slurm, **SHARED_LINES)
    each = "{% for node in groups.slurm_gpu %}\nLINE\n{% endfor %}\n"
    gres = f"{{{{ hostvars[node].slurm_mig_prolog_gres | default('{OLD_GRES}') }}}}"
    node_line = f"NodeName={{{{ node }}}} Port=682{{{{ loop.index }}}} {RESOURCES} Gres={gres}"
    usual = f"'NodeName=' ~ node ~ ' {FLEET[0].gres_conf().strip()}'"
    gres_lines = f"{{{{ hostvars[node].slurm_mig_prolog_gres_conf | default([{usual}]) | join('\\n') }}}}"
    slurm_conf = cluster.read(SLURM_CONF).replace(SHARED_LINES["node_lines"], each.replace("LINE", node_line))
    ansible.write("templates/slurm.conf.j2", slurm_conf)
    ansible.write("templates/gres.conf.j2", each.replace("LINE", gres_lines))
    ansible.write("halves.yaml", HALVES)
    ansible.write("mixed.yaml", MIXED)
    ansible.write("group_vars/slurm_gpu.yml", "slurm_mig_prolog_layout: halves.yaml")
    ansible.write("host_vars/node03/layout.yml", "slurm_mig_prolog_layout: '{{ inventory_dir }}/mixed.yaml'")
    own_tasks = {"slurm_mig_prolog_slurm_files": str(PLAYBOOKS / "examples/site-templates.yml")}

    long_job = cluster.sbatch("-w", "node03", "--gres=gpu:1", script="hold; srun probe")
    long_job.held()
    with jobs_meanwhile(cluster, "--gres=gpu:1") as tasks:
        ansible.run("reslice.yml", slurm_mig_prolog_nodes="node02", **own_tasks)
        long_job.release()
        assert_bound(long_job.wait())
        assert slices(cluster) == [{"7g.80gb": 1}, {"3g.40gb": 2}, {"7g.80gb": 1}]
        ansible.run("reslice.yml", slurm_mig_prolog_batch_size=1, **own_tasks)
    assert_bound(tasks)
    assert slices(cluster) == [{"3g.40gb": 2}, {"3g.40gb": 2}, {"4g.40gb": 1, "2g.20gb": 1}]
    assert_all_serve(cluster)
    assert changed_hosts(ansible.run("reslice.yml", **own_tasks)) == []


@with_all_playbooks
def test_unasked_it_edits_no_file_and_goes_on_after_the_admin_has(fleet):
    cluster, ansible = fleet(hardware=FLEET[:1])
    ansible.write("new.yaml", HALVES)
    before = cluster.read(SLURM_CONF), cluster.read(GRES_CONF)
    output = ansible.run("reslice.yml", status=2, slurm_mig_prolog_layout="new.yaml")
    assert (cluster.read(SLURM_CONF), cluster.read(GRES_CONF)) == before
    cluster.rewrite(
        gres=re.search(r'\.\.\. Gres=(.*)"', output)[1],
        gres_conf="".join(f"{line}\n" for line in re.findall(r'"(NodeName=node01 Name=.*)"', output)),
    )
    cluster.run("scontrol reconfigure", check=True)
    ansible.run("reslice.yml", slurm_mig_prolog_layout="new.yaml")
    assert_every_device_binds(cluster)


@with_all_playbooks
def test_a_mistake_or_a_dry_run_drains_no_node(fleet):
    cluster, ansible = fleet(**SHARED_LINES)
    ansible.write("good/node01.yaml", HALVES)
    ansible.write("bad/node01.yaml", HALVES)
    ansible.write("bad/node03.yaml", layout(all="{3g.40gb: 3}"))
    good = {"slurm_mig_prolog_layout": "good", "slurm_mig_prolog_slurm_files": "merge"}
    for options, choices, words in (
        ([], {"slurm_mig_prolog_layout": "bad"}, "fatal: [node03]"),
        ([], {"slurm_mig_prolog_layout": "none.yaml"}, "none.yaml"),
        ([], {"slurm_mig_prolog_layout": ""}, "No node has a layout"),
        ([], {"slurm_mig_prolog_slurm_files": "marge"}, "or the path of a task file"),
        (["--limit=node01"], {}, "Choose nodes with"),
    ):
        assert words in ansible.run("reslice.yml", *options, status=2, **(good | choices))
    assert changed_hosts(ansible.run("reslice.yml", "--check", "--limit=!node02", **good)) == ["node01"]
    assert (drained(cluster), [node.hardware for node in cluster.nodes.values()]) == ([], FLEET)


@with_all_playbooks
def test_under_a_configless_slurm_only_the_controller_edits_files(fleet):
    cluster, ansible = fleet(hardware=[NO_GPUS, *FLEET[:2]], configless=True)
    ansible.write("new.yaml", HALVES)
    ansible.write("host_vars/node01.yml", "slurm_mig_prolog_slurm_conf: /etc/slurmctld/slurm.conf")
    with jobs_meanwhile(cluster, "--gres=gpu:1") as tasks:
        ansible.run("reslice.yml", slurm_mig_prolog_layout="new.yaml", slurm_mig_prolog_slurm_files="merge")
    assert_bound(tasks)
    assert slices(cluster) == [{}, {"3g.40gb": 2}, {"3g.40gb": 2}]
    assert_all_serve(cluster)


@with_all_playbooks
def test_under_autodetect_slurmctld_learns_a_new_order(fleet):
    pair = Hardware([Gpu(slices=[Slice("3g.40gb")] * 2), Gpu(slices=[Slice("7g.80gb")])])
    cluster, ansible = fleet(
        hardware=[pair], nvml_plugin=True, gres_conf="AutoDetect=nvml\n", gres=pair.gres(autodetect=True)
    )
    ansible.write("new.yaml", layout({0: "{7g.80gb: 1}", 1: "{3g.40gb: 2}"}))
    ansible.run("reslice.yml", slurm_mig_prolog_layout="new.yaml")
    assert cluster.srun("--gres=gpu:7g:1")[0].devices == cluster.hardware.uuids[:1]
