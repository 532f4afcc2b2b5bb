"""contrib/cryosparc, rendered by Jinja2 and run through real Slurm by the lane's own commands."""

import json
import shlex

import jinja2
import jinja2.meta
import pytest
from testnode import REFERENCE_TABLE as TABLE
from testnode import wait_until
from testnode.jobs import Tasks
from testnode.site import CHECKOUT, NEWER, NEWER_1G

pytestmark = pytest.mark.any_slurm

INFO = json.loads((CHECKOUT / "contrib/cryosparc/cluster_info.json").read_text())
SCRIPT = (CHECKOUT / "contrib/cryosparc/cluster_script.sh").read_text()
JINJA = jinja2.Environment(undefined=jinja2.StrictUndefined)
DIRECTORY = "/home/user/Jo's 100%j #1 maps/J7"
LOG, WORKER = f"{DIRECTORY}/job.log", "/home/user/cryosparc worker/cryosparcw"
CONTEXT = {
    "num_cpu": 4,
    "num_gpu": 1,
    "ram_gb": 24.5,
    "project_uid": "P3",
    "job_uid": "J7",
    "job_type": "homo_refine_new",
    "job_creator": "A User",
    "cryosparc_username": "user@example.org",
    "project_dir_abs": DIRECTORY.rpartition("/")[0],
    "job_dir_abs": DIRECTORY,
    "job_log_path_abs": LOG,
    "script_path_abs": f"{DIRECTORY}/queue_sub_script.sh",
    "worker_bin_path": WORKER,
    "run_args": "--project P3 --job J7",
    "run_cmd": f"{WORKER} run --project P3 --job J7 > {LOG} 2>&1 ",
}
one_slurm = pytest.mark.parametrize("slurm", ["22.05"])


def render(template, **context):
    return JINJA.from_string(template).render(context)


def command(site, name, **context):
    sent = render(INFO["send_cmd_tpl"], command=render(INFO[f"{name}_cmd_tpl"], **context))
    return site.run(sent, user="user")


def submit(site, worker='probe "$*"', **changes):
    context = CONTEXT | changes
    site.run(["mkdir", "-p", DIRECTORY], user="user", check=True)
    site.remove(LOG)
    site.write(WORKER, f"#!/bin/sh\n{worker}\n")
    site.write(context["script_path_abs"], render(SCRIPT, **context))
    return command(site, "qsub", **context)


def finished(site, **changes):
    job = site.job(submit(site, **changes).stdout.split()[-1])
    wait_until(lambda: job.state in ("COMPLETED", "FAILED"), "the job")
    return job, Tasks(site, 0, site.read(LOG))


@pytest.mark.parametrize(
    ("gpus", "slice_type", "devices", "warned"),
    [
        (0, "H100_2g.20gb", (), False),
        (1, " H100_2g.20gb ", TABLE[8:9], False),
        ("3", "H100_2g.20gb", TABLE[8:11], True),
        (2, "H100_1g.20gb", NEWER_1G, False),
    ],
    ids=["no-gpu", "one", "three-on-driver-530", "two-on-driver-570"],
)
def test_a_job_gets_its_slices(site, gpus, slice_type, devices, warned):
    job, tasks = finished(site, num_gpu=gpus, slice_type=slice_type)
    (worker,) = tasks
    assert (worker.devices, worker.reachable) == (devices, set(devices))
    assert (job.state, worker.label) == ("COMPLETED", "run --project P3 --job J7")
    assert (worker.env["SLURM_CPUS_PER_TASK"], worker.env["SLURM_MEM_PER_NODE"]) == ("4", "25088")
    warning = "cryosparc lane: warning: this job has 3 GPUs, but driver 530.30.02 is documented to show"
    assert [line[: len(warning)] for line in tasks.stdout.splitlines()] == [warning] * warned


@one_slurm
def test_without_a_type_any_gpu_of_the_partition_will_do(site):
    quoted = f"{shlex.quote(WORKER)} run >> {shlex.quote(LOG)} 2>&1"
    _, (worker,) = finished(site, slice_type="", partition="new", run_cmd=quoted)
    assert (len(worker.devices), set(worker.devices) <= set(NEWER.uuids)) == (1, True)


