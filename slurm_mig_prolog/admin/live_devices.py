"""All of a node's devices, for the files that hand them to a scheduler."""

from __future__ import annotations

from ..errors import Problem
from ..nodemap.model import Row
from ..nodemap.survey import Survey


def all_devices(survey: Survey) -> tuple[Row, ...]:
    """Or a Problem: a list with gaps would silently leave devices idle."""
    rows = survey.hardware.device_rows()
    if faults := survey.inventory["faults"] + [f"{row.name} {row.fault}" for row in rows if row.fault]:
        raise Problem(faults[0], 'run this outside any job, when "nvidia-smi -L" shows every device')
    if not rows:
        raise Problem("the driver shows neither a slice nor a whole GPU", "make the slices first")
    return rows


def left_out(survey: Survey) -> list[str]:
    """A message for each GPU that adds no device."""
    return [
        f"GPU {gpu['minor']} is left out: it is in MIG mode, but has no slice"
        for gpu in survey.inventory["gpus"]
        if gpu["mig"] and not gpu["slices"] and gpu["minor"] not in survey.dynamic_minors
    ]
