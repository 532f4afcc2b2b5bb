"""The jobs' slices as rows, for the commands that show a node."""

from __future__ import annotations

from dataclasses import dataclass

from ..nodemap.model import Row
from ..nodemap.survey import Survey
from ..system.machine import Machine
from .claims import read_claims
from .config import read_config
from .gres import own_sizes
from .survey import dynamic_minors, live_slices


@dataclass(frozen=True)
class HeldSlice:
    row: Row  # with its GPU's index, and the Type of its size
    job_id: int | None  # None for one that waits to be destroyed


def size_names(machine: Machine) -> list[str]:
    config = read_config(machine) if dynamic_minors(machine) else None
    return list(own_sizes(config)) if config else []


def held_slices(survey: Survey, gpu_rows: tuple[Row, ...]) -> list[HeldSlice]:
    """The driver shows a job only its own slice, so the Prolog's records describe the others."""
    config = read_config(survey.machine) if dynamic_minors(survey.machine) else None
    if not config:
        return []
    claims = {(claim.minor, claim.slice.gi): claim for claim in read_claims(survey.machine) if claim.slice}
    gpus = {row.minor: row for row in gpu_rows if row.is_dynamic}
    held = []
    for row in live_slices(survey):
        claim, gpu = claims.get((row.minor or 0, row.gi or 0)), gpus.get(row.minor, row)
        if claim and claim.slice and not row.uuid:
            profile, memory_mib = claim.slice.profile, config.memory_mib.get(claim.slice.profile)
            row = row._replace(profile=profile, memory_mib=memory_mib, uuid=claim.slice.uuid, fault="")
        row = row._replace(index=gpu.index, source=gpu.source, type=config.types.get(row.profile, ""))
        held.append(HeldSlice(row, claim.job_id if claim else None))
    return held
