"""Compare Slurm's files and our settings with the driver and its device files.

It needs neither root nor a running daemon, and changes nothing. Run it outside
any job. A finding gives the file and line, the cause and the cure, its rule in
brackets, and below that the corrected line where there is one.

  mig-resolve check
  mig-resolve check --ignore no-saved-layout,dotted-type
  mig-resolve check --slurm-conf new/slurm.conf    try files before you use them

Exit status: 0 healthy, 1 warnings, 2 errors, 3 could not check.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import difflib
import os
import sys
from collections import Counter

from ...admin import check
from ...admin.check import RULES, SEVERITIES, Finding
from ...admin.check.metrics import prometheus_text
from ...admin.own_node import node_name_mismatch
from ...admin.replacing import write_file
from ...admin.words import counted
from ...errors import Problem, WrongCall, one_line, quoted
from ...nodemap.survey import Survey
from ..output import say, show, show_json, show_styled, show_table

_STYLES = {check.ERROR: "bold red", check.WARNING: "bold yellow", check.NOTE: "bold cyan"}
_STATUS_WORDS = ("healthy", "warnings", "errors", "could not check")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ignore", metavar="RULES", action="append", default=[], help="skip these rules, with commas between"
    )
    parser.add_argument(
        "--severity", choices=SEVERITIES, default=check.NOTE, help="report and count only this and graver"
    )
    parser.add_argument(
        "--rules", action="store_true", help="list the rules instead; docs/check.md explains each"
    )
    parser.add_argument(
        "--one-line", action="store_true", help="print a single line, for NHC or a drain reason"
    )
    parser.add_argument(
        "--prometheus",
        metavar="FILE",
        type=_metrics_path,
        help="write metrics for node_exporter instead; - is standard output",
    )


def run(arguments: argparse.Namespace, survey: Survey) -> int:
    if sum(map(bool, (arguments.json, arguments.one_line, arguments.prometheus))) > 1:
        raise WrongCall("--json, --one-line and --prometheus exclude each other", "choose one")
    if arguments.rules:
        _list_rules(arguments.json)
        return 0
    severities = SEVERITIES[: SEVERITIES.index(arguments.severity) + 1]
    ignored = _ignored(arguments.ignore) | {
        rule.name for rule in RULES.values() if rule.severity not in severities
    }
    if arguments.snapshot is None and (cause := node_name_mismatch(survey)):
        say(f"{cause}, so the devices here stand in for that node's")
    found = check.findings(survey, ignored)
    status = check.status(found)
    if arguments.json:
        findings = [dataclasses.asdict(finding) for finding in found]
        show_json({"node": _node_name(survey), "status": status, "findings": findings})
    elif arguments.prometheus == "-":
        sys.stdout.write(prometheus_text(found))
    elif arguments.prometheus:
        write_file(arguments.prometheus, prometheus_text(found))
    elif arguments.one_line:
        show(_in_one_line(found))
    else:
        for finding in found:
            _show_finding(finding)
        show(f"{_node_name(survey)}: {_summary(found)}")
    return status


def record(survey: Survey) -> None:
    check.record_facts(survey)


def _ignored(lists: list[str]) -> set[str]:
    names = {name for text in lists for name in text.replace(",", " ").split()}
    for name in sorted(names - set(RULES)):
        close = difflib.get_close_matches(name[:100], RULES, 1)
        cure = f"perhaps you mean {close[0]}" if close else 'see "mig-resolve check --rules"'
        raise WrongCall(f"{quoted(name)} is no rule that can be ignored", cure)
    return names


def _list_rules(as_json: bool) -> None:
    rules = sorted(RULES.values(), key=lambda rule: (SEVERITIES.index(rule.severity), rule.name))
    if as_json:
        show_json({"rules": [{"rule": rule.name, "severity": rule.severity} for rule in rules]})
    else:
        show_table(["RULE", "SEVERITY"], [[rule.name, rule.severity] for rule in rules])


def _show_finding(finding: Finding) -> None:
    if not sys.stdout.isatty():
        show(str(finding))
    else:
        show_styled(
            (finding.where, "bold"),
            (f"{finding.severity}:", _STYLES[finding.severity]),
            (f" {finding.cause}; {finding.cure} ", ""),
            (f"[{finding.rule}]", "dim"),
        )
    for line in finding.fix.split("\n") if finding.fix else ():
        show(f"    {line}")  # Never wrapped by us: it is there to be copied.


def _summary(found: list[Finding]) -> str:
    status = check.status(found)
    counts = Counter(finding.severity for finding in found)
    parts = [counted(counts[name], name) for name in SEVERITIES if counts[name]]
    return ", ".join([_STATUS_WORDS[status]] * (status in (0, 3)) + parts)


def _in_one_line(found: list[Finding]) -> str:
    if not check.status(found):
        return _summary(found)
    first = found[0]
    short = dataclasses.replace(first, path=first.path and os.path.basename(first.path))
    return one_line(f"{_summary(found)}: {short.where}{first.cause} [{first.rule}]")


def _metrics_path(path: str) -> str:
    if path != "-" and not path.endswith(".prom"):
        raise argparse.ArgumentTypeError(f"{quoted(path)} does not end in .prom, as node_exporter's files do")
    return path


def _node_name(survey: Survey) -> str:
    with contextlib.suppress(Problem):
        return survey.node
    return survey.machine.hostname()
