"""What Slurm cannot read in a file, or reads otherwise than a person does."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from ...errors import Problem
from ...slurm import hostlist
from ...slurm.files import Statement
from ...slurm.gres_conf import FaultKind, GresConf, continues_files, unreadable
from ...slurm.slurm_conf import CGROUP_KEYS, CLUSTER_KEYS, NODE_KEYS, SINGLE_KEYS
from ...slurm.syntax import escape
from ..gres_conf.repair import RepairedLine, lookalike
from .finding import Place, Remark, Remarks

_KEYS = CLUSTER_KEYS | NODE_KEYS | CGROUP_KEYS


def refused_gres_lines(
    lines: Sequence[RepairedLine], version: tuple[int, ...]
) -> dict[FaultKind, list[Remark]]:
    """By kind. One such line stops slurmd on every node."""
    written = GresConf([piece for line in lines for piece in line.pieces], "", lambda: version)
    repaired = GresConf([line.statement for line in lines], "", lambda: version)
    as_written = {fault.statement: fault for fault in written.faults}
    beyond_repair = {fault.statement for fault in repaired.faults}
    remarks: dict[FaultKind, list[Remark]] = {kind: [] for kind in FaultKind}
    for line in lines:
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


def misread_gres_lines(conf: GresConf, lines: Iterable[RepairedLine], is_typed: bool) -> Remarks:
    """One node's lines that parse, but mean something else to Slurm."""
    for fault in conf.faults:
        if fault.kind is FaultKind.SYNTAX and not fault.statement.rest:
            yield Remark(fault.statement, fault.detail, fault.cure)
    own = {record.statement for record in conf.records}
    unused = {} if is_typed else {"type": ""}
    for line in lines:
        for piece in line.pieces if line.statement in own else ():
            if (char := lookalike(piece.text)) and piece.values | unused != line.statement.values | unused:
                yield _about_lookalike(piece, char)._replace(fix=escape(line.statement.text))


def unreadable_settings(statements: Iterable[Statement], is_slurm_conf: bool) -> Remarks:
    """Lines of slurm.conf or cgroup.conf that we step over, but that stop Slurm's daemons."""
    for statement in statements:
        read = " ".join(f"={value}" for key, value in statement.values.items() if key in _KEYS)
        # Only a few lines of slurm.conf, such as those of nodes and partitions, take several keys.
        stands_alone = not is_slurm_conf or statement.first_key in SINGLE_KEYS
        if statement.rest:
            fault = unreadable(statement)
            yield Remark(statement, fault.detail, fault.cure)
        elif char := lookalike(read):
            yield _about_lookalike(statement, char)
        elif stands_alone and len(statement.pairs) > 1:
            cause = f"Slurm reads no key after {statement.pairs[0][0]}=, so its daemons will not start"
            yield Remark(statement, cause, "give each a line of its own")


def bad_ranges(statements: Iterable[Statement], effect: str) -> Remarks:
    for statement in statements:
        try:
            hostlist.count(statement.values["nodename"] if statement.first_key == "nodename" else "")
        except Problem as problem:
            yield Remark(statement, f"{problem.cause}, so {effect}", problem.cure)


def byte_order_marks(texts: Mapping[str, str]) -> Remarks:
    cause = "the file starts with a byte-order mark"
    for path, text in texts.items():
        if text.startswith("\ufeff"):
            yield Remark(Place(path, 1), cause, "save it as UTF-8 without a BOM")


def nul_bytes(texts: Mapping[str, str]) -> Remarks:
    cause = "the line has NUL bytes, as after a crash, and Slurm ignores the rest of it"
    for path, text in texts.items():
        if "\0" in text:
            line = text.count("\n", 0, text.index("\0")) + 1
            yield Remark(Place(path, line), cause, "compare the file with a good copy")


def on_other_lines(remarks: Iterable[Remark], told: Iterable[Remark]) -> Remarks:
    """One finding for a line is enough."""
    places = {(remark.place.path, remark.place.line) for remark in told if remark.place}
    return (one for one in remarks if not one.place or (one.place.path, one.place.line) not in places)


def _about_lookalike(statement: Statement, char: str) -> Remark:
    if char == "'":
        cause = "the line has single quotes, which Slurm takes for a part of the value"
        return Remark(statement, cause, "remove them, or use double quotes")
    cause = f"the line has a {unicodedata.name(char).lower()}, which Slurm takes for a letter"
    return Remark(statement, cause, "retype it in plain ASCII")
