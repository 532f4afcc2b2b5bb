"""Slurm's processes on this node, as /proc shows them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Optional, TypedDict

from ..system.machine import Machine, read_text
from .syntax import split_pairs
from .task import step_title


class Slurmd(TypedDict):
    pid: int
    program: str  # as it was started: not always a full path
    node: Optional[str]  # from -N
    dynamic: bool
    gres: Optional[str]  # from --conf


CONFIGLESS_PATH = "/run/slurm/conf/slurm.conf"


def running_slurmd(machine: Machine) -> Slurmd | None:
    return machine.ask("slurmd", "", _find_slurmd, Optional[Slurmd])


def conf_path_of(machine: Machine, slurmd: Slurmd) -> str | None:
    """The slurm.conf that slurmd was told to read, or that it fetched; None for its built-in path."""

    def read() -> str | None:
        arguments, variables = [], []
        with contextlib.suppress(OSError):
            arguments = read_text(f"/proc/{slurmd['pid']}/cmdline").split("\0")
            variables = read_text(f"/proc/{slurmd['pid']}/environ").split("\0")  # Only root may.
        if _option(arguments, "--conf-server"):
            return CONFIGLESS_PATH
        named = [variable[11:] for variable in variables if variable.startswith("SLURM_CONF=")]
        return _option(arguments, "-f") or next(iter(named), None)

    return machine.ask("slurmd's conf", "", read, Optional[str])


def running_steps(machine: Machine) -> list[str]:
    """The titles of this node's steps, such as "5.batch"."""
    return machine.ask(
        "steps",
        "",
        lambda: [title for _, line in slurm_processes_of_root() if (title := step_title(line))],
        list[str],
    )


def _find_slurmd() -> Slurmd | None:
    for pid, line in slurm_processes_of_root():
        program, *arguments = line.rstrip("\0").split("\0")
        if os.path.basename(program) == "slurmd":
            conf = {key.lower(): value for key, value in split_pairs(_option(arguments, "--conf") or "")[0]}
            return {
                "pid": pid,
                "program": program,
                "node": _option(arguments, "-N"),
                "dynamic": any(word[:1] == "-" and "Z" in word and word[1:].isalpha() for word in arguments),
                "gres": conf.get("gres"),
            }
    return None


def _option(arguments: list[str], name: str) -> str | None:
    joined = f"{name}=" if name.startswith("--") else name
    for word, following in zip(arguments, [*arguments[1:], None]):
        if word == name:
            return following
        if word.startswith(joined):
            return word[len(joined) :]
    return None


def slurm_processes_of_root() -> Iterator[tuple[int, str]]:
    """Any user can call a process slurmd, so only root's count."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            # The directory also belongs to root when the process is set-uid: only its status tells.
            if os.stat(f"/proc/{pid}").st_uid == 0:
                line = read_text(f"/proc/{pid}/cmdline")
                if "slurm" in line and "\nUid:\t0\t" in read_text(f"/proc/{pid}/status"):
                    yield int(pid), line
        except OSError:
            continue