@one_slurm
def test_a_refusal_reaches_the_jobs_log(site):
    site.driver.unload()
    try:
        job, tasks = finished(site, slice_type="H100_2g.20gb")
    finally:
        site.driver.load()
    assert (job.state, tasks) == ("FAILED", [])
    assert "mig-task-prolog: node01: " in tasks.stdout


def test_the_lane_watches_and_cancels_its_job(site):
    job = site.job(submit(site, worker="hold").stdout.split()[-1])
    wait_until(site.path(f"/home/.probes/held-{job.id}").exists, "the worker")
    assert command(site, "qstat", cluster_job_id=job.id).stdout.splitlines()[1].split()[4] == "R"
    assert "gpu:H100_2g.20gb:3" in command(site, "qinfo").stdout
    assert command(site, "qdel", cluster_job_id=job.id).returncode == 0
    wait_until(lambda: job.state == "CANCELLED", "the job to end")
    assert len(command(site, "qstat", cluster_job_id=job.id).stdout.splitlines()) == 1


@one_slurm
@pytest.mark.parametrize("name", ["slice_type", "partition"])
def test_a_custom_variable_cannot_add_options_or_commands(site, name):
    for value in ("main --exclusive", "main\ntouch /tmp/ran", "größe"):
        done = submit(site, **{name: value})
        assert (done.returncode != 0, "take-only-letters" in done.stderr) == (True, True)
        assert value not in site.read(CONTEXT["script_path_abs"])


@one_slurm
@pytest.mark.parametrize("quote", [str, shlex.quote], ids=["bare", "quoted"])
@pytest.mark.parametrize(
    "name",
    ["a > $(touch ran) >> `touch ran`;b", "a\ntouch ran\n#PBS -N ran\r\n", "a\\'\" %j {{ 1 }} größe"],
    ids=["redirection", "line-breaks", "quotes"],
)
def test_a_path_stays_text(site, name, quote):
    project = f"/home/user/{name}"
    log, worker = f"{project}/job.log", f"{project}/cryosparcw"
    site.run(["mkdir", "-p", project], user="user", check=True)
    site.remove(log)
    site.write(worker, '#!/bin/sh\nprobe "$3"\n')
    context = CONTEXT | {
        "project_uid": name,
        "project_dir_abs": project,
        "job_log_path_abs": log,
        "script_path_abs": f"{project}/queue_sub_script.sh",
        "worker_bin_path": worker,
        "run_cmd": f"{quote(worker)} run --directory {quote(project)} > {quote(log)} 2>&1 ",
    }
    site.write(context["script_path_abs"], render(SCRIPT, **context))
    job = site.job(command(site, "qsub", **context).stdout.split()[-1])
    wait_until(lambda: job.state in ("COMPLETED", "FAILED"), "the job")
    (task,) = Tasks(site, 0, site.read(log))
    assert task.label.split() == project.split()
    assert task.env["SLURM_JOB_NAME"].startswith("cryosparc_a")
    assert not site.path("/home/user/ran").exists()


@pytest.mark.parametrize("name", ["qstat", "qdel"])
def test_a_job_id_stays_one_word(name):
    assert shlex.split(render(INFO[f"{name}_cmd_tpl"], cluster_job_id="7'; id"))[-1] == "7'; id"


@one_slurm
@pytest.mark.parametrize("context", [{}, dict.fromkeys(CONTEXT), dict.fromkeys(CONTEXT, "")])
def test_the_script_runs_on_an_empty_context(site, context):
    assert (
        site.sbatch(script=render(SCRIPT, **context)).wait().stdout
        == "cryosparc lane: no run_cmd was given\n"
    )


def test_all_five_commands_render_on_an_empty_context():
    rendered = [shlex.split(render(value))[0] for key, value in INFO.items() if key.endswith("_tpl")]
    assert rendered == ["true", "sbatch", "squeue", "scancel", "sinfo"]


def test_only_the_custom_variables_are_new_to_cryosparc():
    unknown = jinja2.meta.find_undeclared_variables(JINJA.parse(SCRIPT)) - CONTEXT.keys()
    assert unknown == {"slice_type", "partition"}
