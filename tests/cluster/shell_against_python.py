"""Run inside a step: gives the same seeded environments to the TaskProlog's shell and to its Python.

Usage: shell_against_python.py SEED CASES INDICES, where INDICES are those that the step really holds.
Under AutoDetect, $DETECTED has the UUIDs that Slurm named.
Prints one JSON line for each run of the shell that did not hand over.
"""

import contextlib
import io
import json
import os
import random
import subprocess
import sys

from slurm_mig_prolog.hooks import task_prolog

SHELLS = (["dash"], ["bash", "--posix"], ["busybox", "sh"])
# A copy of the hook, beside a mig-resolve that only prints HANDED_OVER.
HOOK = "/tmp/lookup/mig-task-prolog"
HANDED_OVER = "handed over\n"


def environment(rng, held, uuids):
    """What Slurm could have set, with now and then an inherited or a forged value."""

    def some(indices):
        return ",".join(map(str, sorted(rng.sample(indices, rng.randint(1, min(3, len(indices)))))))

    def indices():
        odd = rng.choice(["", "0-2", "1,0", "0,0", "01", "1,", "99", "x", "*", " 1"])
        choices = [",".join(map(str, held)), some(held), some(range(len(held))), some(range(14)), odd, None]
        return rng.choices(choices, [6, 4, 2, 1, 1, 3])[0]

    step_gpus = indices()
    variables = {
        "SLURM_GPUS_ON_NODE": rng.choices([str(len(held)), "1", "2", "3", "14", "0", "01"], [14, *[1] * 6])[
            0
        ],
        "SLURM_STEP_GPUS": step_gpus,
        "SLURM_JOB_GPUS": rng.choice([indices(), step_gpus]),
        "CUDA_VISIBLE_DEVICES": rng.choice([step_gpus, step_gpus, "0", None]),
        "SLURM_LOCALID": rng.choice(["0", "1", "2"]),
        "SLURM_STEP_TASKS_PER_NODE": "3",
        "SLURM_NODEID": "0",
        "MIG_RESOLVE_SPREAD": rng.choice([None, None, "1"]),
        "SLURMD_TRES_BIND": rng.choice([None, "gres/gpu:per_task:1"]),
        "SLURM_SHARDS_ON_NODE": rng.choice([None, None, "2"]),
        "SLURM_STEP_ID": rng.choice([None, "0"]),
    }
    if uuids:
        part = ",".join(rng.sample(uuids, rng.randint(1, len(uuids))))
        variables["CUDA_VISIBLE_DEVICES"] = rng.choice(
            [*[",".join(uuids)] * 3, uuids[0], part, "0", "-", None]
        )
    real = {name: os.environ[name] for name in ("SLURM_JOB_ID", "SLURMD_NODENAME", "SLURM_CONF")}
    return {**real, **{name: value for name, value in variables.items() if value is not None}}


def pythons_answer(env):
    os.environ.clear()
    os.environ.update(env)
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())) as output:
        task_prolog.bind_this_task()
        return output.buffer.getvalue().decode()


def main():
    seed, cases, held = sys.argv[1:]
    rng = random.Random(seed)
    uuids = os.environ.get("DETECTED", "").replace(",", " ").split()
    for _ in range(int(cases)):
        env = environment(rng, list(map(int, held.split(","))), uuids)
        for shell in SHELLS:
            said = subprocess.run([*shell, HOOK], env=env, capture_output=True, text=True).stdout
            if said != HANDED_OVER:
                print(
                    json.dumps({"shell": shell[0], "env": env, "said": said, "python": pythons_answer(env)})
                )


if __name__ == "__main__":
    main()
