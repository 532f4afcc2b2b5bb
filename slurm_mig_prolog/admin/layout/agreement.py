"""Whether gres.conf still describes the hardware."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...errors import Problem
from ...nodemap.join import device_files, rows_of
from ...nodemap.survey import Survey
from ...nvidia.caps import caps_major
from ...slurm.gres_conf import Record, dynamic_type, is_dynamic_type
from ..gres_conf.type_names import fits


@dataclass(frozen=True)
class Mismatch:
    minors: set[int]  # the GPUs that it is about
    text: str
    is_broken: bool = False  # a line names no working device


def lists_devices(survey: Survey) -> bool:
    """False where Slurm detects the devices, and gres.conf has no files that could go stale."""
    return not survey.detection or any(record.paths for record in survey.gres_conf.gpus)


def first_mismatch(survey: Survey) -> str | None:
    """Raises a Problem where Slurm's files or the driver cannot be read."""
    if survey.gres_conf.faults:
        raise survey.gres_conf.faults[0]
    found = mismatches(survey, survey.gres_conf.gpus) if lists_devices(survey) else ()
    return next((mismatch.text for mismatch in found), None)


def gres_conf_verdict(survey: Survey) -> tuple[bool | None, str]:
    """Whether gres.conf matches the hardware, None if that is unknown, and the same in words."""
    if not survey.conf_path:
        return None, ""
    try:
        mismatch = first_mismatch(survey)
    except Problem as problem:
        return None, f"cannot tell whether gres.conf matches: {problem.cause}"
    if mismatch:
        return False, f'gres.conf no longer matches: {mismatch}; "mig-resolve gres-conf" prints new lines'
    return True, "gres.conf matches the hardware"


def mismatches(survey: Survey, records: Sequence[Record]) -> Iterator[Mismatch]:
    if survey.inventory["faults"]:
        raise Problem(survey.inventory["faults"][0], 'try "nvidia-smi -L"')
    units = [(record, unit) for record in records for unit in record.units]
    rows = survey.hardware.joined_rows(rows_of(units))
    for row in rows:
        if row.fault:
            yield Mismatch(minors_of(survey, row.files), f"{row.source} {row.fault}", is_broken=True)
        elif row.type != dynamic_type(row.minor or 0) if row.is_dynamic else is_dynamic_type(row.type):
            text = (
                f"{row.source} has Type={row.type}, but its GPU is {'' if row.is_dynamic else 'not '}dynamic"
            )
            yield Mismatch(minors_of(survey, row.files), text)
        elif not fits(row.type, row):
            # A new slice often takes over the ids of an old one of another size.
            text = f"{row.source} has Type={row.type}, but its device is a {row.profile or 'whole GPU'}"
            yield Mismatch(minors_of(survey, row.files), text)
    listed = {row.uuid for row in rows}
    for row in survey.hardware.device_rows():
        if row.is_slice and row.uuid not in listed:
            text = f"no line has the {row.profile} that is GPU {row.minor} instance {row.gi}"
            yield Mismatch(minors_of(survey, row.files), text)
        elif row.is_dynamic and row.uuid not in listed:
            yield Mismatch(minors_of(survey, row.files), f"no line has the dynamic GPU {row.minor}")


def minors_of(survey: Survey, paths: Sequence[str]) -> set[int]:
    files = device_files(survey.machine, paths, caps_major(survey.machine))
    return {minor for minor, _, _ in files.addresses}
