"""The reservations that a pad must ask for.

Only a reservation's jobs start on its nodes, and Slurm looks at them before all other jobs, whatever their
partition and priority. So a pad goes first only if it is in the reservation too. Root may use any.
"""

from __future__ import annotations

import re
import time
from datetime import datetime

from ..slurm import hostlist
from ..slurm.installation import Installation

_SECONDS_AHEAD = 90  # A pad asks for one minute, and starts a moment after we submit it.
_RESERVATION = re.compile(
    r"^ReservationName=(?P<name>.+?) StartTime=(?P<start>\S+) EndTime=(?P<end>\S+) .*\n"
    r" +Nodes=(?P<nodes>\S*) .* Flags=(?P<flags>\S*)\n"
    r"(?P<cores>(?: +NodeName=.*\n)*)",
    re.MULTILINE,
)


def reservations_to_try(slurm: Installation, node: str) -> list[str]:
    """A value of --reservation for each pad to submit, or "" for none. The first pad to start stays."""
    return choose(slurm.show("reservation"), node, time.time())


def choose(report: str, node: str, now: float) -> list[str]:
    """From the report of "scontrol show reservation"."""
    names, takes_whole_node = [], False
    for found in _RESERVATION.finditer(report):
        flags = set(found["flags"].split(","))
        start, end = seconds(found["start"]), seconds(found["end"])
        if "TIME_FLOAT" in flags:  # It never begins, and no job may use it.
            continue
        has_node = hostlist.position(found["nodes"], node) is not None and start <= now + _SECONDS_AHEAD
        if "FLEX" in flags or (now < end and (has_node or ("ANY_NODES" in flags and start <= now))):
            names.append(found["name"])
        if has_node and start <= now < end and not found["cores"]:
            takes_whole_node = True
    inside = [",".join(names)] if names else []
    return inside if takes_whole_node else [*inside, ""]


def seconds(shown: str) -> float:
    """Since the epoch, of a time as Slurm prints it."""
    return datetime.fromisoformat(shown).timestamp()
