"""Lines that Slurm, or we, cannot read."""

from __future__ import annotations

import functools
import unicodedata
from collections.abc import Iterator

from ...errors import Problem, quoted
from ...settings import PATH as SETTINGS_PATH
from ...slurm import hostlist
from ...slurm.files import Statement
from ...slurm.gres_conf import FaultKind, GresConf, continues_files, unreadable
from ...slurm.slurm_conf import CGROUP_KEYS, CLUSTER_KEYS, NODE_KEYS, SINGLE_KEYS
from ...slurm.syntax import escape
from ..gres_conf.model import Kind
from ..gres_conf.repair import lookalike
from . import slurm_conf_syntax
from .checks_cgroup import bad_cgroup_values, unknown_cgroup_keys
from .cluster_files import KINDS, ClusterFiles
from .context import NodeFiles
from .finding import ERROR, WARNING, Place, Remark, Remarks
from .registry import CHECKS, file_check, hint_for_unknown

_KEYS = CLUSTER_KEYS | NODE_KEYS | CGROUP_KEYS

# These look at whole files, whose faults are the same for every node.
for_all_nodes = functools.lru_cache(maxsize=1)


@file_check("syntax", ERROR, "Slurm cannot read a line of one of its files as it was meant.")
def syntax(node: NodeFiles) -> Remarks:
    for path in node.files.read_as_one_line:
        cause = "its lines end in carriage returns, so Slurm reads it as one line"
        yield Remark(Place(path), cause, "save it with Unix line ends")
    if not node.files.read_as_one_line:
        yield from _gres_conf_faults(node.files)[FaultKind.SYNTAX]
        yield from _other_files_faults(node.files)
        yield from _misread_lines(node)


@file_check("unknown-key", ERROR, "One of Slurm's files has a key that this Slurm does not know.")
def unknown_key(node: NodeFiles) -> Remarks:
    yield from _gres_conf_faults(node.files)[FaultKind.UNKNOWN_KEY]
    yield from _unknown_keys_of_other_files(node.files)


@file_check("wrapped-line", ERROR, "A line was broken in two, as mail programs do.")
def wrapped_line(node: NodeFiles) -> Remarks:
    yield from _gres_conf_faults(node.files)[FaultKind.WRAPPED]
    yield from _wrapped_node_lines(node.files)


@file_check("bad-record", ERROR, "Count=, File= and MultipleFiles= do not fit together.")
def bad_record(node: NodeFiles) -> Remarks:
    for fault in node.conf.faults:
        if fault.kind is FaultKind.RECORD:
            yield Remark(fault.statement, fault.detail, fault.cure)
    for difference in node.differences(Kind.BAD_RECORD):
        yield Remark(difference.record and difference.record.statement, difference.cause, difference.cure)


@file_check("nameless-line", WARNING, "A NodeName= line of gres.conf has no Name=, so Slurm ignores it.")
def nameless_line(node: NodeFiles) -> Remarks:
    for statement in node.conf.nameless:
        cause = "the line has no Name=, so Slurm ignores it"
        yield Remark(statement, cause, "add Name=gpu, or join it to the next")


@file_check("bad-node-range", WARNING, "A NodeName= of gres.conf has a bad range, and names no node.")
def bad_node_range(node: NodeFiles) -> Remarks:
    yield from _ignored_ranges(node.files)


@file_check("nul-bytes", WARNING, "A file has NUL bytes, as after a crash, so a part of it may be lost.")
def nul_bytes(node: NodeFiles) -> Remarks:
    yield from _nul_bytes(node.files)


@file_check("bad-setting", WARNING, "A line of mig-resolve.conf, or a name in IgnoreRules=, is ignored.")
def bad_setting(node: NodeFiles) -> Remarks:
    for line, cause, cure in node.survey.settings.complaints:
        subject = "" if line else "the file "
        yield Remark(Place(SETTINGS_PATH, line or None), f"{subject}{cause}, so it is ignored", cure)
    for name in node.survey.settings.ignore_rules[:20]:
        if name not in CHECKS:
            cause = f"IgnoreRules has {quoted(name)}, which is no check that can be ignored"
            yield Remark(Place(SETTINGS_PATH), cause, hint_for_unknown(name))


@for_all_nodes
def _gres_conf_faults(files: ClusterFiles) -> dict[FaultKind, list[Remark]]:
    """By kind. One bad line stops slurmd on every node."""
    remarks: dict[FaultKind, list[Remark]] = {kind: [] for kind in FaultKind}
    written = GresConf(files.parsed("gres.conf").statements, "", lambda: files.version)
    repaired = GresConf(files.repaired_gres_conf.lines, "", lambda: files.version)
    as_written = {fault.statement: fault for fault in written.faults}
    beyond_repair = {fault.statement for fault in repaired.faults}
    for line in files.repaired_gres_conf.lines.values():
        first = line.pieces[0]
        faults = [as_written[piece] for piece in line.pieces if piece in as_written]
        fix = escape(line.statement.text) if line.statement not in beyond_repair else None
        for fault in {fault.kind: fault for fault in reversed(faults)}.values():
            statement, cure = fault.statement, fault.cure
            if fault.kind is FaultKind.WRAPPED and statement is not first:
                cure = f"join it to line {first.line}"
            elif fault.kind is FaultKind.WRAPPED and not continues_files(statement):
                cure = "put Name= first"
            elif fault.kind is FaultKind.SYNTAX and "=" not in statement.text and len(statement.text) < 200:
                fix = f"# {statement.text}"
            remarks[fault.kind].append(Remark(statement, fault.detail, cure, fix))
    return remarks


