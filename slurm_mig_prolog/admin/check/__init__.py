"""Compare a node's configuration with its hardware. docs/check.md explains each check.

Each rules_*.py module registers its checks with the decorators of registry.py.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from itertools import islice

from ...errors import Problem
from ...nodemap.survey import Survey
from ...slurm.autodetect import NVML_LINK
from ..words import for_admin
from . import (  # noqa: F401
    facts,
    rules_autodetect,
    rules_cgroup,
    rules_cores,
    rules_counts,
    rules_devices,
    rules_dynamic,
    rules_files,
    rules_hooks,
    rules_shares,
    rules_slurm,
    rules_syntax,
    rules_types,
    rules_unlisted,
)
from .cluster_files import ClusterFiles
from .context import CheckContext, NodeFiles
from .finding import ERROR, NOT_CHECKED, NOTE, SEVERITIES, WARNING, Finding
from .registry import RULES, Rule

__all__ = [
    "ERROR",
    "NOTE",
    "NOT_CHECKED",
    "RULES",
    "SEVERITIES",
    "WARNING",
    "Finding",
    "file_findings",
    "findings",
    "record_facts",
    "status",
]

MAX_FINDINGS_OF_A_RULE = 100


def findings(
    survey: Survey, ignore: Collection[str] = (), files: ClusterFiles | None = None
) -> list[Finding]:
    """What is wrong with the survey's node, most severe first. Nodes with equal files may share `files`."""
    return _run(_rules_in_use(survey, ignore), CheckContext(survey, files))


def file_findings(
    survey: Survey, nodes: Iterable[str], ignore: Collection[str] = ()
) -> dict[str, list[Finding]]:
    """What Slurm's files alone show of each of these nodes. The files are parsed once."""
    files = ClusterFiles(survey)
    rules = [rule for rule in _rules_in_use(survey, ignore) if not rule.needs_hardware]
    return {name: _run(rules, NodeFiles(files, name)) for name in nodes}


def record_facts(survey: Survey) -> None:
    """Ask all that a snapshot must hold, also for someone who checks other files against it."""
    _run(RULES.values(), CheckContext(survey))
    facts.closed_to_users(survey)
    survey.slurm.can_load(NVML_LINK)


def status(found: Collection[Finding]) -> int:
    """0 healthy, 1 warnings, 2 errors, 3 could not check."""
    by_severity = {NOTE: 0, WARNING: 1, ERROR: 2}
    return max((3 if f.rule == NOT_CHECKED else by_severity[f.severity] for f in found), default=0)


def _rules_in_use(survey: Survey, ignore: Collection[str]) -> list[Rule]:
    ignored = {*ignore, *survey.settings.ignore_rules}
    return [rule for rule in RULES.values() if rule.name not in ignored]


def _run(rules: Iterable[Rule], node: NodeFiles) -> list[Finding]:
    if node.files.read_as_one_line:  # Every other finding would only be an effect of that.
        rules = [rule for rule in rules if rule.name == "syntax"] or rules
    return sorted(
        dict.fromkeys(finding for rule in rules for finding in _apply(rule, node)),
        key=lambda f: (f.rule != NOT_CHECKED, SEVERITIES.index(f.severity), f.path or "", f.line or 0),
    )


def _apply(rule: Rule, node: NodeFiles) -> Iterator[Finding]:
    """Whatever stops a rule is an error of the rule "not-checked"."""
    try:
        for place, cause, cure, fix in islice(rule.look(node), MAX_FINDINGS_OF_A_RULE):
            path, line = (place.path, place.line) if place else (None, None)
            yield Finding(rule.name, rule.severity, cause, cure, path, line, fix)
    except Problem as problem:
        yield Finding(NOT_CHECKED, ERROR, problem.cause, for_admin(problem).cure)
