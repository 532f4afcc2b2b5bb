"""The recipes of docs/roll-out.md, and the settings that serve them."""

import re
import textwrap
from pathlib import Path

import pytest
from testnode import REFERENCE_TABLE as TABLE
from testnode import SETTINGS, wait_until

pytestmark = pytest.mark.any_slurm

CONTRIB = Path(__file__).parents[2] / "contrib"
ONE_2G = "--gres=gpu:H100_2g.20gb:1"
HOOK = "/opt/mig/bin/mig-task-prolog"
NODE_MAP = "/run/slurm-mig-prolog/node-map.json"


def slurms_own(cluster):
    return ("0",) if cluster.confined else ("8",)


def test_one_user_can_try_it_with_srun(shared, slurm, confinement):
    cluster = shared(slurm, confinement, hooks=None)
    assert cluster.srun(ONE_2G)[0].devices == slurms_own(cluster)
    assert cluster.srun(ONE_2G, f"--task-prolog={HOOK}")[0].devices == (TABLE[8],)


def test_running_twice_changes_nothing(cluster):
    bound = ["-n2", "--gres=gpu:H100_3g.40gb:2", "--gpu-bind=single:1", f"--task-prolog={HOOK}"]
    sharing = [] if cluster.slurm == "22.05" else ["--gres-flags=allow-task-sharing"]
    assert [task.devices for task in cluster.srun(*bound, *sharing)] == [(TABLE[11],), (TABLE[12],)]


def test_log_mode_decides_and_logs_but_changes_nothing(cluster):
    cluster.settings(Mode="log")
    (task,) = cluster.srun(ONE_2G)
    assert task.devices == slurms_own(cluster)
    (line,) = cluster.syslog.lines("mig-")
    said = f"job={task.env['SLURM_JOB_ID']} step=0 task=0 mode=log result=bound index=8 uuid={TABLE[8]} rule="
    assert re.fullmatch(rf'<14>.*mig-task-prolog\[\d+\]: {said}[34] reason="the device cgroup .*"\n?', line)

    cluster.driver.mismatch_library()
    cluster.remove(NODE_MAP)
    tasks = cluster.srun(ONE_2G)
    assert (tasks[0].devices, tasks.stdout) == (slurms_own(cluster), "")
    assert "result=refused" in cluster.syslog.lines("mig-task-prolog")[-1]


def test_off_mode_does_nothing_at_all(cluster):
    cluster.settings(Mode="off")
    assert cluster.srun(ONE_2G)[0].devices == slurms_own(cluster)
    assert (cluster.driver.calls, cluster.syslog.lines("mig-")) == ([], [])


def test_on_error_can_hide_the_gpus_or_keep_slurms_value(cluster):
    cluster.driver.mismatch_library()
    for choice, value, words in (
        ("hide", "", "gets no GPU"),
        ("keep", slurms_own(cluster)[0], "may be wrong"),
    ):
        cluster.settings(OnError=choice, OnBrokenDevice="refuse")
        tasks = cluster.srun(ONE_2G)
        (line,) = tasks.stdout.splitlines()
        assert (tasks[0].env["CUDA_VISIBLE_DEVICES"], words in line) == (value, True)


def test_a_mistyped_setting_is_reported_and_jobs_go_on(shared, slurm):
    cluster = shared(slurm, hooks="all", interactive_step=True)
    cluster.write(SETTINGS, "Timeout=soon\nMdoe=off\n")
    tasks = cluster.srun(ONE_2G)
    assert (tasks[0].devices, tasks.stdout) == ((TABLE[8],), "")
    for report in ("".join(cluster.syslog.lines("mig-task-prolog")), cluster.run("mig-resolve 8").stderr):
        assert f'{SETTINGS}:1: Timeout has the bad value "soon"' in report
        assert f'{SETTINGS}:2: "Mdoe" is not a setting' in report


