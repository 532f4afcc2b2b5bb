"""selftest's jobs: one srun for each device, all holding at once.

srun brings the answers back without a shared folder. And as a task holds only until its input ends,
even a selftest that is killed outright leaves no job running.
"""

from __future__ import annotations

import contextlib
import json
import os
import selectors
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from ...errors import Problem
from ...slurm.installation import Installation
from . import job_report

_MAX_OUTPUT = 1 << 20
_GRACE_SECONDS = 5


@dataclass
class Trial:
    type: str
    srun: subprocess.Popen[bytes]
    output: bytes = b""
    ended: bool = False
    testimony: job_report.JobReport | None = None

    @property
    def settled(self) -> bool:
        return self.ended or self.testimony is not None

    @property
    def lines(self) -> list[str]:
        return self.output.decode(errors="replace").split("\n")[:-1]

    def hear(self, chunk: bytes) -> None:
        self.ended = not chunk
        self.output = (self.output + chunk)[-_MAX_OUTPUT:]
        for line in self.lines:
            with contextlib.suppress(ValueError):
                self.testimony = json.loads(line.partition(job_report.MARK)[2])


@dataclass
class Trials:
    slurm: Installation
    conf_path: str | None
    # Random, so that cancelling by name spares every other job, another selftest's too.
    name: str = field(default_factory=lambda: f"mig-selftest-{os.urandom(6).hex()}")
    all: list[Trial] = field(default_factory=list)

    def start(self, gpu_type: str, options: list[str]) -> None:
        gres = f"gpu:{gpu_type}:1" if gpu_type else "gpu:1"
        own = [
            f"--job-name={self.name}",
            f"--gres={gres}",
            "--nodes=1",
            "--ntasks=1",
            "--chdir=/",
            "--mpi=none",
        ]
        # None of the caller's variables: inside an allocation, they would make srun start a step of it.
        environment = {"PATH": "/usr/bin:/bin", "MIG_RESOLVE_FORMAT": "uuid"}
        srun = subprocess.Popen(
            [self.slurm.program("srun"), *own, *options, *job_report.command()],
            env={**environment, **({"SLURM_CONF": self.conf_path} if self.conf_path else {})},
            stdin=subprocess.PIPE,
            **self.slurm.identity(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.all.append(Trial(gpu_type, srun))

    def listen(self, seconds: float) -> None:
        with selectors.PollSelector() as selector:
            for trial in self.all:
                if trial.srun.stdout and not trial.ended:
                    selector.register(trial.srun.stdout, selectors.EVENT_READ, trial)
            for key, _ in selector.select(seconds):
                key.data.hear(os.read(key.fd, 1 << 16))

    def waiting_reasons(self) -> list[str]:
        listed = self.slurm.run("squeue", "--noheader", "--all", *self._filter, "--states=PD", "--format=%r")
        return sorted(set(listed.splitlines()))

    def end(self) -> None:
        """Let the tasks that hold finish, and cancel the rest."""
        for trial in self.all:
            if trial.srun.stdin:
                trial.srun.stdin.close()
            if not trial.settled:
                trial.srun.terminate()
        deadline = time.monotonic() + _GRACE_SECONDS
        for trial in self.all:
            try:
                trial.srun.wait(max(0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                trial.srun.kill()
        if any(trial.srun.returncode != 0 for trial in self.all):
            try:
                self.slurm.run("scancel", "--quiet", *self._filter)
            except Problem as problem:
                raise Problem(problem.cause, f'run "scancel --name={self.name}" later') from None

    @property
    def _filter(self) -> tuple[str, str]:
        return f"--name={self.name}", f"--user={os.getuid()}"


@contextlib.contextmanager
def trials(slurm: Installation, conf_path: str | None) -> Iterator[Trials]:
    running = Trials(slurm, conf_path)
    try:
        yield running
    finally:
        running.end()
