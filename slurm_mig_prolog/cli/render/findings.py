"""The findings of check, for one node or for many."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections import Counter
from collections.abc import Sequence

from ...admin import check
from ...admin.check.finding import ERROR, NOTE, WARNING, Finding, Severity
from ...admin.check.many_nodes import ClusterReport
from ...admin.words import as_ranges, counted, fold
from ...errors import one_line
from ..output import show, show_styled

_STYLES: dict[str, str] = {ERROR: "bold red", WARNING: "bold yellow", NOTE: "bold cyan"}
_STATUS_WORDS = ("healthy", "warnings", "errors", "could not check")
_MAX_LINE_NUMBERS = 8


def show_finding(finding: Finding, where: str | None = None) -> None:
    where = finding.where if where is None else where
    _show_tagged(where, finding.severity, f"{finding.cause}; {finding.cure} ", f"[{finding.rule}]")
    for line in finding.fix.split("\n") if finding.fix else ():
        show(f"    {line}")  # Never wrapped by us: it is there to be copied.


def summary(found: Sequence[Finding]) -> str:
    status = check.status(found)
    counts = Counter(finding.severity for finding in found)
    parts = [counted(counts[name], name) for name in Severity if counts[name]]
    return ", ".join([_STATUS_WORDS[status]] * (status in (0, 3)) + parts)


def in_one_line(found: Sequence[Finding]) -> str:
    if not check.status(found):
        return summary(found)
    first = found[0]
    short = dataclasses.replace(first, path=first.path and os.path.basename(first.path))
    return one_line(f"{summary(found)}: {short.where}{first.cause} [{first.rule}]")


def show_cluster(report: ClusterReport, healthy: str) -> None:
    for folded in report.findings:
        where = folded.finding.where
        if folded.lines[1:]:
            more = ",..." if folded.lines[_MAX_LINE_NUMBERS:] else ""
            where = f"{folded.finding.path}:{as_ranges(folded.lines[:_MAX_LINE_NUMBERS])}{more}: "
        show_finding(folded.finding, f"{fold(folded.nodes)}: {where}" if folded.nodes else where)
    for one in report.differences:
        text = f"{one.subject} is {one.value}, but on {fold(one.usual_nodes)} it is {one.usual_value}"
        _show_tagged(f"{fold(one.nodes)}: ", "differs", text)
    for status, word in enumerate((healthy, *_STATUS_WORDS[1:])):
        if nodes := [name for name, own in report.statuses.items() if own == status]:
            show(f"{fold(nodes)}: {word}")
    if unreadable := sum(not folded.nodes for folded in report.findings):
        show(f"{counted(unreadable, 'snapshot')}: could not check")


def _show_tagged(where: str, tag: str, text: str, ending: str = "") -> None:
    if sys.stdout.isatty():
        show_styled(
            (where, "bold"), (f"{tag}:", _STYLES.get(tag, "bold cyan")), (f" {text}", ""), (ending, "dim")
        )
    else:
        show(f"{where}{tag}: {text}{ending}")
