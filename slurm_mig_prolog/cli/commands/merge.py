"""Put the lines that reslice asked for into this machine's slurm.conf and
gres.conf. Run it on every machine that has a copy of these files.

  mig-resolve reslice new.yaml --yes --json > gpu01.json    on the node
  mig-resolve merge gpu01.json gpu02.json --dry-run

A node that shares a line with others gets a line of its own. It prints the
changes, and keeps each old file beside the new one. It tells no daemon.
Do not use it if a template or another tool writes these files.
"""

from __future__ import annotations

import argparse
import difflib
import os

from ...admin.reslice import files, merging
from ...admin.reslice.steps import write_and_say
from ...nodemap.survey import Survey
from ...system.machine import read_input, read_text
from ..output import say, show, show_json


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("reports", nargs="+", metavar="REPORT", help='the JSON of reslice; "-" is standard input')
    add("--dry-run", action="store_true", help="show the changes, and write nothing")


def run(arguments: argparse.Namespace, survey: Survey) -> int:
    by_node = {
        report.node: report
        for name in arguments.reports
        for report in merging.parse_reports(name, read_input(name))
    }
    if not by_node:
        say("no report asks for new lines")
    new_texts = _new_texts(list(by_node.values()), survey)
    diffs = {path: diff for path, text in new_texts.items() if (diff := _diff(path, text))}
    for path in () if arguments.dry_run else diffs:
        write_and_say(path, new_texts[path], say)
    if arguments.json:
        show_json({"changed": list(diffs), "diff": "".join(diffs.values())})
    else:
        for line in "".join(diffs.values()).splitlines():
            show(line)
    return 0


def _new_texts(reports: list[merging.Report], survey: Survey) -> dict[str, str]:
    conf, gres_conf = survey.slurm_conf, survey.beside_conf("gres.conf")
    if files.is_configless_copy(gres_conf):
        say("nothing to do here, as slurmctld hands out the files (configless)")
        return {}
    has_gres_conf = os.path.exists(gres_conf)  # A login node needs none.
    gres_lines, added = merging.new_gres_lines(survey.parsed("gres.conf").statements, conf, reports)
    new_lines = {**gres_lines, **merging.new_node_lines(conf, reports)}
    return merging.edited_files(new_lines, {gres_conf: added} if has_gres_conf else {})


def _diff(path: str, text: str) -> str:
    return "".join(difflib.unified_diff(read_text(path).splitlines(True), text.splitlines(True), path, path))
