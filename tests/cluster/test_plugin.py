"""The SPANK plugin, and what our commands say of it. test_binding.py runs the launch cases through it."""

import json
import re
import textwrap

import pytest
from testnode import REFERENCE_TABLE as TABLE
from testnode import pyxis, spank
from testnode.product import CHECKOUT
from testnode.spank import PLUGIN, PLUGSTACK_CONF, RESTORE, RUN_SCRIPT
from watching import ON_SMALL

ONE_2G = "--gres=gpu:H100_2g.20gb:1"
BOUND = ("-n2", "--gres=gpu:H100_3g.40gb:2", "--gpu-bind=single:1")
EACH_ITS_OWN = [(TABLE[11],), (TABLE[12],)]
SCRIPT = "/usr/local/bin/script"


def devices(tasks):
    return [task.devices for task in tasks]


def findings(node, *options):
    """Errors and warnings, by rule."""
    found = json.loads(node.run(["mig-resolve", "check", "--json", *options]).stdout)["findings"]
    return {finding["rule"]: finding for finding in found if finding["severity"] != "note"}


@pytest.fixture
def containers(shared, slurm):
    return shared(slurm, "v2", hooks="pyxis", interactive_step=True)


# In containers


@pytest.mark.on_every_slurm
def test_each_task_in_a_container_gets_its_own_slice(containers):
    for image in ("plain", "sets-cuda", "no-bin-sh"):
        tasks = containers.srun(*BOUND, env={"IMAGE": image})
        assert (devices(tasks), tasks.stdout, tasks.stderr) == (EACH_ITS_OWN, "", "")
        assert [(task.env["IN_IMAGE"], task.reachable) for task in tasks] == [
            (image, set(own)) for own in EACH_ITS_OWN
        ]
    (task,) = containers.sbatch(
        ONE_2G, "--container-image=/srv/images/plain", script="#!/bin/sh\nprobe"
    ).wait()
    assert (task.devices, task.env["IN_IMAGE"]) == ((TABLE[8],), "plain")
    assert findings(containers) == {}


def test_the_containers_of_these_tests_have_the_manuals_lines():
    assert textwrap.indent(pyxis.PLUGSTACK, "    ") in (CHECKOUT / "docs/integrations.md").read_text()


@pytest.mark.any_slurm
def test_we_need_no_shell_in_the_image(containers):
    tasks = containers.srun(*BOUND, env={"IMAGE": "no-shell"}, check=False)
    if pyxis.real:  # It starts a container with the image's shell.
        assert "enroot-switchroot: failed to execute: /bin/sh" in tasks.stderr
    else:
        assert devices(tasks) == EACH_ITS_OWN


@pytest.mark.any_slurm
def test_a_step_without_gpus_loses_the_variables_of_its_job(containers):
    containers.settings(AlsoExport="MY_DEVICES")
    batch, step = containers.sbatch(ONE_2G, script="probe; srun --gres=none probe step").wait()
    assert (batch.env["MY_DEVICES"], step.env["IN_IMAGE"]) == (TABLE[8], "plain")
    assert {"MY_DEVICES", "MIG_RESOLVE_EXPORTED", "CUDA_VISIBLE_DEVICES"}.isdisjoint(step.env)


@pytest.mark.any_slurm
def test_where_proc_hides_slurmstepd(boot, slurm):
    cluster = boot(slurm, hooks="plugin")
    cluster.run("mount -o remount,hidepid=2 /proc", check=True)
    tasks = cluster.sbatch(*BOUND[:2], script="probe; srun --gpu-bind=single:1 probe bound").wait()
    assert devices(tasks) == [TABLE[11:13], *EACH_ITS_OWN]


@pytest.mark.on_every_slurm
def test_a_refusal_ends_the_task_with_its_message_and_drains_nothing(shared, slurm):
    cluster = shared(slurm, hooks="pyxis-alone", interactive_step=True)
    cluster.driver.mismatch_library()
    for tasks in (cluster.srun(ONE_2G, check=False), cluster.sbatch(ONE_2G).wait(check=False)):
        assert (tasks, tasks.returncode, tasks.stdout.count("mig-task-prolog: node01: ")) == ([], 1, 1)
    assert cluster.node_field("Reason") == "None"


