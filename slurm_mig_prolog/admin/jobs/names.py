"""Names of users and programs. Nothing asks for them while a snapshot is taken, so it holds none."""

from __future__ import annotations

import pwd
from collections.abc import Callable

from ...errors import Problem
from ...system.machine import Machine, read_text


def user_name(machine: Machine, uid: int | None) -> str | None:
    return None if uid is None else _name(machine, "user name", uid, lambda: pwd.getpwuid(uid).pw_name)


def program_name(machine: Machine, pid: int) -> str | None:
    return _name(machine, "program name", pid, lambda: read_text(f"/proc/{pid}/comm").removesuffix("\n"))


def _name(machine: Machine, kind: str, number: int, reader: Callable[[], str]) -> str | None:
    try:
        return machine.ask(kind, str(number), reader, str)
    except (KeyError, OSError, Problem):
        return None
