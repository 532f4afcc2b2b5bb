"""selftest's jobs: one srun for each device, all running at once.

srun brings the answers back without a shared directory. And as a task holds its device only until its
input ends, even a selftest that is killed outright leaves no job running.
"""

from __future__ import annotations

import os
import selectors
import subprocess
import time
from typing import Any

from ...dynamic.offers import asked_types
from ...errors import Problem
from ...slurm.installation import Installation
from ...slurm.queue import read_jobs
from . import job_report

_MAX_OUTPUT = 1 << 20
_GRACE_SECONDS = 5


class Srun:
    """One running srun, and what it has printed so far."""

    def __init__(self, gpu_type: str, argv: list[str], **popen_options: Any) -> None:
        self.gpu_type = gpu_type
        self.process = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **popen_options,
        )
        self.has_ended = False
        self.report: job_report.JobReport | None = None
        self._output = b""

    @property
    def has_answered(self) -> bool:
        return self.has_ended or self.report is not None

    @property
    def lines(self) -> list[str]:
        return self._output.decode(errors="replace").split("\n")[:-1]

    def add_output(self, chunk: bytes) -> None:
        self.has_ended = not chunk
        self._output = (self._output + chunk)[-_MAX_OUTPUT:]
        self.report = self.report or next(filter(None, map(job_report.parse_report, self.lines)), None)


class SrunGroup:
    """The jobs on one node. Call close() whatever happens."""

    def __init__(self, slurm: Installation) -> None:
        self.sruns: list[Srun] = []
        self._slurm = slurm
        # Random, so that cancelling by name spares every other job, another selftest's too.
        self._name = f"mig-selftest-{os.urandom(6).hex()}"
        self._own_jobs = (f"--name={self._name}", f"--user={os.getuid()}")

    @property
    def answers(self) -> int:
        return sum(srun.has_answered for srun in self.sruns)

    def start(self, gpu_type: str, options: list[str]) -> None:
        gres = f"gpu:{gpu_type}:1" if gpu_type else "gpu:1"
        argv = [self._slurm.program("srun"), f"--job-name={self._name}", f"--gres={gres}"]
        argv += ["--nodes=1", "--ntasks=1", "--chdir=/", "--mpi=none", *options, *job_report.command()]
        # Inside an allocation, the caller's variables would make srun start a step of it.
        popen_options = self._slurm.command_options(PATH="/usr/bin:/bin", MIG_RESOLVE_FORMAT="uuid")
        self.sruns.append(Srun(gpu_type, argv, **popen_options))

    def read_output(self, seconds: float) -> None:
        with selectors.PollSelector() as selector:
            for srun in self.sruns:
                if srun.process.stdout and not srun.has_ended:
                    selector.register(srun.process.stdout, selectors.EVENT_READ, srun)
            for key, _ in selector.select(seconds):
                key.data.add_output(os.read(key.fd, 1 << 16))

    def waiting(self) -> list[tuple[str, str]]:
        """The Type of each job that is pending, and Slurm's reason."""
        jobs = read_jobs(self._slurm, *self._own_jobs, "--states=PD")
        return [(gpu_type, job.reason) for job in jobs for gpu_type in asked_types(job)]

    def close(self) -> None:
        """Let the tasks that run finish, and cancel the rest."""
        for srun in self.sruns:
            if srun.process.stdin:
                srun.process.stdin.close()
            if not srun.has_answered:
                srun.process.terminate()
        deadline = time.monotonic() + _GRACE_SECONDS
        for srun in self.sruns:
            try:
                srun.process.wait(max(0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                srun.process.kill()
        if any(srun.process.returncode != 0 for srun in self.sruns):
            try:
                self._slurm.run("scancel", "--quiet", *self._own_jobs)
            except Problem as problem:
                raise Problem(problem.cause, f'run "scancel --name={self._name}" later') from None
