"""Whether gres.conf still describes the hardware."""

from __future__ import annotations

from ...errors import Problem
from ...nodemap.join import rows_of
from ...nodemap.survey import Survey
from ..gres_conf.type_names import fits


def lists_devices(survey: Survey) -> bool:
    """False where Slurm detects the devices, and gres.conf has no files that could go stale."""
    return not survey.detection or any(record.paths for record in survey.gres_conf.gpus)


def first_mismatch(survey: Survey) -> str | None:
    """Raises a Problem where Slurm's files or the driver cannot be read."""
    if survey.gres_conf.faults:
        raise survey.gres_conf.faults[0]
    if not lists_devices(survey):
        return None
    if survey.inventory["faults"]:
        raise Problem(survey.inventory["faults"][0], 'try "nvidia-smi -L"')
    records = survey.gres_conf.gpus
    rows = survey.hardware.joined_rows(
        rows_of([(record, unit) for record in records for unit in record.units])
    )
    for row in rows:
        if row.fault:
            return f"{row.source} {row.fault}"
        # A new slice often takes over the ids of an old one of another size.
        if not fits(row.type, row):
            return f"{row.source} has Type={row.type}, but its device is a {row.profile or 'whole GPU'}"
    listed = {row.uuid for row in rows}
    for row in survey.hardware.device_rows():
        if row.is_slice and row.uuid not in listed:
            return f"no line has the {row.profile} that is GPU {row.minor} instance {row.gi}"
    return None
