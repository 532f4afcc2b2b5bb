"""Faults of the node: what is broken, the command that repairs it, and when we are sure enough to drain."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from ..errors import ASK_ADMIN, Problem
from ..nodemap.model import BY_NVML, NodeMap, Row
from ..nodemap.survey import Survey
from ..nvidia import procfs
from ..settings import LAYOUT_PATH
from ..system.machine import DENIED, MISSING, REACHED, Machine
from ..system.markers import Marker

# The last look at the node found a fault. One slow or failed answer of the driver must drain no node.
SUSPECTED = Marker("fault-suspected")

_REBOOT = "reboot the node when its jobs have ended"
_LOAD_EDIT = "restart slurmd, since gres.conf no longer lists that"


class Fault(NamedTuple):
    cause: str
    cure: str  # for the admin
    rows: tuple[Row, ...] = ()  # the devices that it concerns; none if it concerns all


def confirmed_fault(look: Callable[[], Fault | None], may_look_again: Callable[[], bool]) -> Fault | None:
    """A fault that two looks in a row have found. The first may have been another process's."""
    was_suspected = SUSPECTED.exists()
    fault = look()
    if fault and not was_suspected:
        with contextlib.suppress(OSError):
            SUSPECTED.write()
        if not may_look_again():
            raise Problem(fault.cause, "the next look will tell whether that lasts")
        fault = look()
    if not fault:
        SUSPECTED.remove()
    return fault


def driver_fault(problem: Problem) -> Fault:
    return Fault(problem.cause, problem.cure.removeprefix(ASK_ADMIN) if problem.has_own_cure else _REBOOT)


def device_fault(survey: Survey, node_map: NodeMap, detected: tuple[str, ...]) -> Fault | None:
    """The first device whose tasks are sure to be refused. `detected` is from slurmd's AutoDetect."""
    machine = survey.machine
    faults = {row: fault for row in node_map.rows if (fault := _fault_of(machine, row))}
    if faults:
        first, *more = faults.values()
        cure = _LOAD_EDIT if _are_edited_out(survey.listing_if_readable, tuple(faults)) else first.cure
        return Fault(first.cause + (f" (and {len(more)} more)" if more else ""), cure, tuple(faults))
    if node_map.detection == BY_NVML and len(node_map.rows) < len(node_map.gres_types):
        cause = f"Gres= counts {len(node_map.gres_types)} devices, but only {len(node_map.rows)} exist"
        return Fault(cause, f"{_how_to_create_slices(machine)}, and restart slurmd")
    stale = set(detected).difference(row.uuid for row in node_map.rows)
    if stale and not node_map.constrain_devices:
        return Fault(f"slurmd has detected {min(stale)}, which no longer exists", "restart slurmd")
    return None


def _are_edited_out(on_disk: NodeMap | None, rows: tuple[Row, ...]) -> bool:
    if not on_disk:
        return False
    listed = {row.files for row in on_disk.rows}
    return not (on_disk.detection or on_disk.shortfall) and listed.isdisjoint(row.files for row in rows)


def _fault_of(machine: Machine, row: Row) -> Fault | None:
    if row.is_unanswered or (row.fault and not row.may_work):
        cause = f"{row.name} {row.fault}"
        if row.minor is None:
            return Fault(cause, 'run "mig-resolve check"')
        if row.gi is not None and not machine.exists(procfs.access_file(row.minor, row.gi, row.ci)):
            return Fault(cause, _how_to_create_slices(machine))
        return Fault(cause, _REBOOT if row.is_unanswered else 'run "mig-resolve check"')
    for path in row.files:
        if (state := machine.probe(path)) not in (REACHED, DENIED):
            command = "make-caps" if state == MISSING and row.is_slice else "check"
            return Fault(f"{row.name} lists {path}, which is {state}", f'run "mig-resolve {command}"')
    return None


def _how_to_create_slices(machine: Machine) -> str:
    if machine.exists(LAYOUT_PATH):
        return 'run "mig-resolve layout apply"'
    return 'run "mig-resolve layout apply FILE" with a layout of the lost slices'
