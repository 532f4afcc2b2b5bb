"""Compare a node's configuration with its hardware. docs/check.md explains each check.

Each checks_*.py module, and ../dynamic/checks.py, registers its checks with the decorators of registry.py.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from itertools import islice

from ...errors import Problem
from ...nodemap.survey import Survey
from ...settings import Settings
from ...slurm.autodetect import NVML_LINK
from ..dynamic import checks as checks_dynamic  # noqa: F401
from ..words import for_admin
from . import (  # noqa: F401
    checks_autodetect,
    checks_cgroup,
    checks_cloud,
    checks_cluster,
    checks_cores,
    checks_devices,
    checks_files,
    checks_gres,
    checks_hooks,
    checks_layout,
    checks_plugin,
    checks_shares,
    checks_slurm,
    checks_syntax,
    checks_types,
    facts,
)
from .cluster_files import ClusterFiles
from .context import CheckContext, NodeFiles
from .finding import ERROR, NOT_CHECKED, NOTE, WARNING, Finding
from .registry import CHECKS, Check

MAX_FINDINGS_OF_A_CHECK = 100


def findings(survey: Survey, ignore: Collection[str] = ()) -> list[Finding]:
    """What is wrong with the survey's node, most severe first."""
    found = node_findings(survey, ClusterFiles(survey), ignore)
    return [finding.for_nodes([survey.node]) if finding.shared_line else finding for finding in found]


def node_findings(survey: Survey, files: ClusterFiles, ignore: Collection[str]) -> list[Finding]:
    """For one of many nodes, which share `files` if theirs are equal. No line is split between them yet."""
    return _run(_checks_in_use(survey.settings, ignore), CheckContext(survey, files))


def file_findings(
    survey: Survey, nodes: Iterable[str], ignore: Collection[str] = ()
) -> dict[str, list[Finding]]:
    """What Slurm's files alone show of each of these nodes. The files are parsed once."""
    files = ClusterFiles(survey)
    checks = [check for check in _checks_in_use(survey.settings, ignore) if not check.needs_hardware]
    return {name: _run(checks, NodeFiles(files, name)) for name in nodes}


def findings_from_afar(survey: Survey, cause: str, ignore: Collection[str]) -> list[Finding]:
    """For a node that is not this machine. Its files are checked, but it is never called healthy."""
    cure = f"run the check on {survey.node}, or use --files-only"
    unseen = Finding(NOT_CHECKED, ERROR, f"{cause}, so its hardware was not checked", cure)
    found = file_findings(survey, [survey.node], ignore)[survey.node]
    return [unseen, *(finding.for_nodes([survey.node]) for finding in found)]


def record_facts(survey: Survey) -> None:
    """Ask all that a snapshot must hold, also for someone who checks other files against it."""
    _run(CHECKS.values(), CheckContext(survey))
    facts.closed_to_users(survey.machine)
    survey.slurm.can_load(NVML_LINK)


def status(found: Collection[Finding]) -> int:
    """0 healthy, 1 warnings, 2 errors, 3 could not check."""
    by_severity = {NOTE: 0, WARNING: 1, ERROR: 2}
    return max((3 if f.rule == NOT_CHECKED else by_severity[f.severity] for f in found), default=0)


def _checks_in_use(settings: Settings, ignore: Collection[str]) -> list[Check]:
    ignored = {*ignore, *settings.ignore_rules}
    return [check for check in CHECKS.values() if check.name not in ignored]


def _run(checks: Iterable[Check], node: NodeFiles) -> list[Finding]:
    if node.files.read_as_one_line:  # Every other finding would only be an effect of that.
        checks = [check for check in checks if check.name == "syntax"] or checks
    found = dict.fromkeys(finding for check in checks for finding in _apply(check, node))
    return sorted(found, key=lambda finding: finding.sort_key)


def _apply(check: Check, node: NodeFiles) -> Iterator[Finding]:
    """Whatever stops a check is an error of the check "not-checked"."""
    try:
        for place, cause, cure, fix, shared_line in islice(check.look(node), MAX_FINDINGS_OF_A_CHECK):
            path, line = (place.path, place.line) if place else (None, None)
            yield Finding(check.name, check.severity, cause, cure, path, line, fix, shared_line)
    except Problem as problem:
        yield Finding(NOT_CHECKED, ERROR, problem.cause, for_admin(problem).cure)
