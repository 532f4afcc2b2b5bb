"""Which job holds how many shards of which dynamic GPU, and which slice. Kept in /run, under the lock."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Optional

from ..system.files import RUN_DIR, remove, write_atomically
from ..system.machine import Machine
from ..system.schema import from_json, to_json
from .instances import JobSlice

PATH = f"{RUN_DIR}/dynamic-jobs.json"


class Claim(NamedTuple):
    job_id: int
    minor: int
    shards: int  # all of them for a job that holds the GPU itself
    slice: Optional[JobSlice] = None  # None if the job was refused, or its slice is gone


def read_claims(machine: Machine) -> list[Claim]:
    """A damaged file counts as lost. The fence then shows which slices are in use."""
    try:
        claims: list[Claim] = from_json(list[Claim], machine.read_trusted(PATH))
    except (OSError, ValueError):
        return []
    return claims


def write_claims(claims: Sequence[Claim]) -> None:
    if claims:
        write_atomically(PATH, to_json(tuple(claims)) + "\n", durable=False)
    else:
        remove(PATH)
