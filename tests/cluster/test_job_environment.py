"""Nothing that a job brings along stops the TaskProlog, or speaks through it."""

import pytest
from testnode import REFERENCE
from testnode import REFERENCE_TABLE as TABLE

pytestmark = pytest.mark.any_slurm

ONE_2G = "--gres=gpu:H100_2g.20gb:1"
ON_INDEX_7 = {"SLURM_GPUS_ON_NODE": "1", "SLURM_JOB_GPUS": "7"}
HOOK = "/opt/mig/bin/mig-task-prolog"
TRAP = "/home/user/trap"
LOOK_ALIKES = ("os", "re", "site", "sitecustomize", "__future__", "ctypes", "pynvml", "slurm_mig_prolog")
ENVIRONMENTS = {
    "python": {"PYTHONPATH": TRAP, "PYTHONHOME": "/nowhere", "PYTHONINSPECT": "1", "PYTHONEXECUTABLE": "/x"},
    "path": {"PATH": TRAP, "IFS": "/", "CDPATH": TRAP, "python": f"{TRAP}/python3", "bin": TRAP},
    "locale": {"LC_ALL": "tr_TR.ISO-8859-9", "LANG": "xx", "PYTHONIOENCODING": "utf-16", "PYTHONUTF8": "9"},
    "libraries": {"LD_LIBRARY_PATH": TRAP},
}


def set_traps(cluster):
    for name in LOOK_ALIKES:
        cluster.write(f"{TRAP}/{name}.py", "raise SystemExit(9)\n")
    for name in ("python3", "readlink", "grep", "scontrol"):
        cluster.write(f"{TRAP}/{name}", "#!/bin/sh\nexit 9\n", 0o755)
    for name in ("libnvidia-ml.so.1", "libffi.so.8", "libexpat.so.1"):
        cluster.write(f"{TRAP}/{name}", "not a library, which stops the loader\n" * 100)


def test_a_hostile_environment_and_working_directory(cluster):
    set_traps(cluster)
    # On 22.05 without a cgroup this request also needs scontrol.
    request = ["-n2", "--gpus-per-task=H100_3g.40gb:1", f"--chdir={TRAP}"]
    for name, env in ENVIRONMENTS.items():
        export = ",".join(f"{key}={value}" for key, value in env.items())
        tasks = cluster.srun(*request, f"--export={export}")
        assert {uuid for task in tasks for uuid in task.devices} == set(TABLE[11:13]), name
        assert env.items() <= tasks[0].env.items()


def test_mig_resolve_passes_over_a_stub_library(shared):
    cluster = shared()
    cluster.write("/home/user/stubs/libnvidia-ml.so.1", "not a library\n" * 100)
    done = cluster.run("mig-resolve 7", user="user", env={"LD_LIBRARY_PATH": "/home/user/stubs"})
    assert done.stdout == f"{TABLE[7]}\n"


def test_limits_that_leave_no_room_for_a_thread(shared):
    done = shared().run("ulimit -s 2000000; ulimit -v 1000000; mig-resolve 7")
    assert done.stdout == f"{TABLE[7]}\n"


def test_a_read_only_root(boot, slurm, hooks):
    cluster = boot(slurm, hooks=hooks)
    cluster.run(
        "for d in /opt /usr /etc; do mount --bind $d $d; mount -o remount,bind,ro $d; done", check=True
    )
    assert cluster.srun(ONE_2G)[0].devices == (TABLE[8],)


@pytest.mark.parametrize("name", ["MIG_RESOLVE_FORMAT", "MIG_RESOLVE_SPREAD"])
def test_a_newline_in_a_variable_stays_text(shared, slurm, name):
    tasks = shared(slurm).srun(ONE_2G, env={name: "x\nexport INJECTED=1\n"})
    assert (tasks[0].devices, "INJECTED" in tasks[0].env) == ((TABLE[8],), False)
    assert tasks.stdout.startswith(f'mig-task-prolog: node01: {name}="x\\nexport INJECTED=1\\n" is ignored; ')


@pytest.mark.parametrize("name", ["SLURMD_NODENAME", "SLURM_CONF", "SLURM_STEP_GPUS", "SLURM_STEP_ID"])
def test_a_newline_in_slurms_own_variables_stays_text(shared, name):
    cluster = shared()
    env = {"SLURM_GPUS_ON_NODE": "1", name: "x\nexport INJECTED=1\n"}
    done = cluster.run([HOOK], user="user", env=env)
    export, message = done.stdout.splitlines()
    assert (done.returncode, export) == (1, "export CUDA_VISIBLE_DEVICES=")
    assert message.startswith("print mig-task-prolog: ")
    assert [line.count("\n") for line in cluster.syslog.lines("mig-")] == [1]


def test_bash_as_sh_with_the_jobs_shell_options_and_functions(shared):
    env = {**ON_INDEX_7, "SHELLOPTS": "errexit:noglob:nounset"}
    env.update({f"BASH_FUNC_{name}%%": "() { false; }" for name in ("read", "command")})
    done = shared().run(["bash", "--posix", HOOK], user="user", env=env)
    assert (done.returncode, done.stdout) == (0, shared().run(HOOK, user="user", env=ON_INDEX_7).stdout)
    assert done.stdout.startswith(f"export CUDA_VISIBLE_DEVICES={TABLE[7]}\n")


def test_standard_input_and_error_closed_as_on_22_05_0(shared):
    done = shared().run(f"{HOOK} <&- 2>&-", user="user", env=ON_INDEX_7)
    assert done.stdout == shared().run(HOOK, user="user", env=ON_INDEX_7).stdout
    assert done.stdout.startswith(f"export CUDA_VISIBLE_DEVICES={TABLE[7]}\n")


def test_an_inherited_uuid_under_no_gpu_env(boot, slurm, confinement):
    cluster = boot(slurm, confinement, gres_conf=REFERENCE.gres_conf().replace("\n", " Flags=no_gpu_env\n"))
    env = {"CUDA_VISIBLE_DEVICES": TABLE[0]}
    assert cluster.srun(ONE_2G, env=env)[0].devices == (TABLE[8],)
    assert cluster.srun(env=env)[0].devices == (TABLE[0],)
    # What we exported ourselves does not outlast its task.
    tasks = cluster.srun(ONE_2G, command="srun --overlap probe gpu; srun --overlap --gres=none probe cpu")
    assert [task.devices for task in tasks] == [(TABLE[8],), ()]
