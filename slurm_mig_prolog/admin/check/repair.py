"""gres.conf as its author meant it, so that one slip is one finding and hides no other."""

from __future__ import annotations

from collections.abc import Iterable

from ...slurm.files import Statement
from ...slurm.gres_conf import RECORD_KEYS, GresConf, continues_files
from ...slurm.syntax import BLANKS, escape, join_pairs
from ..gres_conf.text import written

_PLAIN = str.maketrans({"\ufeff": "", "\u200b": "", "\xa0": " ", "\u201c": '"', "\u201d": '"'})
_MAX_PIECES = 16


class RepairedGresConf:
    def __init__(self, statements: Iterable[Statement], node: str) -> None:
        groups: list[list[Statement]] = []
        for statement in statements:
            wrapped = continues_files(statement) or (
                statement.first_key in RECORD_KEYS - {"name", "autodetect"} and "name" not in statement.values
            )
            if wrapped and groups and "name" in groups[-1][0].values and len(groups[-1]) < _MAX_PIECES:
                groups[-1].append(statement)
            else:
                groups.append([statement])
        mended = [_mend(group) for group in groups]
        self.conf = GresConf(mended, node)
        unmended = {fault.statement.where for fault in self.conf.faults}
        # Whether a line about this node is beyond repair, so that counts mean nothing.
        self.lacks_lines = any("name=" in fault.statement.text.lower() for fault in self.conf.faults)
        self.first_pieces = {piece.where: group[0] for group in groups for piece in group}
        mine = {record.statement.where for record in self.conf.records}
        # Slurm takes these characters for letters, so a line can parse and still mean something else.
        self.misread = [
            (piece, odd)
            for group in groups
            for piece in (group if group[0].where in mine else ())
            if (odd := lookalike(piece.text))
        ]
        self._fixes = {new.where: escape(new.text) for new in mended if new.where not in unmended}

    def fix(self, statement: Statement) -> str | None:
        return self._fixes.get(self.first_pieces.get(statement.where, statement).where)


def lookalike(text: str) -> str | None:
    """The first blank or quote that a word processor put there."""
    return next((char for char in text if ord(char) in _PLAIN), None)


def changed(statement: Statement, key: str, value: str, instead_of: tuple[str, ...] = ()) -> str:
    """A line with one value replaced or added; an empty one is taken out."""
    gone = {key.lower(), *instead_of}
    places = [place for place, (old, _) in enumerate(statement.pairs) if old.lower() in gone]
    pairs = [pair for pair in statement.pairs if pair[0].lower() not in gone]
    if value:
        pairs.insert(places[0] if places else len(pairs), (key, value))
    return written(pairs)


def with_files(statement: Statement, files: tuple[str, ...]) -> str:
    key = "MultipleFiles" if len(files) > 1 else "File"
    return changed(statement, key, ",".join(files), ("file", "files", "multiplefiles"))


def _mend(group: list[Statement]) -> Statement:
    first = group[0]
    text = first.text
    for piece in group[1:]:
        if continues_files(piece):
            text = text.rstrip(",") + ("" if text.endswith("=") else ",") + piece.text.lstrip(BLANKS + ",")
        else:
            text += " " + piece.text
    whole = Statement(first.path, first.line, text.translate(_PLAIN))
    if whole.rest or "name" not in whole.values:
        return whole
    pairs = [pair for pair in whole.pairs if pair[0].lower() in RECORD_KEYS | {"nodename"}]
    if whole.first_key != "autodetect":
        opening = "nodename" if "nodename" in whole.values else "name"
        pairs.sort(key=lambda pair: pair[0].lower() != opening)
    # An unknown key that holds the files is a misspelling, and dropping it would mend nothing.
    if any(value.startswith("/dev/") for _, value in set(whole.pairs) - set(pairs)):
        return whole
    return Statement(first.path, first.line, join_pairs(pairs))
