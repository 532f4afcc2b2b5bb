"""Random jobs amid cancels, restarts of slurmd and reconfigures. It runs only with --soak=SECONDS.

The same run with empty scripts as hooks shows which failures Slurm has without us. Add -s for the counts.
"""

import contextlib
import itertools
import random
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
from testnode import REFERENCE

EMPTY, TASK, LOG = "/srv/empty", "/srv/task", "/home/.probes/soak"
FILES = {
    EMPTY: "#!/bin/sh\n",
    # It reports when it starts and then every 0.1 s, so that a cancelled task has an end too.
    TASK: f"""#!/bin/sh
for _ in $(seq "$2"); do
    echo "$(date +%s.%N) $SLURM_JOB_ID $$ $1 $3 ${{SLURM_GPUS_ON_NODE:--}}" \\
        "${{CUDA_VISIBLE_DEVICES:--}}" >> {LOG}
    sleep 0.1
done
""",
}
EMPTY_HOOKS = {"hooks": None, "slurm_conf": f"TaskProlog={EMPTY}\nProlog={EMPTY}\nEpilog={EMPTY}"}
TYPES = {device.uuid: device.type for device in REFERENCE.devices}
COUNTS = Counter(TYPES.values())
STATE = (
    "squeue -h -o'%i %j %T %r'; squeue -hs; sinfo -hR;"
    " grep -ahsE 'slurmstep[d]:|mi[g]-' /proc/[0-9]*/cmdline | tr '\\0' ' '"
)
USERS = 4
PATIENCE = 60
RECONFIGURE_SECONDS = 5


class Report(NamedTuple):
    time: float
    job: str
    pid: str
    type: str
    submitted: str
    count: str
    devices: str


class Soak:
    def __init__(self, cluster, seed, seconds):
        self.cluster, self.seed, self.end = cluster, seed, time.monotonic() + seconds
        self.counts, self.events = Counter(), []
        self.reorderings = []  # when each began
        self.lock = threading.Lock()

    def note(self, what, output=""):
        with self.lock:
            self.counts[what] += 1
            if output:
                self.events.append(f"{time.strftime('%T')} {what}: {output.strip()}")

    def submit(self, user):
        rng = random.Random(f"{self.seed} {user}")
        for number in itertools.takewhile(lambda _: time.monotonic() < self.end, itertools.count()):
            kind = rng.choice(list(TYPES.values()))
            size = rng.randint(1, min(COUNTS[kind], 3))
            request = rng.choice([f"--gres=gpu:{kind}:{size}", f"--gpus-per-task={kind}:1"])
            options = [f"--job-name={user}.{number}", f"-n{size}", request]
            task = f"{TASK} {kind} {rng.randint(1, 5)} {time.time()}"
            in_batch = ["sbatch", "--wait", "--output=/dev/null", *options, f"--wrap={task}; srun {task}"]
            command = in_batch if rng.random() < 0.15 else ["srun", *options, *task.split()]
            self.run(command, f"{user}.{number}", rng.uniform(0, 0.6) if rng.random() < 0.15 else None)

    def run(self, command, name, cancel_after):
        process = self.cluster.spawn(command, user="user")
        cancel = ["scancel", f"--name={name}"]
        if cancel_after is not None:
            time.sleep(cancel_after)
            self.cluster.run(cancel)
        what = f"{command[0]}{'' if cancel_after is None else ', cancelled'}"
        try:
            output = "".join(process.communicate(timeout=PATIENCE))
        except subprocess.TimeoutExpired:
            state = self.cluster.run(STATE).stdout
            self.cluster.run(cancel)
            with contextlib.suppress(subprocess.TimeoutExpired):
                state += "".join(process.communicate(timeout=10))
            process.kill()
            self.note(f"{what}: timed out", f"{name}\n{state}")
            return
        if "did not exit normally" in output:
            self.note(f"{what}: TaskProlog killed", output)
        elif "mig-task-prolog:" in output:
            self.note(f"{what}: refused", output)
        elif process.returncode and cancel_after is None:
            self.note(f"{what}: failed", output or name)
        else:
            self.note(what)

    def disturb(self):
        rng = random.Random(self.seed)
        while time.monotonic() < self.end:
            time.sleep(rng.uniform(2, 8))
            what = rng.choice(["restart of slurmd", "reconfigure", "reconfigure with another order of Gres="])
            if "Gres=" in what:
                self.reorderings.append(time.time())
                entries = REFERENCE.gres().split(",")
                gres = ",".join(rng.sample(entries, len(entries)))
                self.cluster.run(
                    ["sed", "-i", f"s/ Gres=.*/ Gres={gres}/", "/etc/slurm/slurm.conf"], check=True
                )
            with contextlib.suppress(subprocess.TimeoutExpired):
                if "slurmd" in what:
                    self.cluster.restart_slurmd()
                else:
                    self.cluster.run("scontrol reconfigure")
            self.note(what, self.cluster.node_field("Gres"))

    def may_have_moved(self, task):
        """Slurm keeps a job's index in a new order, so a job that has not begun may change its Type."""
        return any(float(task.submitted) - RECONFIGURE_SECONDS < at < task.time for at in self.reorderings)


def sharing_jobs(reports):
    """Pairs of jobs that had one device at the same time."""
    spans = {}
    for report in reports:
        for device in TYPES.keys() & report.devices.split(","):
            spans.setdefault(device, {}).setdefault((report.job, report.pid), []).append(report.time)
    return {
        (device, one[0], other[0])
        for device, tasks in spans.items()
        for one, other in itertools.combinations(tasks, 2)
        if one[0] != other[0] and min(tasks[one]) < max(tasks[other]) and min(tasks[other]) < max(tasks[one])
    }


@pytest.mark.timeout(0)
@pytest.mark.parametrize("confinement", ["none", "v2"])
@pytest.mark.parametrize("hooks", ["all", "task", "empty"])
def test_no_task_gets_a_wrong_slice(boot, slurm, confinement, hooks, pytestconfig):
    cluster = boot(slurm, confinement, files=FILES, **(EMPTY_HOOKS if hooks == "empty" else {"hooks": hooks}))
    cluster.driver.log_calls(on=False)
    soak = Soak(cluster, pytestconfig.getoption("soak_seed"), pytestconfig.getoption("soak"))
    with ThreadPoolExecutor(USERS + 1) as pool:
        for work in [pool.submit(soak.disturb), *(pool.submit(soak.submit, user) for user in range(USERS))]:
            work.result()

    lines = [line.split() for line in cluster.read(LOG).splitlines()]
    reports = [Report(float(at), *words) for at, *words in lines]
    tasks = {(report.job, report.pid): report for report in reports}.values()
    # Where Slurm itself gives a task no count, no hook can know that it should have GPUs.
    told = [task for task in tasks if task.count != "-"]
    soak.counts.update({"tasks": len(tasks), "tasks that Slurm told no GPU": len(tasks) - len(told)})
    print(*soak.events, *(f"{count:6} {what}" for what, count in sorted(soak.counts.items())), sep="\n")
    assert told
    if hooks != "empty":
        for task in told:
            types = {TYPES.get(uuid) for uuid in task.devices.split(",")}
            assert types == {task.type} or (None not in types and soak.may_have_moved(task)), task
        assert sharing_jobs(reports) == set()
        assert soak.counts["srun: TaskProlog killed"] == 0
