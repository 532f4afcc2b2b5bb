"""gres.conf as its author meant it, so that one typing error is one finding and hides no other."""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass

from ...slurm import versions
from ...slurm.files import Statement
from ...slurm.gres_conf import RECORD_KEYS, GresConf, LinesByNode, continues_files, is_unknown_key
from ...slurm.syntax import WHITESPACE, join_pairs
from .text import without

_PLAIN = str.maketrans({"\ufeff": "", "\u200b": "", "\xa0": " ", "\u201c": '"', "\u201d": '"'})
_SINGLE_QUOTED = re.compile(r"(?<==)['\u2018]([^'\u2019\"=]*)['\u2019](?!\S)")
_KEYS = "NodeName Name AutoDetect Type File MultipleFiles Count Cores Flags Links"
_KEYS_BY_LOWER_CASE = {key.lower(): key for key in _KEYS.split()}
# "slurmd -G" prints these, so people copy them. gres.conf has no use for them.
_PRINTED_KEYS = ("uniqueid", "index", "id", "corecnt")
_MAX_PIECES = 16
_MAX_UNREADABLE_LINES = 20


@dataclass(frozen=True)
class RepairedLine:
    pieces: tuple[Statement, ...]  # as written: several, if the line was wrapped
    statement: Statement
    is_refused: bool  # as written, so that it stops slurmd on every node


class RepairedFile:
    def __init__(self, statements: tuple[Statement, ...], version: tuple[int, ...]) -> None:
        lines = [_repair(pieces, version) for pieces in _joined(statements)]
        self.lines = {line.statement: line for line in lines}
        self.mistyped = [line for line in lines if line.statement is not line.pieces[0]]
        self._by_node = LinesByNode(tuple(self.lines))
        # A line that cannot be read is about every node. Thousands of them would cost each node too much.
        unreadable = [fault.statement for fault in GresConf(self._by_node.about(""), "").unreadable]
        if surplus := set(unreadable[_MAX_UNREADABLE_LINES:]):
            self._by_node = LinesByNode(tuple(line for line in self.lines if line not in surplus))

    def about(self, node: str) -> list[RepairedLine]:
        return [self.lines[statement] for statement in self._by_node.about(node)]


# The snapshots of a cluster's nodes all hold the same file.
repaired_file = functools.lru_cache(maxsize=8)(RepairedFile)


def _joined(statements: Iterable[Statement]) -> list[tuple[Statement, ...]]:
    groups: list[list[Statement]] = []
    for statement in statements:
        wrapped = continues_files(statement) or (
            statement.first_key in RECORD_KEYS - {"name", "autodetect"} and "name" not in statement.values
        )
        if wrapped and groups and "name" in groups[-1][0].values and len(groups[-1]) < _MAX_PIECES:
            groups[-1].append(statement)
        else:
            groups.append([statement])
    return [tuple(group) for group in groups]


def lookalike(text: str) -> str | None:
    """The first character that looks like a space or a quote, but is a letter to Slurm."""
    quoted = _SINGLE_QUOTED.search(text)
    odd = None if text.isascii() else next((char for char in text if ord(char) in _PLAIN), None)
    return odd or (quoted[0][0] if quoted else None)


def _repair(pieces: tuple[Statement, ...], version: tuple[int, ...]) -> RepairedLine:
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
    pairs = [(_respelt(key, whole, version), value) for key, value in whole.pairs]
    keys = {key.lower() for key, _ in pairs}
    if not (whole.rest or keys.isdisjoint(("name", "autodetect")) or is_unknown_key(pairs[0][0])):
        pairs = without(pairs, *_useless_keys(version))
        if whole.first_key == "autodetect" and "name" in keys and "nodename" not in keys:
            pairs = without(pairs, "autodetect")  # Slurm would ignore it anywhere else on this line.
        opening = "nodename" if "nodename" in keys else "name"
        pairs.sort(key=lambda pair: pair[0].lower() != opening)
        whole = Statement(first.path, first.line, join_pairs(pairs))
    if len(pieces) == 1 and (whole.pairs, whole.rest) == (first.pairs, first.rest):
        return RepairedLine(pieces, first, is_refused=False)
    return RepairedLine(pieces, whole, bool(GresConf(pieces, "", lambda: version).faults))


def _useless_keys(version: tuple[int, ...]) -> tuple[str, ...]:
    """Any other key stays on its line, since we cannot tell what it is for."""
    if version[:2] > versions.NEWEST_KNOWN_SERIES:
        return ()
    return (*_PRINTED_KEYS, "uuid") if () < version < versions.GRES_CONF_KNOWS_UUID else _PRINTED_KEYS


def _respelt(key: str, statement: Statement, version: tuple[int, ...]) -> str:
    """A misspelt key as Slurm spells it, unless the line has that one or a later Slurm may know it."""
    if not is_unknown_key(key) or key.lower() in _PRINTED_KEYS or version[:2] > versions.NEWEST_KNOWN_SERIES:
        return key
    close = _closest_key(key[:40].lower())
    return _KEYS_BY_LOWER_CASE[close] if close and close not in statement.values else key


@functools.lru_cache  # A template puts the same mistake on thousands of lines.
def _closest_key(key: str) -> str | None:
    return next(iter(difflib.get_close_matches(key, _KEYS_BY_LOWER_CASE, 1, cutoff=0.7)), None)
