"""gres.conf as its author meant it, so that one typing error is one finding and hides no other."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass

from ...slurm.files import Statement
from ...slurm.gres_conf import RECORD_KEYS, continues_files
from ...slurm.syntax import WHITESPACE, join_pairs
from ..gres_conf.text import written

_PLAIN = str.maketrans({"\ufeff": "", "\u200b": "", "\xa0": " ", "\u201c": '"', "\u201d": '"'})
_SINGLE_QUOTED = re.compile(r"(?<==)['\u2018]([^'\u2019\"=]*)['\u2019](?!\S)")
_KEYS = (
    "NodeName",
    "Name",
    "AutoDetect",
    "Type",
    "File",
    "MultipleFiles",
    "Count",
    "Cores",
    "Flags",
    "Links",
)
_KEYS_BY_LOWER_CASE = {key.lower(): key for key in _KEYS}
# "slurmd -G" prints these, so people copy them. gres.conf has no use for them.
_PRINTED_KEYS = frozenset(("uniqueid", "uuid", "index", "id", "corecnt"))
_MAX_PIECES = 16


@dataclass(frozen=True)
class RepairedLine:
    pieces: tuple[Statement, ...]  # as written: several, if the line was wrapped
    statement: Statement
    is_complete: bool = True  # False if the repair had to drop a key that may have meant something


def repaired_lines(statements: Iterable[Statement]) -> list[RepairedLine]:
    groups: list[list[Statement]] = []
    for statement in statements:
        wrapped = continues_files(statement) or (
            statement.first_key in RECORD_KEYS - {"name", "autodetect"} and "name" not in statement.values
        )
        if wrapped and groups and "name" in groups[-1][0].values and len(groups[-1]) < _MAX_PIECES:
            groups[-1].append(statement)
        else:
            groups.append([statement])
    return [_repair(tuple(group)) for group in groups]


def lookalike(text: str) -> str | None:
    """The first character that looks like a space or a quote, but is a letter to Slurm."""
    quoted = _SINGLE_QUOTED.search(text)
    odd = None if text.isascii() else next((char for char in text if ord(char) in _PLAIN), None)
    return odd or (quoted[0][0] if quoted else None)


def changed(statement: Statement, key: str, value: str, instead_of: tuple[str, ...] = ()) -> str:
    """A line with one value replaced or added; an empty one is taken out."""
    gone = {key.lower(), *instead_of}
    places = [place for place, (old, _) in enumerate(statement.pairs) if old.lower() in gone]
    pairs = [pair for pair in statement.pairs if pair[0].lower() not in gone]
    if value:
        pairs.insert(places[0] if places else len(pairs), (key, value))
    return written(pairs)


def with_files(statement: Statement, key: str, files: Iterable[str]) -> str:
    return changed(statement, key, ",".join(files), ("file", "files", "multiplefiles"))


def _repair(pieces: tuple[Statement, ...]) -> RepairedLine:
    first = pieces[0]
    text = first.text
    for piece in pieces[1:]:
        if continues_files(piece):
            text = (
                text.rstrip(",") + ("" if text.endswith("=") else ",") + piece.text.lstrip(WHITESPACE + ",")
            )
        else:
            text += " " + piece.text
    whole = Statement(first.path, first.line, _SINGLE_QUOTED.sub(r'"\1"', text.translate(_PLAIN)))
    pairs = [(_respelt(key, whole), value) for key, value in whole.pairs]
    keys = {key.lower() for key, _ in pairs}
    unknown = keys - RECORD_KEYS - {"nodename"}
    # Without the key that holds its files, or its node, the line would mean something else.
    loses_files = any(key.lower() in unknown and value.startswith("/dev/") for key, value in pairs)
    if whole.rest or loses_files or keys.isdisjoint(("name", "autodetect")) or pairs[0][0].lower() in unknown:
        return RepairedLine(pieces, whole)
    pairs = [pair for pair in pairs if pair[0].lower() not in unknown]
    if pairs[0][0].lower() != "autodetect":
        opening = "nodename" if "nodename" in keys else "name"
        pairs.sort(key=lambda pair: pair[0].lower() != opening)
    return RepairedLine(
        pieces, Statement(first.path, first.line, join_pairs(pairs)), unknown <= _PRINTED_KEYS
    )


def _respelt(key: str, statement: Statement) -> str:
    """A misspelt key as Slurm spells it, unless the line has that key already."""
    if key.lower() in RECORD_KEYS or key.lower() in _KEYS_BY_LOWER_CASE or key.lower() in _PRINTED_KEYS:
        return key
    close = difflib.get_close_matches(key[:40].lower(), _KEYS_BY_LOWER_CASE, 1, cutoff=0.7)
    return _KEYS_BY_LOWER_CASE[close[0]] if close and close[0] not in statement.values else key
