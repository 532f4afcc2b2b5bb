"""The node's devices: all of them, and those that the calling process holds or can see."""

from __future__ import annotations

from collections.abc import Collection

from ..binding.decision import bind_even_without_mig, decide
from ..binding.model import Rule
from ..errors import Problem
from ..nodemap.join import Hardware
from ..nodemap.model import NodeMap, Row
from ..nodemap.survey import Survey
from ..nvidia.inventory import Inventory
from ..system.machine import DENIED, Machine
from .words import counted


def own_devices(survey: Survey) -> tuple[Row, ...]:
    """Also on a node without slices, where the TaskProlog does nothing."""
    decision = decide(survey)
    binding = decision.binding
    if binding.rule is Rule.NO_MIG and decision.task.gpu_count:
        binding = bind_even_without_mig(survey, decision.task)
    if binding.refusal:
        raise binding.refusal
    if not binding.rows:
        cause = f"not in a task with GPUs ({binding.reason})"
        raise Problem(cause, 'run this inside a job, or see "mig-resolve list"')
    return binding.rows


def is_denied(machine: Machine, row: Row) -> bool:
    return any(machine.probe(path) == DENIED for path in row.files)


def is_hidden(machine: Machine, row: Row) -> bool:
    """Whether the driver hides this device from the caller. gres.conf may list only some of its files."""
    return any(machine.probe(path) == DENIED for path in row.files + row.needs)


def is_uuid(value: str | None) -> bool:
    return (value or "").startswith(("MIG-", "GPU-"))


def files_have_changed(on_disk: NodeMap | None, in_force: NodeMap) -> bool:
    if not on_disk:
        return True
    return not in_force.detection and [r.files for r in on_disk.rows] != [r.files for r in in_force.rows]


def hidden_notice(hidden: int, total: int) -> str:
    if hidden == total:
        return "this job or step holds no device; run this outside a job to see the node's"
    return f"this job cannot see the node's other {counted(hidden, 'device')}; run this outside a job for all"


def all_devices(hardware: Hardware, inventory: Inventory) -> tuple[Row, ...]:
    """Or a Problem: a list with gaps would silently leave devices idle."""
    rows = hardware.device_rows()
    if faults := inventory["faults"] + [f"{row.name} {row.fault}" for row in rows if row.fault]:
        raise Problem(faults[0], 'run this outside any job, when "nvidia-smi -L" shows every device')
    if not rows:
        raise Problem("the driver shows neither a slice nor a whole GPU", "make the slices first")
    return rows


def left_out(inventory: Inventory, dynamic_minors: Collection[int]) -> list[str]:
    """A message for each GPU that adds no device."""
    return [
        f"GPU {gpu['minor']} is left out: it is in MIG mode, but has no slice"
        for gpu in inventory["gpus"]
        if gpu["mig"] and not gpu["slices"] and gpu["minor"] not in dynamic_minors
    ]
