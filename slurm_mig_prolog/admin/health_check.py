"""The HealthCheckProgram: drain the node while check finds an error, and lift our own drain afterwards."""

from __future__ import annotations

from ..errors import Problem
from ..hooks import drain, prolog, take_variables
from ..nodemap.survey import Survey
from ..settings import read_settings
from ..slurm.node_record import read_node
from ..system.machine import Machine
from ..system.syslog import INFO, WARNING, log
from . import check
from .check.finding import ERROR, NOT_CHECKED

PROGRAM = "mig-health-check"


def main() -> int:
    take_variables()
    machine = Machine()
    survey = Survey(machine, read_settings(machine))
    try:
        if survey.settings.mode == "enforce":
            _check(survey)
    except Problem as problem:
        log(PROGRAM, WARNING, str(problem))
    return 0


def _check(survey: Survey) -> None:
    node = read_node(survey.slurm, survey.node)
    is_our_drain = "DRAIN" in node.flags and node.reason.startswith((f"{PROGRAM}: ", f"{prolog.PROGRAM}: "))
    if not (survey.has_mig or is_our_drain) or (node.is_out_of_service and not is_our_drain):
        return
    findings = check.findings(survey)
    errors = [finding for finding in findings if finding.severity == ERROR]
    known = [finding for finding in errors if finding.rule != NOT_CHECKED]
    if known:
        cause = f"{known[0].cause} [{known[0].rule}]"
        if drain.drain(survey, f"{PROGRAM}: {cause}"):
            log(PROGRAM, WARNING, f"drained {survey.node}: {cause}")
    elif errors:
        raise Problem(f"could not check: {errors[0].cause}", errors[0].cure)
    elif any(finding.rule == "stale-slurmd" for finding in findings):
        return  # The files are repaired, but slurmd still runs on the old ones.
    # Someone may have drained it for a reason of their own while we checked.
    elif is_our_drain and read_node(survey.slurm, survey.node).reason == node.reason:
        survey.slurm.run("scontrol", "update", f"NodeName={survey.node}", "State=UNDRAIN")
        log(PROGRAM, INFO, f"{survey.node} is healthy again, and back in service")
