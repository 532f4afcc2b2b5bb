"""Compare Slurm's files and our settings with the driver and its device files.

It needs neither root nor a running daemon, and changes nothing. Run it outside
any job. A finding gives the file and line, the cause, the fix and, in brackets,
the name of the check. Below it is the corrected line, where there is one.

  mig-resolve check
  mig-resolve check --ignore no-saved-layout,dotted-type
  mig-resolve check --slurm-conf new/slurm.conf    try files before you use them
  mig-resolve check --files-only                   all GPU nodes, no hardware
  mig-resolve check snapshots/*                    many nodes with hardware

Exit status: 0 healthy, 1 warnings, 2 errors, 3 could not check.
"""

from __future__ import annotations

import argparse
import dataclasses
import sys

from ...admin import check
from ...admin.check.finding import Severity
from ...admin.check.many_nodes import ClusterReport, check_files, check_snapshots, node_name
from ...admin.check.metrics import prometheus_text
from ...admin.check.registry import CHECKS, checks_to_skip
from ...admin.nodes import node_name_mismatch
from ...admin.replacing import write_file
from ...errors import Problem, WrongCall, quoted
from ...nodemap.survey import Survey
from ...slurm import hostlist
from ..output import show, show_json, show_table
from ..render.findings import in_one_line, show_cluster, show_finding, summary


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("snapshots", nargs="*", metavar="SNAPSHOT", help="check these nodes, and show which of them differ")
    add("--files-only", action="store_true", help="check every GPU node in slurm.conf, without its hardware")
    add("-w", "--nodelist", metavar="HOSTLIST", type=_nodes, help="with --files-only: check only these nodes")
    add("--ignore", metavar="RULES", action="append", default=[], help="skip these checks, as in NAME,NAME")
    add(
        "--severity",
        choices=list(map(str, Severity)),
        default="note",
        help="ignore findings below this severity",
    )
    add("--rules", action="store_true", help="list the checks and what each means")
    add("--one-line", action="store_true", help="print a single line, for NHC or a drain reason")
    add(
        "--prometheus",
        metavar="FILE",
        type=_metrics_path,
        help="write metrics for node_exporter instead; - is standard output",
    )


def run(arguments: argparse.Namespace, survey: Survey) -> int:
    _require_options_that_fit(arguments)
    if arguments.rules:
        _list_checks(arguments.json)
        return 0
    ignored = checks_to_skip(
        " ".join(arguments.ignore).replace(",", " ").split(), Severity(arguments.severity)
    )
    if arguments.snapshots:
        return _show_report(check_snapshots(arguments.snapshots, arguments.slurm_conf, ignored), arguments)
    if arguments.files_only:
        nodes = [arguments.node] if arguments.node else arguments.nodelist
        return _show_report(check_files(survey, nodes, ignored), arguments)
    if arguments.snapshot is None and (cause := node_name_mismatch(survey)):
        found = check.findings_from_afar(survey, cause, ignored)
    else:
        found = check.findings(survey, ignored)
    status = check.status(found)
    if arguments.json:
        findings = [finding.as_json() for finding in found]
        show_json({"node": node_name(survey), "status": status, "findings": findings})
    elif arguments.prometheus == "-":
        sys.stdout.write(prometheus_text(found))
    elif arguments.prometheus:
        write_file(arguments.prometheus, prometheus_text(found))
    elif arguments.one_line:
        show(in_one_line(found))
    else:
        for finding in found:
            show_finding(finding)
        show(f"{node_name(survey)}: {summary(found)}")
    return status


def record(survey: Survey) -> None:
    check.record_facts(survey)


def _require_options_that_fit(arguments: argparse.Namespace) -> None:
    if sum(map(bool, (arguments.json, arguments.one_line, arguments.prometheus))) > 1:
        raise WrongCall("--json, --one-line and --prometheus exclude each other", "choose one")
    if (arguments.snapshots or arguments.files_only) and (arguments.one_line or arguments.prometheus):
        raise WrongCall("--one-line and --prometheus are for one node", "use --json for many")
    if arguments.snapshots and (arguments.files_only or arguments.snapshot or arguments.node):
        raise WrongCall("--files-only, --snapshot and --node do not go with SNAPSHOT", "leave them out")
    if arguments.nodelist and (arguments.node or not arguments.files_only):
        raise WrongCall("--nodelist chooses the nodes for --files-only", "add that, and leave out --node")


def _list_checks(as_json: bool) -> None:
    rules = sorted(CHECKS.values(), key=lambda rule: (rule.severity.rank, rule.name))
    if as_json:
        listed = [
            {
                "rule": rule.name,
                "severity": rule.severity,
                "summary": rule.summary,
                "needs_hardware": rule.needs_hardware,
            }
            for rule in rules
        ]
        show_json({"rules": listed})
    else:
        show_table(
            ["CHECK", "SEVERITY", "MEANING"], [[rule.name, rule.severity, rule.summary] for rule in rules]
        )


def _show_report(report: ClusterReport, arguments: argparse.Namespace) -> int:
    if arguments.json:
        findings = [
            {**one.finding.as_json(), "nodes": one.nodes, "lines": one.lines} for one in report.findings
        ]
        show_json(
            {
                "status": report.status,
                "nodes": [{"node": name, "status": status} for name, status in report.statuses.items()],
                "findings": findings,
                "differences": [dataclasses.asdict(one) for one in report.differences],
            }
        )
    else:
        show_cluster(report, healthy="the files are healthy" if arguments.files_only else "healthy")
    return report.status


def _nodes(text: str) -> list[str]:
    try:
        names = hostlist.expand(text)
    except Problem as problem:
        raise argparse.ArgumentTypeError(problem.cause) from None
    if not names:
        raise argparse.ArgumentTypeError("the list is empty")
    return names


def _metrics_path(path: str) -> str:
    if path != "-" and not path.endswith(".prom"):
        raise argparse.ArgumentTypeError(f"{quoted(path)} does not end in .prom, as node_exporter's files do")
    return path
