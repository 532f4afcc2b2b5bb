"""The next step that explain gives. Where it is a command, the test follows it."""

import json

import pytest
from testnode.jobs import Tasks
from watching import ON_SMALL, SMALL_SLICE

pytestmark = pytest.mark.any_slurm

SMALL_GRES = "--gres=gpu:H100_1g.10gb:1"
# Runs explain's last line, with the probe for the user's program.
FOLLOW = 'eval "$(mig-resolve explain | tail -1 | sed s/PROGRAM/probe/)"'
newest = pytest.mark.parametrize("slurm", ["24.11"])


@pytest.fixture
def loose(shared, slurm):
    return shared(slurm, "none", **ON_SMALL)


def explain(cluster, *arguments, before=""):
    script = f"{before} mig-resolve explain --json"
    return json.loads(cluster.srun(*arguments, command=script, check=False).stdout)


@newest
def test_a_scripts_own_value_is_not_shown_as_slurms(loose):
    report = explain(loose, SMALL_GRES, before="export CUDA_VISIBLE_DEVICES=0;")
    assert (report["slurm"]["CUDA_VISIBLE_DEVICES"], report["current"]) == (None, "0")
    assert (report["value"], report["in_force"]) == (SMALL_SLICE, False)
    assert "script overwrote CUDA_VISIBLE_DEVICES" in report["next_step"]


@newest
def test_a_job_without_gpus_is_told_which_option_to_add(loose):
    option = explain(loose)["next_step"].split()[-1]
    assert explain(loose, option)["next_step"].startswith("Nothing to do")


def test_the_shell_of_salloc_is_told_to_use_srun(loose):
    done = loose.run(["salloc", SMALL_GRES, "bash", "-c", FOLLOW], user="user", check=True)
    assert [task.devices for task in Tasks(loose, 0, done.stdout)] == [(SMALL_SLICE,)]


@newest
def test_a_step_that_declined_the_jobs_gpus_is_not_told_to_submit_again(loose):
    tasks = loose.sbatch(SMALL_GRES, script="srun --gres=none mig-resolve explain").wait(check=False)
    assert "The job has GPUs, but this task has none" in tasks.stdout


@newest
def test_under_mode_log_the_script_is_not_blamed_and_exec_helps(loose):
    loose.settings(Mode="log")
    tasks = loose.srun(SMALL_GRES, command=f"mig-resolve explain; {FOLLOW}")
    assert ("Mode=log. Tell your admin" in tasks.stdout, tasks[0].devices) == (True, (SMALL_SLICE,))


@newest
def test_a_task_with_several_slices_is_told_how_to_use_them_all(shared, slurm):
    cluster = shared(slurm, "none", hooks="task", interactive_step=True)
    tasks = cluster.sbatch("-n2", "--gres=gpu:H100_3g.40gb:2", script=f"probe all; {FOLLOW}").wait()
    assert [task.devices for task in tasks[1:]] == [(uuid,) for uuid in tasks[0].devices]


@newest
def test_a_format_that_was_asked_for_too_late_needs_a_new_task(shared, slurm):
    cluster = shared(slurm, "v2", **ON_SMALL)
    tasks = cluster.sbatch(SMALL_GRES, script=f"export MIG_RESOLVE_FORMAT=index; {FOLLOW}").wait()
    assert [task.devices for task in tasks] == [("0",)]


@newest
def test_a_shell_without_the_jobs_variables_is_told_what_to_export(shared, slurm):
    cluster = shared(slurm, "v2", **ON_SMALL)
    tasks = cluster.srun(
        SMALL_GRES,
        command=["env", "-i", "PATH=/opt/mig/bin:/usr/local/bin:/bin", "sh", "-c", f"{FOLLOW}; probe"],
    )
    assert tasks[0].devices == (SMALL_SLICE,)