def in_the_manual(last_line):
    """The indented block that ends in this line."""
    page = (CONTRIB.parent / "docs/roll-out.md").read_text()
    (block,) = re.findall(rf"(?m)^(?:    .*\n)*    {re.escape(last_line)}\n", page)
    return textwrap.dedent(block)


def test_a_sites_own_scripts_call_ours_and_keep_their_own_status(boot, slurm):
    endings = {"task-prolog": in_the_manual(f"exec {HOOK}"), "prolog": in_the_manual("exit $status")}
    files = {}
    for name, ending in endings.items():
        assert (CONTRIB / "site-scripts" / name).read_text().endswith(ending)
        files[f"/etc/slurm/{name}"] = f"#!/bin/sh\necho export SITE=yes\ntest ! -e /tmp/fail-{name}\n{ending}"
    lines = "TaskProlog=/etc/slurm/task-prolog\nProlog=/etc/slurm/prolog\nEpilog=/etc/slurm/prolog"
    cluster = boot(slurm, hooks=None, slurm_conf=lines, files=files)
    (task,) = cluster.srun(ONE_2G)
    assert (task.devices, task.env["SITE"]) == ((TABLE[8],), "yes")
    assert {call.uid for call in cluster.driver.calls} == {0}
    assert list(cluster.path("/run/slurm-mig-prolog").glob("job-*")) == []

    cluster.write("/tmp/fail-task-prolog", "")
    assert cluster.srun(ONE_2G, check=False) == []
    cluster.remove("/tmp/fail-task-prolog", "/opt/mig/bin/mig-prolog")
    assert len(cluster.srun(ONE_2G)) == 1
    cluster.driver.destroy(1, 3)
    assert cluster.srun(ONE_2G, check=False).returncode == 1
    assert cluster.node_field("State") == "IDLE"

    cluster.write("/tmp/fail-prolog", "")
    cluster.sbatch()
    wait_until(lambda: "log error" in cluster.node_field("Reason"), "Slurm to drain the node")


def test_an_upgrade_under_a_running_job_into_a_path_with_a_space(boot):
    links = "TaskProlog={0}/mig-task-prolog\nProlog={0}/mig-prolog\nEpilog={0}/mig-prolog".format(
        "/usr/local/bin"
    )
    cluster = boot(hooks=None, slurm_conf=links, start=False)
    switch = (
        'for name in mig-task-prolog mig-prolog mig-resolve; do ln -sf "$0/bin/$name" /usr/local/bin/; done'
    )
    cluster.run(["sh", "-ec", switch, "/opt/mig"], check=True)
    cluster.start()
    job = cluster.hold(ONE_2G)

    new = "/opt/mig next"
    cluster.run(["python3", "-m", "venv", "--without-pip", new], check=True)
    pip = f"/opt/mig/bin/pip --python '{new}/bin/python' install --no-index --find-links /srv/wheelhouse"
    cluster.run(f"{pip} --no-compile --no-deps nvidia-ml-py /srv/dist/*.whl", check=True)
    # The next release may write another map format.
    store = f"'{new}'/lib/*/*/slurm_mig_prolog/nodemap/store.py"
    cluster.run(f"sed -i 's/^VERSION = .*/VERSION = 99/' {store}", check=True)
    cluster.run(["sh", "-ec", switch, new], check=True)

    assert cluster.srun(f"--jobid={job.id}")[0].devices == (TABLE[8],)
    assert cluster.srun(ONE_2G)[0].devices == (TABLE[9],)
    assert cluster.read(NODE_MAP).startswith("slurm-mig-prolog map 99 ")
    cluster.run("rm -r /opt/mig", check=True)
    assert cluster.srun(f"--jobid={job.id}", env={"MIG_RESOLVE_SPREAD": "0"})[0].devices == (TABLE[8],)
    assert [call.uid for call in cluster.driver.calls if call.function == "nvmlInit"] == [0, 0]
