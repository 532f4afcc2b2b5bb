"""A Slurm configuration file as a run of statements, with its Includes read in place."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import NamedTuple

from ..errors import Problem, quoted
from ..system.machine import MAX_FILE_BYTES, Machine
from . import hostlist, versions
from .syntax import MAX_LINES, MAX_SETTINGS, WHITESPACE, is_utf16, logical_lines, odd_spelling, split_pairs

MAX_INCLUDE_DEPTH = 16
MAX_FILES = 20000

# A list with any other character may be a mistyped one of ours, so its line is read.
_PLAIN_NODE_NAMES = re.compile(r"\s*NodeName=([][\w.,-]+)\s", re.ASCII | re.IGNORECASE)


class Statement:
    """One logical line. Two lines with the same text are not equal."""

    def __init__(self, path: str, line: int, text: str) -> None:
        self.path = path
        self.line = line
        self.text = text

    @cached_property
    def _split(self) -> tuple[list[tuple[str, str]], str]:
        return split_pairs(self.text)

    @property
    def pairs(self) -> list[tuple[str, str]]:
        return self._split[0]

    @property
    def rest(self) -> str:
        """The text from where it stops being Key=Value."""
        return self._split[1]

    @cached_property
    def values(self) -> dict[str, str]:
        """With keys in lower case. Of a repeated key, the last counts."""
        return {key.lower(): value for key, value in self.pairs}

    @property
    def first_key(self) -> str:
        return self.pairs[0][0].lower() if self.pairs else ""

    @property
    def where(self) -> str:
        return f"{self.path}:{self.line}"

    def problem(self, cause: str, cure: str) -> Problem:
        return Problem(f"{self.where}: {cause}", cure)


def included_name(line: str) -> str | None:
    """The file that an Include line names. Slurm wants the word in column 0."""
    return (
        line[8:].strip(WHITESPACE)
        if line[:7].lower() == "include" and line[7:8] in tuple(WHITESPACE)
        else None
    )


def is_for_other_nodes(line: str, node: str) -> bool:
    """Whether a line of slurm.conf or gres.conf surely says nothing about this node."""
    found = _PLAIN_NODE_NAMES.match(line)
    if not found or found[1].upper() == "DEFAULT":
        return False
    if "[" not in found[1]:
        return node not in found[1].split(",")
    return _is_outside_ranges(found[1], node)


@lru_cache(maxsize=1)  # A group of nodes has a run of lines, one for each slice.
def _is_outside_ranges(names: str, node: str) -> bool:
    try:
        return hostlist.position(names, node) is None
    except Problem:
        return False


class _Section(NamedTuple):
    """The statements of a file up to an Include, or up to its end."""

    statements: tuple[Statement, ...]
    cluster_name: str
    include: Statement | None


@lru_cache(maxsize=32)  # The snapshots of a cluster's nodes all hold the same files.
def _sections(path: str, text: str, only_node: str | None) -> list[_Section]:
    sections = []
    statements: list[Statement] = []
    cluster_name = ""
    for number, line in logical_lines(text):
        if only_node and is_for_other_nodes(line, only_node):
            continue
        statement = Statement(path, number, line)
        if included_name(line) is None:
            statements.append(statement)
            cluster_name = statement.values.get("clustername", cluster_name)
        else:
            sections.append(_Section(tuple(statements), cluster_name, statement))
            statements, cluster_name = [], ""
    return [*sections, _Section(tuple(statements), cluster_name, None)]


class ParsedFile(NamedTuple):
    statements: tuple[Statement, ...]
    texts: dict[str, str]  # by path, with the files that it includes


class Reader:
    """Reads one file of slurm.conf's directory. `paths` gathers every file that it read.

    With `only_node`, it leaves out the lines for other nodes, of which a large cluster has thousands.
    """

    def __init__(
        self,
        machine: Machine,
        kind: str,
        slurm_version: Callable[[], tuple[int, ...]],
        only_node: str | None = None,
    ) -> None:
        self.paths: list[str] = []
        self.texts: dict[str, str] = {}  # by path
        self._machine = machine
        self._kind = kind
        self._only_node = only_node
        self._slurm_version = slurm_version
        self._cluster_name = ""
        self._characters = 0
        self._lines = 0
        self._settings = 0

    def statements(self, path: str, parents: tuple[Statement, ...] = ()) -> tuple[Statement, ...]:
        found: list[Statement] = []
        for section in _sections(path, self._text(path, parents), self._only_node):
            found += section.statements
            self._cluster_name = section.cluster_name or self._cluster_name
            if include := section.include:
                if len(parents) == MAX_INCLUDE_DEPTH:
                    raise include.problem(
                        f"Includes nest more than {MAX_INCLUDE_DEPTH} deep",
                        "look for a file that includes itself",
                    )
                found += self.statements(self._locate(include), (*parents, include))
        return tuple(found)

    def likely_mistake(self) -> str:
        """What may be the true cause when the files seem to lack something. Empty if nothing stands out."""
        odd = ((path, odd_spelling(text)) for path, text in self.texts.items())
        return next((f"{path}:{found[0]} {found[1]}" for path, found in odd if found), "")

    def _text(self, path: str, parents: tuple[Statement, ...]) -> str:
        origin = f"{parents[-1].where}: " if parents else ""
        try:
            text = self._machine.read(path, self._kind)
        except OSError as error:
            cure = "correct the Include" if parents else "correct --slurm-conf or SLURM_CONF"
            if isinstance(error, PermissionError):
                cure = "it must be readable by every user"
            raise Problem(f"{origin}cannot read {path}: {error.strerror}", cure) from None
        if is_utf16(text):
            raise Problem(f"{path}:1: holds NUL bytes, as UTF-16 does", "save it as plain UTF-8 text")
        self.paths.append(path)
        self.texts[path] = text
        self._lines += text.count("\n")
        self._settings += text.count("=")
        if self._lines > MAX_LINES or self._settings > MAX_SETTINGS:
            cause = f"{origin}{path} goes past the limit of {MAX_LINES} lines or {MAX_SETTINGS} settings"
            raise Problem(cause, "make sure that it is the right file")
        self._characters += len(text)
        if len(self.paths) > MAX_FILES or self._characters > MAX_FILE_BYTES:
            raise Problem(
                f"{origin}the Includes exceed {MAX_FILES} files or {MAX_FILE_BYTES >> 20} MiB",
                "look for files that are included many times",
            )
        # A mark before slurm.conf's first key hides nothing from us; gres.conf is held to Slurm's rule.
        return text if self._kind == "gres.conf" else text.removeprefix("\ufeff")

    def _locate(self, statement: Statement) -> str:
        name = included_name(statement.text) or ""
        if any(space in name for space in WHITESPACE):
            raise statement.problem(f"Include names {quoted(name)}", "give one path, without spaces")
        name = name.replace("%c", self._cluster_name.lower() or "%c")
        beside_top = os.path.join(os.path.dirname(self.paths[0]), name)
        beside_parent = os.path.join(os.path.dirname(statement.path), name)
        # Up to 22.05 a relative path starts at the including file; from 23.02, at slurm.conf.
        if beside_top == beside_parent or not self._machine.exists(beside_parent):
            return beside_top
        if (
            self._machine.exists(beside_top)
            and self._slurm_version() >= versions.INCLUDE_STARTS_AT_SLURM_CONF
        ):
            return beside_top
        return beside_parent
