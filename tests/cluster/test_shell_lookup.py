"""The TaskProlog's shell binds the usual tasks alone, and only where Python gives the same answer."""

import json
import os
from pathlib import Path

import pytest
import shell_against_python as differential
from testnode import REFERENCE, SETTINGS, wait_until
from testnode import REFERENCE_TABLE as TABLE

HOOK = "/opt/mig/bin/mig-task-prolog"
ONE_2G = "--gres=gpu:H100_2g.20gb:1"
RUN = "/run/slurm-mig-prolog"
CASES = int(os.environ.get("MIG_TEST_LOOKUPS", 12))
# setsid -f takes each run out of sight of the real slurmstepd. It stays in the step's cgroup.
UNDER_EACH_TITLE = """\
#!/bin/bash
for title in "slurmstepd: [$SLURM_JOB_ID.0]" "slurmstepd: [$SLURM_JOB_ID.batch]" hidden; do
    run="/opt/mig/bin/python /tmp/differential.py ${title##*.}$2 $1 $2; true"
    setsid -f bash -c 'exec -a "$0" sh -c "$1"' "$title" "$run" | cat
done
"""


@pytest.fixture
def prepared(shared, slurm, confinement):
    return shared(slurm, confinement, hooks="all", interactive_step=True)


@pytest.fixture
def unconfined(shared):
    return shared("24.11", "none", hooks="all", interactive_step=True)


def by_shell(cluster):
    """For each task so far, whether the shell bound it. Only logger puts the time in its lines."""
    return [not line.startswith("<14>mig-") for line in cluster.syslog.lines("result=")]


def step(cluster, job, *options):
    return cluster.srun(f"--jobid={job.id}", *options, check=False)


@pytest.mark.parametrize("confinement", ["none", "v2"])
def test_batch_scripts_steps_and_tasks_with_gpu_bind_need_no_python(prepared):
    script = "probe batch; srun probe step; srun -n2 --gpu-bind=single:1 probe bound"
    tasks = prepared.sbatch("-n2", "--gres=gpu:H100_1g.10gb:2", script=script).wait()
    assert [task.devices for task in tasks] == [TABLE[:2]] * 3 + [TABLE[:1], TABLE[1:2]]
    assert by_shell(prepared) == [True] * 5


@pytest.mark.parametrize("confinement", ["none", "v2"])
def test_with_spread_only_the_first_task_needs_python(prepared):
    prepared.settings(Spread="yes")
    tasks = prepared.srun("-n4", "--gres=gpu:H100_2g.20gb:3")
    assert [task.devices for task in tasks] == [(TABLE[index],) for index in (8, 9, 10, 8)]
    assert sorted(by_shell(prepared)) == [False, True, True, True]


def compare(cluster, request, held, before=""):
    """The shell's answers inside a step, each of which must be Python's."""
    cluster.write("/tmp/differential.py", Path(differential.__file__).read_text())
    cluster.write(differential.HOOK, cluster.read(HOOK))
    cluster.write("/tmp/lookup/mig-resolve", f"#!/bin/sh\nprintf '{differential.HANDED_OVER}'\n", 0o755)
    cluster.write("/tmp/under-each-title", UNDER_EACH_TITLE, 0o755)
    command = f"{before} /tmp/under-each-title {CASES} {','.join(map(str, held))}"
    tasks = cluster.srun(f"--gres=gpu:{request}", command=command, timeout=60 + 10 * CASES)
    answers = list(map(json.loads, tasks.stdout.splitlines()))
    assert (tasks.stderr, [answer for answer in answers if answer["said"] != answer["python"]]) == ("", [])
    return answers


@pytest.mark.not_on("22.05", reason="its AutoDetect gives all tasks of --gpus-per-task one UUID")
@pytest.mark.parametrize("confinement", ["none", "v2"])
def test_under_autodetect_the_shell_answers_as_python_does(boot, slurm, confinement):
    options = {"gres_conf": "AutoDetect=nvml\n", "gres": REFERENCE.gres(autodetect=True), "nvml_plugin": True}
    cluster = boot(slurm, confinement, hooks="all", **options)
    tasks = cluster.srun("-n2", "--gpus-per-task=1")
    assert (len({task.devices for task in tasks}), by_shell(cluster)) == (2, [True, True])
    assert compare(cluster, "2", range(2), "DETECTED=$CUDA_VISIBLE_DEVICES")