# The protocol, with other scripts in the place of ours


@pytest.fixture(scope="module")
def any_script(boot_for_module, slurm):
    """It is "optional", which must not let a refused task run."""
    files = {PLUGSTACK_CONF: f"optional {PLUGIN} script={SCRIPT}\n"}
    return boot_for_module(slurm, hooks="plugin-alone", files=files)


@pytest.mark.any_slurm
def test_a_task_without_gpus_starts_no_process(any_script):
    any_script.write(SCRIPT, "#!/bin/sh\necho print started as $(id -un)\n")
    assert any_script.srun().stdout == ""
    assert any_script.srun(ONE_2G).stdout == "started as user\n"


@pytest.mark.any_slurm
def test_it_reads_the_lines_as_slurm_reads_those_of_a_task_prolog(any_script):
    lines = (
        "export A=1=2 3\nexport EMPTY=\nunset GONE\nnonsense\nexport\n\nprint 100%s\nexport LAST=no newline"
    )
    any_script.write(SCRIPT, f"#!/bin/sh\nprintf %s '{lines}'\n")
    results = []
    for option in (ONE_2G, f"--task-prolog={SCRIPT}"):
        tasks = any_script.srun(option, env={"GONE": "1"})
        results.append([tasks.stdout, *map(tasks[0].env.get, ("A", "EMPTY", "GONE", "LAST"))])
    assert results == [["100%s\n", "1=2 3", "", None, "no newline"]] * 2


@pytest.mark.any_slurm
def test_the_script_cannot_take_the_tasks_input(any_script):
    any_script.write(SCRIPT, "#!/bin/sh\ncat > /dev/null\n")
    assert any_script.srun(ONE_2G, command=["cat"], input="mine\n").stdout == "mine\n"


@pytest.mark.parametrize(
    ("script", "status", "said"),
    [("#!/bin/sh\nexit 7", 7, "exit code 7"), ("#!/bin/sh\nkill -9 $$", 1, "Killed"), ("", 1, "Permission")],
)
@pytest.mark.any_slurm
def test_a_script_that_fails_ends_the_task(any_script, script, status, said):
    any_script.write(SCRIPT, script)
    tasks = any_script.srun(ONE_2G, check=False)
    assert (tasks, tasks.returncode, said in tasks.stderr) == ([], status, True)


# check, setup and selftest


@pytest.mark.any_slurm
def test_the_cures_of_a_wrong_order_end_in_bound_containers(boot, slurm):
    """As pyxis's README has it, its line is in an included directory."""
    include = "include plugstack.conf.d/*.conf\n"
    files = {PLUGSTACK_CONF: include + RUN_SCRIPT, "/etc/slurm/plugstack.conf.d/pyxis.conf": pyxis.LINE}
    cluster = boot(slurm, "v2", hooks="pyxis", files=files)
    assert cluster.srun(*BOUND, check=False) == []
    checked = cluster.run("mig-resolve check")
    assert checked.returncode == 2
    assert f"{PLUGSTACK_CONF}:2: error: our plugin runs after pyxis (" in checked.stdout

    cluster.write(PLUGSTACK_CONF, RUN_SCRIPT + include)
    sets_cuda = {"IMAGE": "sets-cuda"}
    assert devices(cluster.srun(*BOUND, env=sets_cuda)) == [("0",), ("0",)]
    cure = findings(cluster)["plugin-order"]["cure"]
    assert cure.endswith(" after /etc/slurm/plugstack.conf.d/pyxis.conf:1")

    cluster.write(PLUGSTACK_CONF, RUN_SCRIPT + include + re.search('"(.*)"', cure)[1] + "\n")
    assert (devices(cluster.srun(*BOUND, env=sets_cuda)), findings(cluster)) == (EACH_ITS_OWN, {})


