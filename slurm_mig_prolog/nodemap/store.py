"""The node map that the Prolog keeps in /run, and the files that it keeps there for each job."""

from __future__ import annotations

import contextlib
import re
import zlib
from typing import NamedTuple, Optional

from ..errors import Problem
from ..system.files import RUN_DIR, ensure_root_owned_dir, write_atomically
from ..system.machine import Machine
from ..system.schema import from_json, to_json
from .model import NodeMap
from .survey import Survey

MAP_PATH = f"{RUN_DIR}/node-map.json"
VERSION = 2  # Snapshots hold this file too, so a later version needs a migration for them.


class StoredMap(NamedTuple):
    node_map: NodeMap
    slurmd_pid: Optional[int]
    hardware: str  # the fingerprint of the devices that the driver described; empty if it did not answer
    unconfirmed: tuple[str, ...] = ()  # UUIDs that the driver has not named since procfs got new times
    detected: tuple[str, ...] = ()  # under AutoDetect, the UUIDs that slurmd has loaded


def load(machine: Machine, node: str | None) -> StoredMap | None:
    """None for a map that is missing, damaged, not root's, or of another version or node."""
    try:
        stored = loads(machine.read_trusted(MAP_PATH))
    except (OSError, ValueError):
        return None
    return stored if stored.node_map.node == node else None


def dumps(stored: StoredMap) -> str:
    body = to_json(stored)
    return f"{_header(body)}\n{body}"


def loads(text: str) -> StoredMap:
    header, _, body = text.partition("\n")
    if header != _header(body):
        raise ValueError("damaged, or of another version")
    stored: StoredMap = from_json(StoredMap, body)
    return stored


def _header(body: str) -> str:
    return f"slurm-mig-prolog map {VERSION} {zlib.crc32(body.encode())}"


def map_in_force(survey: Survey) -> NodeMap:
    """The map that running jobs are bound by. After an edit it differs from what Slurm's files say now."""
    stored = stored_if_in_use(survey)
    return survey.hardware.join(stored.node_map) if stored else survey.node_map


def stored_if_in_use(survey: Survey) -> StoredMap | None:
    """The stored map while some job uses it. Once a site has removed Prolog=, nothing keeps it current."""
    is_in_use = not survey.overridden and prepared_jobs(survey.machine)
    return stored_for_running_slurmd(survey.machine, survey.node) if is_in_use else None


def stored_for_running_slurmd(machine: Machine, node: str) -> StoredMap | None:
    stored = load(machine, node)
    return stored if stored and stored.node_map.has_mig and _is_running(machine, stored.slurmd_pid) else None


def _is_running(machine: Machine, pid: int | None) -> bool:
    """Where hidepid hides root's processes, even process 1, the answer is yes."""
    return machine.exists(f"/proc/{pid}") or not machine.exists("/proc/1")


# Each job's files


def job_path(job_id: int) -> str:
    """bin/mig-prolog makes this file when it has found the stored map current for the job."""
    return f"{RUN_DIR}/job-{job_id}"


def prepared_jobs(machine: Machine) -> set[int]:
    """With those whose Prolog ran and gave up. bin/mig-prolog marks them with job-ID.unchecked."""
    matches = (re.fullmatch(r"job-([0-9]{1,10})(\.unchecked)?", name) for name in machine.listdir(RUN_DIR))
    return {int(match[1]) for match in matches if match}


def unchecked_path(job_id: int) -> str:
    return f"{job_path(job_id)}.unchecked"


def write_refusal(job_id: int, refusal: Problem) -> None:
    """Refuse each GPU task of a job on this node."""
    ensure_root_owned_dir(RUN_DIR)
    write_atomically(unchecked_path(job_id), to_json((refusal.cause, refusal.cure)), durable=False)


def refusal(machine: Machine, job_id: int) -> Problem | None:
    """What write_refusal was given, if it was called."""
    with contextlib.suppress(OSError):
        if text := machine.read_trusted(unchecked_path(job_id)):
            return Problem(*from_json(list[str], text))
    return None


def told_indices(machine: Machine, job_id: int) -> list[str]:
    """Those that Slurm told the job's Prolog. Some or all of the job's may be missing."""
    try:
        return machine.read_trusted(job_path(job_id)).strip().split(",")
    except OSError:
        return []


def devices_path(job_id: int) -> str:
    """Only a job whose devices are in no row of the map has this file."""
    return f"{job_path(job_id)}.devices"
