"""Lines that Slurm, or we, cannot read."""

from __future__ import annotations

import unicodedata

from ...errors import Problem, quoted
from ...settings import PATH as SETTINGS_PATH
from ...slurm.files import Reader
from ...slurm.gres_conf import continues_files, unreadable
from ...slurm.order import wanted_counts
from ...slurm.slurm_conf import CGROUP_KEYS, CLUSTER_KEYS, NODE_KEYS
from .context import CheckContext
from .finding import ERROR, WARNING, Place, Remark, Remarks, rule
from .repair import lookalike

_KEYS = CLUSTER_KEYS | NODE_KEYS | CGROUP_KEYS
_RETYPE = "retype it in plain ASCII"
_YES_OR_NO = ("yes", "up", "true", "1", "no", "down", "false", "0")


@rule("syntax", ERROR)
def syntax(node: CheckContext) -> Remarks:
    yield from _faults(node, "syntax")
    told = {fault.statement.where for fault in node.survey.gres_conf.faults if fault.kind == "syntax"}
    for statement, char in node.repaired.misread:
        if statement.where not in told:
            yield Remark(statement, _taken_for_a_letter(char), _RETYPE, node.repaired.fix(statement))
    paths = {
        "slurm.conf": node.survey.conf_path,
        "gres.conf": node.survey.beside_conf("gres.conf"),
        "cgroup.conf": node.survey.beside_conf("cgroup.conf"),
    }
    for kind, path in paths.items():
        if path and node.machine.exists(path):
            yield from _unparsed(node, kind, path) if kind != "gres.conf" else ()
            yield from _saved_wrongly(node.machine.read(path, kind), kind, path)


@rule("unknown-key", ERROR)
def unknown_key(node: CheckContext) -> Remarks:
    yield from _faults(node, "unknown-key")


@rule("wrapped-line", ERROR)
def wrapped_line(node: CheckContext) -> Remarks:
    told = set()
    for fault in node.survey.gres_conf.faults:
        first = node.repaired.first_pieces.get(fault.statement.where, fault.statement)
        if fault.kind == "wrapped" and first.where not in told:
            told.add(first.where)
            alone = fault.cure if continues_files(fault.statement) else "put Name= first"
            cure = alone if first.line == fault.statement.line else f"join it to line {first.line}"
            yield Remark(fault.statement, f"the line {fault.detail}", cure, node.repaired.fix(first))


@rule("bad-record", ERROR)
def bad_record(node: CheckContext) -> Remarks:
    for fault in node.repaired.conf.faults:
        if fault.kind == "record":
            yield Remark(fault.statement, f"the line {fault.detail}", fault.cure)


@rule("nameless-line", WARNING)
def nameless_line(node: CheckContext) -> Remarks:
    for statement in node.repaired.conf.nameless:
        yield Remark(
            statement, "the line has no Name=, so Slurm ignores it", "add Name=gpu, or join it to the next"
        )


@rule("bad-gres", ERROR)
def bad_gres(node: CheckContext) -> Remarks:
    gres = node.survey.node_gres[0]
    try:
        wanted_counts(gres)
    except Problem as problem:
        yield Remark(node.gres_place, problem.cause, problem.cure)


@rule("bad-setting", WARNING)
def bad_setting(node: CheckContext) -> Remarks:
    for line, cause, cure in node.survey.settings.complaints:
        subject = "" if line else "the file "
        yield Remark(Place(SETTINGS_PATH, line or None), f"{subject}{cause}, so it is ignored", cure)


def _faults(node: CheckContext, kind: str) -> Remarks:
    for fault in node.survey.gres_conf.faults:
        if fault.kind == kind:
            statement = fault.statement
            subject = "the line " if fault.detail.startswith(("has ", "starts ")) else ""
            is_prose = "=" not in statement.text and len(statement.text) < 200
            fix = f"# {statement.text}" if is_prose else node.repaired.fix(statement)
            yield Remark(statement, subject + fault.detail, fault.cure, fix)


def _unparsed(node: CheckContext, kind: str, path: str) -> Remarks:
    """Lines that we step over, but that stop Slurm's daemons."""
    for statement in Reader(node.machine, kind, node.survey.slurm.version).statements(path):
        value = statement.values.get("constraindevices")
        if statement.rest:
            fault = unreadable(statement)
            yield Remark(statement, fault.detail, fault.cure)
        elif char := lookalike("".join(text for key, text in statement.values.items() if key in _KEYS)):
            yield Remark(statement, _taken_for_a_letter(char), _RETYPE)
        elif value and value.lower() not in _YES_OR_NO:
            yield Remark(statement, f"{quoted(value)} is neither yes nor no", "write one of them")


def _saved_wrongly(text: str, kind: str, path: str) -> Remarks:
    if "\r" in text.rstrip() and "\n" not in text.rstrip():
        cause = "its lines end in carriage returns, so Slurm reads it as one line"
        yield Remark(Place(path), cause, "save it with Unix line ends")
    # In gres.conf the mark is a fault of the first line.
    if text.startswith("\ufeff") and kind != "gres.conf":
        yield Remark(
            Place(path, 1), "the file starts with a byte-order mark", "save it as UTF-8 without a BOM"
        )


def _taken_for_a_letter(char: str) -> str:
    return f"the line has a {unicodedata.name(char).lower()}, which Slurm takes for a letter"
