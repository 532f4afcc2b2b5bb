"""The HealthCheckProgram: drain the node while it has a fault, and lift our own drain afterwards."""

from __future__ import annotations

import time

from ..dynamic.survey import DynamicSurvey
from ..errors import Problem
from ..hooks import faults, take_variables
from ..hooks.faults import Fault
from ..hooks.stepping_aside import waits_for_older_jobs
from ..nodemap import store
from ..nodemap.in_force import likely_loaded
from ..nodemap.loaded_files import changed_since_loaded, gres_files, has_loaded
from ..nodemap.model import NodeMap
from ..nodemap.survey import Survey
from ..slurm import drain
from ..slurm.node_record import read_node
from ..system.machine import Machine
from ..system.syslog import INFO, WARNING, log
from . import check
from .check.finding import ERROR, NOT_CHECKED

PROGRAM = drain.HEALTH_CHECK

_SECOND_LOOK_WITHIN_SECONDS = 15  # Slurm kills us after 60.


def main() -> int:
    take_variables()
    survey = DynamicSurvey(Machine())
    try:
        if survey.settings.mode == "enforce":
            _check(survey)
    except (Problem, OSError) as error:
        log(PROGRAM, WARNING, str(error))
    return 0


def _check(survey: Survey) -> None:
    node = read_node(survey.slurm, survey.node)
    is_our_drain = drain.is_drained_for_fault(node)
    if not (survey.has_mig or is_our_drain) or (node.is_out_of_service and not is_our_drain):
        return
    deadline = time.monotonic() + _SECOND_LOOK_WITHIN_SECONDS
    for_finding = node.reason.startswith(PROGRAM) and "]; run " in node.reason  # It ends in a check's name.
    fault = faults.confirmed_fault(
        lambda: _fault(survey.machine, for_finding), lambda: time.monotonic() < deadline
    )
    if fault and is_our_drain:
        # A check's finding leaves the Prolog's reason: by it the hooks know a drain that they may lift.
        if node.reason.startswith(PROGRAM) or not fault.cause.endswith("]"):
            drain.update_reason(survey.slurm, node, fault.cause, fault.cure)
    elif fault:
        if drain.drain(survey.slurm, survey.node, PROGRAM, fault.cause, fault.cure):
            log(PROGRAM, WARNING, f"drained {survey.node}: {fault.cause}")
    elif (
        is_our_drain and not waits_for_older_jobs(survey.slurm, node.name) and drain.lift(survey.slurm, node)
    ):
        log(PROGRAM, INFO, f"{survey.node} is healthy again, and back in service")


def _fault(machine: Machine, must_check_files: bool) -> Fault | None:
    """Raises a Problem where we can neither drain the node nor call it healthy."""
    survey = DynamicSurvey(machine)
    try:
        hardware = survey.hardware
    except Problem as problem:
        return faults.driver_fault(problem)
    stored = store.stored_for_running_slurmd(machine, survey.node)
    if stored and has_loaded(survey, [store.MAP_PATH]):  # No job has come since slurmd read its files again.
        stored = None
    detected = stored.detected if stored else ()
    listing, edited = _loaded_listing(survey, stored.node_map if stored else None)
    if listing and (fault := faults.device_fault(survey, hardware.join(listing), detected)):
        return fault
    # A file that slurmd has not loaded may be half saved. No job depends on it yet.
    if edited and (must_check_files or not listing):
        raise Problem(f"{edited[0]} has changed since slurmd read it", "restart slurmd")
    found = [] if edited else check.findings(survey, ["unknown-tres-type"])  # That warning asks slurmdbd.
    errors = [finding for finding in found if finding.severity == ERROR]
    for finding in errors:
        if finding.rule != NOT_CHECKED:
            return Fault(f"{finding.cause} [{finding.rule}]", 'run "mig-resolve check"')
    if errors:
        raise Problem(f"could not check: {errors[0].cause}", errors[0].cure)
    return None


def _loaded_listing(survey: Survey, stored: NodeMap | None) -> tuple[NodeMap | None, list[str]]:
    """The devices that slurmd has loaded, if we know them, and the files that have changed since."""
    on_disk = survey.listing_if_readable
    edited = changed_since_loaded(survey, survey.files_read, cautious=True) or []
    if not edited:
        return on_disk, []
    if stored:
        # slurm.conf may be half saved, so only an edit of gres.conf can overrule the map.
        is_whole = on_disk and not on_disk.shortfall and not gres_files(survey).isdisjoint(edited)
        return (likely_loaded(survey, stored, on_disk) if on_disk and is_whole else stored), edited
    return (on_disk if on_disk and gres_files(survey).isdisjoint(edited) else None), edited