def _misread_lines(node: NodeFiles) -> Remarks:
    """The node's own lines that parse, but mean something else to Slurm than to a reader."""
    told = {
        remark.place.where
        for remark in _gres_conf_faults(node.files)[FaultKind.SYNTAX]
        if isinstance(remark.place, Statement)
    }
    for fault in node.conf.faults:
        if fault.kind is FaultKind.SYNTAX and fault.statement.where not in told and not fault.statement.rest:
            yield Remark(fault.statement, fault.detail, fault.cure)
    own = {record.statement for record in node.conf.records}
    for line in node.gres_lines:
        for piece in line.pieces if line.statement in own else ():
            char = lookalike(piece.text)
            if (
                char
                and piece.where not in told
                and not _only_changes_an_unused_type(node, piece, line.statement)
            ):
                yield _about_lookalike(piece, char)._replace(fix=escape(line.statement.text))


def _only_changes_an_unused_type(node: NodeFiles, written: Statement, meant: Statement) -> bool:
    return not node.is_typed and {**written.values, "type": ""} == {**meant.values, "type": ""}


@for_all_nodes
def _other_files_faults(files: ClusterFiles) -> list[Remark]:
    """Lines that we step over, but that stop Slurm's daemons."""
    remarks = list(bad_cgroup_values(files))
    for kind in ("slurm.conf", "cgroup.conf"):
        for path, text in files.parsed(kind).texts.items():
            if text.startswith("\ufeff"):
                cause = "the file starts with a byte-order mark"
                remarks.append(Remark(Place(path, 1), cause, "save it as UTF-8 without a BOM"))
        for statement in files.parsed(kind).statements:
            read = " ".join(f"={value}" for key, value in statement.values.items() if key in _KEYS)
            if statement.rest:
                fault = unreadable(statement)
                remarks.append(Remark(statement, fault.detail, fault.cure))
            elif char := lookalike(read):
                remarks.append(_about_lookalike(statement, char))
            elif _has_two_settings(kind, statement):
                cause = f"Slurm reads no key after {statement.pairs[0][0]}=, so its daemons will not start"
                remarks.append(Remark(statement, cause, "give each a line of its own"))
    remarks += _bad_ranges(files, "slurm.conf", "Slurm's daemons will not start")
    told = {(remark.place.path, remark.place.line) for remark in remarks if remark.place}
    by_slurm = slurm_conf_syntax.other_complaints(*_slurm_conf_with_complaints(files))
    return remarks + [one for one in by_slurm if one.place and (one.place.path, one.place.line) not in told]


def _has_two_settings(kind: str, statement: Statement) -> bool:
    """Only a few lines of slurm.conf, such as those of nodes and partitions, take several keys."""
    stands_alone = kind == "cgroup.conf" or statement.first_key in SINGLE_KEYS
    return stands_alone and len(statement.pairs) > 1 and "\r" not in statement.text


@for_all_nodes
def _slurm_conf_with_complaints(files: ClusterFiles) -> tuple[list[Statement], list[str], str]:
    statements = files.parsed("slurm.conf").statements
    complaints = slurm_conf_syntax.slurms_complaints(files.survey.machine, files.survey.slurm)
    return statements, complaints, files.path("slurm.conf")


@for_all_nodes
def _unknown_keys_of_other_files(files: ClusterFiles) -> list[Remark]:
    in_slurm_conf = slurm_conf_syntax.unknown_keys(*_slurm_conf_with_complaints(files))
    return [*unknown_cgroup_keys(files), *in_slurm_conf]


@for_all_nodes
def _wrapped_node_lines(files: ClusterFiles) -> list[Remark]:
    return list(slurm_conf_syntax.wrapped_node_lines(files.parsed("slurm.conf").statements))


@for_all_nodes
def _ignored_ranges(files: ClusterFiles) -> list[Remark]:
    return list(_bad_ranges(files, "gres.conf", "Slurm ignores the line on every node"))


def _bad_ranges(files: ClusterFiles, kind: str, effect: str) -> Iterator[Remark]:
    for statement in files.parsed(kind).statements:
        try:
            hostlist.position(statement.values["nodename"] if statement.first_key == "nodename" else "", "")
        except Problem as problem:
            yield Remark(statement, f"{problem.cause}, so {effect}", problem.cure)


@for_all_nodes
def _nul_bytes(files: ClusterFiles) -> list[Remark]:
    cause = "the line has NUL bytes, as after a crash, and Slurm ignores the rest of it"
    return [
        Remark(
            Place(path, text.count("\n", 0, text.index("\0")) + 1), cause, "compare the file with a good copy"
        )
        for kind in KINDS
        for path, text in files.parsed(kind).texts.items()
        if "\0" in text
    ]


def _about_lookalike(statement: Statement, char: str) -> Remark:
    if char == "'":
        cause = "the line has single quotes, which Slurm takes for a part of the value"
        return Remark(statement, cause, "remove them, or use double quotes")
    cause = f"the line has a {unicodedata.name(char).lower()}, which Slurm takes for a letter"
    return Remark(statement, cause, "retype it in plain ASCII")
