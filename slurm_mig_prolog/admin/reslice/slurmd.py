"""Stopping and starting slurmd, by the site's own commands."""

from __future__ import annotations

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable

from ...errors import Problem, WrongCall, quoted
from ...slurm.daemons import running_slurmd
from ...system.machine import Machine
from ...system.ownership import other_writers
from ...system.waiting import noted_signals, wait_for

STOP, START = "systemctl stop slurmd", "systemctl start slurmd"
_SYSTEMD_SECONDS = 100  # it waits 90 s for a unit before it gives up or kills


class SlurmdControl:
    def __init__(self, machine: Machine, stop: str, start: str, timeout: float) -> None:
        self._machine, self._timeout = machine, timeout
        self._commands = {"--stop-slurmd": stop, "--start-slurmd": start}

    def check_commands(self) -> None:
        for option in self._commands:
            self._words(option)

    def restart(self, between: Callable[[], object] = lambda: None) -> None:
        """Once slurmd is stopped it is started again, whatever signal comes and whether `between` fails."""
        with noted_signals() as caught:
            if running_slurmd(self._machine):
                self._run("--stop-slurmd")
                if not wait_for(lambda: not running_slurmd(self._machine), self._timeout):
                    raise Problem("slurmd still runs after it was told to stop", "correct --stop-slurmd")
            try:
                between()
            finally:
                # Its start time, in whole seconds, is slurmctld's only sign of a new registration.
                time.sleep(1.02 - time.time() % 1)
                self._run("--start-slurmd")
        for number in caught:
            signal.raise_signal(number)

    def _words(self, option: str) -> list[str]:
        try:
            words = shlex.split(self._commands[option])
        except ValueError:
            words = []
        program = shutil.which(words[0]) if words else None
        if not program:
            raise WrongCall(
                f"cannot find the command {quoted(self._commands[option])}", f"give one with {option}"
            )
        # A full path is root's own choice. PATH may have come from a user.
        if program != words[0] and os.geteuid() == 0 and other_writers(program):
            raise WrongCall(
                f"root does not run {program}, because another user can change it",
                f"give {option} a full path",
            )
        return [program, *words[1:]]

    def _run(self, option: str) -> None:
        command = quoted(self._commands[option])
        # Not a pipe, which a daemon could keep open; and in a session that no Ctrl-C reaches.
        with tempfile.TemporaryFile() as output:
            try:
                status = subprocess.call(
                    self._words(option),
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                    timeout=_SYSTEMD_SECONDS + self._timeout,
                )
            except subprocess.TimeoutExpired:
                raise Problem(f"{command} did not end", f"give {option} a command that returns") from None
            except OSError as error:
                raise Problem(f"cannot run {command}: {error.strerror}", f"correct {option}") from None
            if status:
                output.seek(0)
                said = output.read(1000).decode(errors="replace").strip().partition("\n")[0]
                raise Problem(
                    f"{command} failed with {quoted(said, 200) if said else status}", "see slurmd's log"
                )
