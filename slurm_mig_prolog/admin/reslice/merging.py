"""Putting the lines that reslice asked for into this machine's slurm.conf and gres.conf.

No other node's settings change, and a second merge changes nothing.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ...dynamic.names import SIZE_GRES
from ...errors import Problem, quoted
from ...slurm.files import Statement
from ...slurm.gres_conf import SHARED
from ...slurm.slurm_conf import SlurmConf, expand
from ...slurm.syntax import logical_lines
from ...system import schema
from ..gres_conf.render import FileChange, in_place_of, own_text
from ..gres_conf.text import node_names, node_prefix
from . import files
from .slurm_lines import line_for, same_gres
from .stop import StoppedFor

_DEVICE_RESOURCES = ("gpu", SIZE_GRES, *SHARED)

NewLines = Mapping[Statement, Sequence[str]]  # what stands in place of each line


class Report(NamedTuple):
    """A part of the output of "reslice --json"."""

    node: str
    gres: str
    gres_conf: list[str]
    slurm_conf: list[str]


def parse_reports(name: str, content: bytes) -> list[Report]:
    """One report, or a list of them. Those that ask for no lines are left out."""
    try:
        data = json.loads(content)
        documents = data if isinstance(data, list) else [data]
        stopped = [document for document in documents if document["stopped_for"] is not None]
        asking = [one for one in stopped if StoppedFor(one["stopped_for"]) is StoppedFor.FILES]
        reports = schema.parse(list[Report], asking)
        if not all(re.fullmatch(r"[\w:.,+-]+", report.gres) for report in reports):
            raise ValueError
    except (ValueError, TypeError, KeyError, RecursionError):
        raise Problem(f"{name} is no report of reslice", 'give the output of "reslice --json"') from None
    for report in reports:
        if settings := report.slurm_conf[1:]:
            cause = f"{report.node} also needs {quoted(settings[0])}, and more for dynamic slices"
            raise Problem(cause, 'run "mig-resolve reslice" there, and do what it prints')
    return list(reports)


def new_node_lines(conf: SlurmConf, reports: Sequence[Report]) -> NewLines:
    new_gres: dict[Statement, dict[str, str]] = {}
    for report in reports:
        settings = conf.node(report.node)
        if settings is None and report.slurm_conf:
            raise Problem(f"slurm.conf has no node {quoted(report.node)}", "name another with --slurm-conf")
        if settings and not ("gres" in settings and same_gres(settings["gres"].value, report.gres)):
            new_gres.setdefault(settings["nodename"].statement, {})[report.node] = report.gres
    new_lines = {}
    for line, by_node in new_gres.items():
        others = set(expand(line, "nodename")).difference(by_node)
        new_lines[line] = [line_for(line, others)] if others else []
        new_lines[line] += [line_for(line, [node], gres) for node, gres in by_node.items()]
    return new_lines


def new_gres_lines(
    present: Sequence[Statement], conf: SlurmConf, reports: Sequence[Report]
) -> tuple[NewLines, list[str]]:
    """A node's new lines go where its first one was. The second result is for nodes that had none."""
    wanted = {report.node: lines for report in reports if (lines := list(_device_lines(report)))}
    unplaced, new_lines, everyone = dict(wanted), {}, conf.gpu_nodes()
    for line in filter(_is_device_line, present if wanted else ()):
        is_named = line.first_key == "nodename"
        if not is_named and conf.value("maxnodecount"):
            raise line.problem("this line may also be for dynamic nodes", "start it with NodeName=")
        if nodes := [node for node in node_names(line) if node in wanted] if is_named else list(wanted):
            kept = (
                [[("AutoDetect", line.values["autodetect"])]]
                if is_named and "autodetect" in line.values
                else []
            )
            new_lines[line] = in_place_of(line, kept, nodes, everyone)
            new_lines[line] += [text for node in nodes for text in unplaced.pop(node, [])]
    return new_lines, [text for lines in unplaced.values() for text in lines]


def edited_files(new_lines: NewLines, added: Mapping[str, list[str]]) -> dict[str, str]:
    """The new text of each file. `added` has the lines for the end of a file."""
    changes = {path: [FileChange(path, [], lines)] for path, lines in added.items() if lines}
    for line, texts in new_lines.items():
        changes.setdefault(line.path, []).append(FileChange(line.where, [line.text], list(texts)))
    edited = {path: files.edited_gres_conf(path, of_file, ()) for path, of_file in changes.items()}
    # On a shared file system, another machine may be merging the same reports.
    now = {(line.where, line.text) for path in edited for line in files.statements_of(path)}
    for line in new_lines:
        if (line.where, line.text) not in now:
            raise line.problem("the file changed just now", "run this again")
    return edited


def _is_device_line(line: Statement) -> bool:
    return line.values.get("name", "").lower() in _DEVICE_RESOURCES


def _device_lines(report: Report) -> Iterator[str]:
    for number, text in logical_lines("\n".join(report.gres_conf)):
        if _is_device_line(line := Statement(report.node, number, text)):
            yield node_prefix(report.node) + own_text(line.pairs)