@pytest.mark.any_slurm
def test_the_notes_of_setup_move_a_site_from_its_task_prolog_to_the_plugin(boot, slurm):
    task_prolog = "TaskProlog=/opt/mig/bin/mig-task-prolog"
    cluster = boot(slurm, "v2", hooks="pyxis", slurm_conf=task_prolog, files={PLUGSTACK_CONF: pyxis.LINE})
    assert cluster.srun(check=False) == []  # even without a GPU
    assert list(findings(cluster)) == ["pyxis-task-prolog"]

    setup = "mig-resolve layout save > /dev/null; mig-resolve setup /etc/mig-resolve/layout.yaml --json"
    remove, add = json.loads(cluster.run(setup, check=True).stdout)["notes"]
    assert remove.startswith("Remove TaskProlog=")
    assert cluster.path(re.search(r" in (/\S+),", add)[1] + "/Makefile").exists()
    cluster.rewrite(slurm_conf="")
    cluster.write(
        PLUGSTACK_CONF, "{}\n{pyxis}{}\n".format(*re.findall('"(required .*?)"', add), pyxis=pyxis.LINE)
    )
    cluster.restart_slurmctld()
    cluster.restart_slurmd()
    assert (devices(cluster.srun(*BOUND)), findings(cluster)) == (EACH_ITS_OWN, {})
    report = json.loads(cluster.run(setup, check=True).stdout)
    assert (report["notes"], [line for line in report["slurm_conf"] if "Prolog" in line]) == ([], [])


def test_a_plugin_for_another_slurm_is_reported_live_and_from_a_snapshot(boot):
    secret = "optional /opt/other.so token=secret\n"
    cluster = boot("24.11", "v2", **{**ON_SMALL, "hooks": "plugin"})
    cluster.write(PLUGSTACK_CONF, secret + RUN_SCRIPT)
    cluster.write(PLUGIN, (spank.plugin("22.05") / PLUGIN.lstrip("/")).read_bytes())
    assert "Incompatible Slurm plugin" in cluster.srun(check=False).stderr
    (finding,) = findings(cluster).values()
    assert (finding["rule"], finding["line"]) == ("plugin-version", 2)
    assert "built for Slurm 22.05, so Slurm 24.11 " in finding["cause"]
    cluster.run("mig-resolve snapshot > /tmp/node.json", check=True)
    assert findings(cluster, "--snapshot", "/tmp/node.json") == {"plugin-version": finding}
    assert "secret" not in cluster.read("/tmp/node.json")


@pytest.mark.any_slurm
def test_check_finds_fault_with_a_line_exactly_where_slurm_binds_no_task(boot, slurm):
    cluster = boot(slurm, "v2", hooks="plugin", slurm_conf="PlugStackConfig=/etc/stack")
    cluster.run(f"ln -s {PLUGIN} $(dirname /usr/lib/*/slurm-wlm/gres_gpu.so)", check=True)
    working = [
        RUN_SCRIPT.replace(f"{spank.DIRECTORY}/", ""),
        "# ours\n\n  " + RUN_SCRIPT.replace(" ", "\t").replace("\n", " # a comment\r\n") + RESTORE.strip(),
    ]
    broken = [
        "\ufeff" + RUN_SCRIPT,
        RUN_SCRIPT.replace(" ", "\xa0"),
        RUN_SCRIPT.replace("\n", "\r\n"),
        RUN_SCRIPT.replace("=", '="').replace("\n", '"\n'),
        RUN_SCRIPT.replace("/opt/mig/", "/opt/gone/"),
        RUN_SCRIPT.replace("/local/", "/"),
    ]
    for text in working + broken:
        cluster.write("/etc/stack", text)
        is_bound = devices(cluster.srun(ONE_2G, check=False)) == [(TABLE[8],)]
        assert (is_bound, "broken-plugin" not in findings(cluster)) == (text in working,) * 2, text
    cluster.write("/etc/stack", "include stack\n")
    assert "includes itself" in findings(cluster)["not-checked"]["cure"]


@pytest.mark.any_slurm
def test_selftest_and_explain_take_the_plugin_for_the_task_prolog(boot, slurm):
    cluster = boot(slurm, "v2", **{**ON_SMALL, "hooks": "plugin"})
    done = cluster.run("mig-resolve selftest", user="user")
    assert done.returncode == 0, done.stdout
    said = cluster.srun(
        "--gres=gpu:1", command="CUDA_VISIBLE_DEVICES=0 mig-resolve explain", check=False
    ).stdout
    assert ("overwrote" in said, "no TaskProlog" in said) == (True, False)
