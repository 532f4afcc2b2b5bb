"""Compare a node's configuration with its hardware. docs/check.md explains each rule."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import islice

from ...errors import Problem
from ...nodemap.survey import Survey
from ..words import for_admin
from . import (  # noqa: F401
    rules_autodetect,
    rules_cores,
    rules_devices,
    rules_files,
    rules_hooks,
    rules_shares,
    rules_slurm,
    rules_syntax,
    rules_types,
)
from .context import CheckContext
from .finding import ERROR, NOT_CHECKED, NOTE, RULES, SEVERITIES, WARNING, Finding, Rule

__all__ = ["ERROR", "NOTE", "NOT_CHECKED", "RULES", "SEVERITIES", "WARNING", "Finding", "findings", "status"]

MAX_FINDINGS_OF_A_RULE = 100


def findings(survey: Survey, ignore: Collection[str] = ()) -> list[Finding]:
    """All that is wrong, gravest first. Whatever stops a rule is an error of the rule "not-checked"."""
    node = CheckContext(survey)
    found = [finding for rule in RULES.values() if rule.name not in ignore for finding in _apply(rule, node)]
    return sorted(
        dict.fromkeys(found),
        key=lambda f: (f.rule != NOT_CHECKED, SEVERITIES.index(f.severity), f.path or "", f.line or 0),
    )


def status(found: Collection[Finding]) -> int:
    """0 healthy, 1 warnings, 2 errors, 3 could not check."""
    by_severity = {NOTE: 0, WARNING: 1, ERROR: 2}
    return max((3 if f.rule == NOT_CHECKED else by_severity[f.severity] for f in found), default=0)


def _apply(rule: Rule, node: CheckContext) -> Iterator[Finding]:
    try:
        for place, cause, cure, fix in islice(rule.look(node), MAX_FINDINGS_OF_A_RULE):
            path, line = (place.path, place.line) if place else (None, None)
            yield Finding(rule.name, rule.severity, cause, cure, path, line, fix)
    except Problem as problem:
        yield Finding(NOT_CHECKED, ERROR, problem.cause, for_admin(problem).cure)
