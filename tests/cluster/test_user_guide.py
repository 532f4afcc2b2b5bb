"""The recipes of docs/user-guide.md, as they stand there. Each program that they start is the probe."""

import re

import pytest
from testnode import REFERENCE_TABLE as TABLE
from testnode.jobs import Tasks
from testnode.site import CHECKOUT

pytestmark = pytest.mark.any_slurm

BLOCKS = re.findall(r"```bash\n(.*?)```", (CHECKOUT / "docs/user-guide.md").read_text(), re.DOTALL)
JOB_SCRIPTS = {
    "train.py": TABLE[8:9],
    "sweep.py": TABLE[8:11],
    "torchrun": TABLE[8:11],
    "matlab": TABLE[:1],
    "vllm": ("0",),
    "srun simulation": TABLE[:4],
    "mpirun": TABLE[11:13],
}
# Each starts its ranks one after another, with the variables that the real launcher sets.
MPIRUN = """#!/bin/sh
export OMPI_COMM_WORLD_LOCAL_SIZE=$SLURM_NTASKS
for rank in $(seq 0 $((SLURM_NTASKS - 1))); do OMPI_COMM_WORLD_LOCAL_RANK=$rank "$@"; done
"""
TORCHRUN = """#!/bin/sh
export LOCAL_WORLD_SIZE=${2#--nproc-per-node=}
shift 3
for rank in $(seq 0 $((LOCAL_WORLD_SIZE - 1))); do LOCAL_RANK=$rank "$@"; done
"""


def block(word):
    (found,) = [text for text in BLOCKS if word in text]
    return found


def test_every_block_is_run_here():
    assert sorted(map(block, [*JOB_SCRIPTS, "avail", "--overlap", "$(mig-resolve)"])) == sorted(BLOCKS)


def test_the_first_example_prints_the_sizes_and_a_uuid(site):
    output = site.run(block("avail"), user="user", check=True).stdout
    assert "gpu:H100_7g.80gb:1" in output
    assert output.endswith(f"\n{TABLE[0]}\n")


@pytest.mark.parametrize("word", JOB_SCRIPTS)
def test_each_process_of_a_recipe_gets_one_slice(site, word):
    for program in ("python", "matlab", "vllm", "simulation"):
        site.write(f"/tmp/recipes/{program}", "#!/bin/sh\nexec probe\n")
    site.write("/tmp/recipes/mpirun", MPIRUN)
    site.write("/tmp/recipes/torchrun", TORCHRUN)
    env = {"PATH": "/tmp/recipes:/opt/mig/bin:/usr/local/bin:/usr/bin"}
    tasks = site.sbatch("-wnode01", script=block(word), env=env).wait()
    assert ([task.devices for task in tasks], tasks.stdout) == ([(one,) for one in JOB_SCRIPTS[word]], "")


def test_both_ways_into_a_running_job_find_its_slice(site):
    job = site.hold("--gres=gpu:H100_7g.80gb:1")
    terminal = ["script", "-qec", block("--overlap"), "/dev/null"]
    shell = site.run(
        terminal, user="user", env={"JOB": job.id}, input="probe > shell.out; exit\n", check=True
    )
    assert Tasks(site, 0, site.read("/home/user/shell.out"))[0].devices == TABLE[13:], shell.stdout

    # As pam_slurm_adopt does, move a login with none of the job's variables into the extern step.
    adopt = "echo $$ > $(find /sys/fs/cgroup -path '*/step_extern/user/cgroup.procs')"
    site.write("/tmp/login", f"#!/bin/bash\n{block('$(mig-resolve)')}probe\n")
    login = site.run(
        f"{adopt} && exec setpriv --reuid=user --regid=user --clear-groups /tmp/login", check=True
    )
    assert Tasks(site, 0, login.stdout)[0].devices == TABLE[13:]
