"""Jobs, and what their tasks reported through `probe`."""

from __future__ import annotations

import itertools
import re
import time
from dataclasses import dataclass, field

from .sandbox import TIMEOUT, wait_until

PROBE = "/usr/local/bin/probe"
PROBE_LINE = re.compile(r"(?:^ *\d+: )?probe:(/home/\.probes/\w+)\r?\n", re.MULTILINE)
# On a busy machine, the job or step before may not have given its resources back yet.
WAITING_LINE = re.compile(
    r"^srun: (Step created for|(Job|StepId=).* step creation \w+ disabled, retrying"
    r"|job \d+ (queued and waiting for|has been allocated) resources).*\n",
    re.MULTILINE,
)
ENDED = {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY"}


class JobFailed(AssertionError):
    pass


@dataclass(frozen=True)
class Task:
    label: str
    node: str
    rank: int
    devices: tuple[str, ...]
    reachable: frozenset[str]
    env: dict[str, str] = field(repr=False)


class Tasks(list):
    """Tasks by step, then by rank, with the job's `returncode`, and its output less the probe's lines."""

    def __init__(self, cluster, returncode, stdout, stderr=""):
        devices = {name: node.hardware.devices for name, node in cluster.nodes.items()}
        tasks = [_task(cluster.read(path), devices) for path in PROBE_LINE.findall(stdout)]
        for _, step in itertools.groupby(tasks, lambda task: (task.label, task.env.get("SLURM_STEP_ID"))):
            self.extend(sorted(step, key=lambda task: task.rank))
        self.returncode = returncode
        self.stdout = WAITING_LINE.sub("", PROBE_LINE.sub("", stdout))
        self.stderr = WAITING_LINE.sub("", stderr)

    def labelled(self, label):
        return [task for task in self if task.label == label]

    def checked(self, check):
        if check and self.returncode:
            raise JobFailed(f"the job ended with status {self.returncode}:\n{self.stdout}{self.stderr}")
        return self


def _task(record, devices):
    label, node, files, *variables = record.split("\0")
    env = dict(variable.partition("=")[::2] for variable in variables)
    visible = env.get("CUDA_VISIBLE_DEVICES")
    readable = set(files.split())
    reachable = frozenset(device.uuid for device in devices[node] if readable.issuperset(device.files))
    rank = int(env.get("SLURM_PROCID", 0))
    return Task(label, node, rank, tuple(visible.split(",")) if visible else (), reachable, env)


class Job:
    """A batch job. One whose script calls `hold` stays there until `release`."""

    def __init__(self, cluster, job_id):
        self._cluster = cluster
        self.id = int(job_id)

    def field(self, name):
        """A field of `scontrol show job`."""
        return _field(self._show(), name)

    @property
    def state(self):
        return self.field("JobState")

    def held(self, timeout=TIMEOUT):
        """Wait until the script has reached `hold`, and return the tasks so far."""
        marker = self._cluster.path(f"/home/.probes/held-{self.id}")
        wait_until(lambda: marker.exists() or self._ended(), f"job {self.id} to reach hold", timeout)
        tasks = self._tasks(0, self._show())
        if not marker.exists():
            raise JobFailed(f"job {self.id} ended before hold:\n{tasks.stdout}")
        return tasks

    def release(self):
        self._cluster.write(f"/home/.probes/released-{self.id}", "")

    def cancel(self):
        self._cluster.run(["scancel", self.id], check=True)
        self.wait(check=False)

    def wait_for_requeue(self):
        wait_until(lambda: (self.state, self.field("Restarts")) == ("PENDING", "1"), "the requeue")

    def make_eligible(self):
        """Slurm keeps a requeued job waiting for two minutes, until its old credential has expired.

        Started in the very second in which slurmd revoked that, the job would fail.
        """
        wait_until(lambda: self.state != "COMPLETING", f"job {self.id} to leave its node")
        time.sleep(1)
        self._cluster.run(["scontrol", "update", f"JobId={self.id}", "StartTime=now"])

    def wait(self, check=True, timeout=TIMEOUT):
        shown = wait_until(self._ended, f"job {self.id} to end", timeout)
        status, signal = map(int, _field(shown, "ExitCode").split(":"))
        failed = _field(shown, "JobState") != "COMPLETED"
        return self._tasks(status or -signal or int(failed), shown).checked(check)

    def _show(self):
        return self._cluster.run(["scontrol", "show", "job", self.id], check=True).stdout

    def _ended(self):
        """The job's record, once it has ended."""
        shown = self._show()
        return _field(shown, "JobState") in ENDED and shown

    def _tasks(self, returncode, shown):
        # A job that was cancelled while it waited has no output file.
        return Tasks(self._cluster, returncode, self._cluster.read(_field(shown, "StdOut"), missing=""))


def _field(shown, name):
    return re.search(rf"\b{name}=(\S*)", shown)[1]
