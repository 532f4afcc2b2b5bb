"""Findings in Prometheus's text format. Labels hold only our own check names and severities."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from . import status
from .finding import ERROR, NOT_CHECKED, Finding
from .registry import CHECKS


def prometheus_text(found: Collection[Finding]) -> str:
    """Every check has a series, at 0 when it finds nothing, so that an alert can end."""
    counts = Counter(finding.rule for finding in found)
    severities = {NOT_CHECKED: ERROR, **{check.name: check.severity for check in CHECKS.values()}}
    lines = [
        "# HELP mig_resolve_check_status 0 healthy, 1 warnings, 2 errors, 3 could not check.",
        "# TYPE mig_resolve_check_status gauge",
        f"mig_resolve_check_status {status(found)}",
        "# HELP mig_resolve_check_findings Findings of each check of mig-resolve check.",
        "# TYPE mig_resolve_check_findings gauge",
        *(
            f'mig_resolve_check_findings{{rule="{name}",severity="{severity}"}} {counts[name]}'
            for name, severity in sorted(severities.items())
        ),
    ]
    return "\n".join(lines) + "\n"
