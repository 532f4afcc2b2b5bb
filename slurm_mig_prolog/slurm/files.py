"""A Slurm configuration file as a run of statements, with its Includes read in place."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator

from ..errors import Problem, quoted
from ..system.machine import MAX_FILE_BYTES, Machine
from . import versions
from .syntax import BLANKS, is_utf16, logical_lines, split_pairs

MAX_INCLUDE_DEPTH = 16
MAX_FILES = 20000


class Statement:
    """One logical line. `values` has lower-case keys, and the last of a repeated one."""

    __slots__ = ("line", "pairs", "path", "rest", "text", "values")

    def __init__(self, path: str, line: int, text: str) -> None:
        self.path = path
        self.line = line
        self.text = text
        self.pairs, self.rest = split_pairs(text)
        self.values = {key.lower(): value for key, value in self.pairs}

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
    return line[8:].strip(BLANKS) if line[:7].lower() == "include" and line[7:8] in tuple(BLANKS) else None


class Reader:
    """Reads one file of slurm.conf's folder. `paths` gathers every file that it took."""

    def __init__(self, machine: Machine, kind: str, slurm_version: Callable[[], tuple[int, ...]]) -> None:
        self.paths: list[str] = []
        self._machine = machine
        self._kind = kind
        self._slurm_version = slurm_version
        self._cluster_name = ""
        self._characters = 0

    def statements(self, path: str, parents: tuple[Statement, ...] = ()) -> Iterator[Statement]:
        for number, text in logical_lines(self._text(path, parents)):
            statement = Statement(path, number, text)
            name = included_name(text)
            if name is None:
                self._cluster_name = statement.values.get("clustername", self._cluster_name)
                yield statement
            elif len(parents) == MAX_INCLUDE_DEPTH:
                raise statement.problem(
                    f"Includes nest more than {MAX_INCLUDE_DEPTH} deep",
                    "look for a file that includes itself",
                )
            else:
                yield from self.statements(self._locate(name, statement), (*parents, statement))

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
        self._characters += len(text)
        if len(self.paths) > MAX_FILES or self._characters > MAX_FILE_BYTES:
            raise Problem(
                f"{origin}the Includes exceed {MAX_FILES} files or {MAX_FILE_BYTES >> 20} MiB",
                "look for files that are included many times",
            )
        # A mark before slurm.conf's first key hides nothing from us; gres.conf is held to Slurm's rule.
        return text if self._kind == "gres.conf" else text.removeprefix("\ufeff")

    def _locate(self, name: str, statement: Statement) -> str:
        if any(blank in name for blank in BLANKS):
            raise statement.problem(f"Include names {quoted(name)}", "give one path, without blanks")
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
