"""What only the checks ask of the machine. Each answer is small, and safe to put in a snapshot."""

from __future__ import annotations

import glob
import os
import re
from itertools import islice
from typing import TypedDict

from ...nvidia import caps
from ...system.machine import Machine, read_text

TASK_PROLOG, PROLOG = "mig-task-prolog", "mig-prolog"
HEALTH_CHECK = "mig-health-check"
PROGRAMS = (TASK_PROLOG, PROLOG, HEALTH_CHECK)
HOOKS = {"TaskProlog": TASK_PROLOG, "Prolog": PROLOG, "Epilog": PROLOG}
MAX_SCRIPTS = 200
MAX_SCRIPT_BYTES = 1 << 20

_PATH = re.compile(r"(?<![\w}$.*])/[\w./*?+-]+")


class Hook(TypedDict):
    runnable: bool  # by every user
    readable: bool  # by us, so that `calls` is complete
    calls: list[str]


def hook(machine: Machine, pattern: str) -> Hook:
    """Which of our programs a hook of slurm.conf leads to. The site's scripts themselves are not kept."""
    return machine.ask("hook", pattern, lambda: _follow(pattern), Hook)


def closed_to_users(machine: Machine) -> list[str]:
    """The driver's device files and directory that only their owner may use."""

    def closed() -> list[str]:
        paths = [caps.DIRECTORY, *glob.glob("/dev/nvidia[0-9]*"), *glob.glob(f"{caps.DIRECTORY}/*")]
        modes = {path: os.stat(path).st_mode for path in paths if os.path.exists(path)}
        return sorted(
            path for path, mode in modes.items() if not mode & (0o011 if path == caps.DIRECTORY else 0o044)
        )

    return machine.ask("closed files", "", closed, list[str])


def _follow(pattern: str) -> Hook:
    """Through globs, symbolic links, and the scripts and .d directories that a script names by full path."""
    queue = _matches(pattern)
    runnable = bool(queue) and all(os.stat(path).st_mode & 0o005 == 0o005 for path in queue)
    calls, readable = set(), True
    for path in islice(queue, MAX_SCRIPTS):
        name = os.path.basename(os.path.realpath(path))
        if name in PROGRAMS:
            calls.add(name)
            continue
        try:
            text = read_text(path) if os.path.getsize(path) <= MAX_SCRIPT_BYTES else ""
        except OSError:
            readable = False
            continue
        code = "" if "\0" in text else re.sub(r"(^|\s)#.*", "", text, flags=re.MULTILINE)
        calls.update(name for name in PROGRAMS if re.search(rf"(?<![\w-]){name}(?![\w-])", code))
        for named in islice(dict.fromkeys(_PATH.findall(code)), MAX_SCRIPTS):
            named = named.rstrip("/")
            if not named.startswith(("/dev", "/proc", "/sys")) and "*" not in os.path.dirname(named):
                found = _matches(f"{named}/*" if named.endswith(".d") else named)
                queue += [file for file in found if file not in queue and len(queue) < MAX_SCRIPTS]
    return {"runnable": runnable, "readable": readable, "calls": sorted(calls)}


def _matches(pattern: str) -> list[str]:
    return sorted(filter(os.path.isfile, islice(glob.iglob(pattern), MAX_SCRIPTS)))