@pytest.mark.not_on("22.05", reason="the script sets Slurm's variables itself")
@pytest.mark.parametrize("confinement", ["none", "v2"])
def test_whenever_the_shell_answers_python_gives_the_same_answer(prepared):
    prepared.settings(AlsoExport="OTHER")
    answers = compare(prepared, "H100_1g.10gb:3", range(3)) + compare(prepared, "14", range(14))
    prepared.hold("--gres=gpu:H100_1g.10gb:1")
    answers += compare(prepared, "H100_1g.10gb:3", [1, 2, 3]) + compare(prepared, "H100_3g.40gb:1", [11])
    # busybox's test cannot see a cgroup, so under one it hands most cases to Python.
    for shell in ("dash", "bash"):
        assert sum(answer["shell"] == shell and "MIG-" in answer["said"] for answer in answers) > CASES


def test_the_shell_logs_the_same_fields_as_python(unconfined):
    unconfined.srun(ONE_2G)
    unconfined.srun(ONE_2G, env={"MIG_RESOLVE_SPREAD": "0"})
    assert by_shell(unconfined) == [True, False]
    shell, python = (line.partition(" step=")[2].strip() for line in unconfined.syslog.lines("result="))
    assert shell == python
    assert shell.startswith(f"0 task=0 mode=enforce result=bound index=8 uuid={TABLE[8]} rule=4 reason=")


def test_settings_hold_from_the_next_task_on_whatever_their_files_time(unconfined):
    job = unconfined.hold(ONE_2G)
    unconfined.settings(AlsoExport="ADDED")
    assert step(unconfined, job)[0].env["ADDED"] == TABLE[8]
    unconfined.srun(ONE_2G)  # Its Prolog takes the file in.
    unconfined.run(f"echo AlsoExport=OLDER > /tmp/old; touch -d 2001-01-01 /tmp/old; mv /tmp/old {SETTINGS}")
    assert step(unconfined, job)[0].env["OLDER"] == TABLE[8]
    unconfined.remove(SETTINGS)
    assert {"ADDED", "OLDER"}.isdisjoint(step(unconfined, job)[0].env)
    assert unconfined.driver.initialisations == 1


def test_a_table_or_map_that_cannot_be_trusted_is_ignored_and_then_rebuilt(unconfined):
    job = unconfined.hold(ONE_2G)
    swap = f"s/{TABLE[8]}/{TABLE[9]}/"
    same_time = f"touch -r {RUN}/node-map.json $TABLE"
    for damage in (
        f"sed -i {swap} $TABLE",
        f"sed -i {swap} $TABLE {RUN}/node-map.json; {same_time} -d '+1 second'",
        f"sed -i '{swap}; $d' $TABLE; {same_time}",
        f"sed -i '{swap}; s/table 2/table 3/' $TABLE; {same_time}",
        f"sed -i '{swap}; s/node01/node02/' $TABLE; {same_time}",
        f"sed -i {swap} $TABLE; chown user $TABLE; {same_time}",
        f"truncate -s 20 $TABLE; {same_time}",
        f"rm $TABLE; mkfifo $TABLE; chmod 666 {RUN}/node-map.json",
    ):
        unconfined.syslog.clear()
        unconfined.run(damage, env={"TABLE": f"{RUN}/node-map.sh"}, check=True)
        assert step(unconfined, job)[0].devices == (TABLE[8],), damage
        assert unconfined.srun(ONE_2G)[0].devices == (TABLE[9],), damage
        assert by_shell(unconfined) == [False, True], damage


def test_a_job_asks_slurmctld_once_however_many_tasks_need_its_grant(unconfined):
    """Of several Types the Prolog is told only one, so the shell cannot tell indices from positions."""
    unconfined.srun(ONE_2G)
    unconfined.run("sdiag --reset", check=True)
    tasks = unconfined.srun("-G10", "--ntasks-per-gpu=2")
    assert sorted(uuid for task in tasks for uuid in task.devices) == sorted(TABLE[:10] * 2)
    (asked,) = [line for line in unconfined.run("sdiag").stdout.splitlines() if "JOB_INFO_SINGLE" in line]
    assert " count:1 " in asked
    wait_until(lambda: not list(unconfined.path("/dev/shm").glob("slurm-mig-prolog.*.grant")), "the Epilog")
