"""Slurm's host ranges, such as "gpu[01-04,9],login". It writes lists of device files the same way.

Order is kept as written, because it decides GRES indices.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Union

from ..errors import Problem, quoted
from .syntax import number_range, whole_number

Range = tuple[int, int, int]  # first, last, and the width to pad to
Part = Union[str, list[Range]]

MAX_NAMES = 65536
MAX_INDEXED_NAMES = 100_000  # Further lists are searched one by one.
MAX_BRACKETS = 8
MAX_NAME_LENGTH = 4096

_CURE = "write ranges as in name[1-4,7]"
# To Slurm, a "]" that closes nothing is a letter.
_TOKEN = re.compile(r"\[([^][]*)\]|([^[,\s]+)|([,\s]+)|(.)", re.ASCII)
_PLAIN_NAME = re.compile(r"[^,\s]+", re.ASCII)


def expand(expression: str, limit: int = MAX_NAMES) -> list[str]:
    if "[" not in expression and len(expression) <= min(limit, MAX_NAME_LENGTH):
        return _PLAIN_NAME.findall(expression)
    names: list[str] = []
    for pattern in _patterns(expression):
        if len(names) + _size(pattern) > limit:
            raise Problem(f"{quoted(expression)} has more than {limit} names", "write a shorter range")
        prefixes = [""]
        for part in pattern:
            endings = [part] if isinstance(part, str) else _numbers(part)
            prefixes = [prefix + ending for prefix in prefixes for ending in endings]
        names += prefixes
    return names


def count(expression: str) -> int:
    return sum(map(_size, _patterns(expression)))


def position(expression: str, name: str) -> int | None:
    """Where a name first comes in the list. Expands nothing, so a wide range costs no more than a name."""
    before = 0
    for pattern in _patterns(expression):
        places = {0: 0}  # characters of the name matched so far -> rank among the pattern's names
        for part in pattern:
            places = _advance(places, part, name)
        if len(name) in places:
            return before + places[len(name)]
        before += _size(pattern)
    return None


class Index:
    """Finds, among many host lists, those that have a name. A list with a bad range has none."""

    def __init__(self, expressions: Mapping[int, str]) -> None:
        self._places: dict[str, list[int]] = {}  # by expression
        for place, expression in expressions.items():
            self._places.setdefault(expression, []).append(place)
        self._expressions: dict[str, set[str]] = {}  # by name
        self._too_wide: list[str] = []
        room = MAX_INDEXED_NAMES
        for expression in self._places:
            try:
                patterns = _patterns(expression)
            except Problem:
                continue
            size = sum(map(_size, patterns))
            if size > room or any(
                len(part) > 255 for pattern in patterns for part in pattern if isinstance(part, str)
            ):
                self._too_wide.append(expression)
                continue
            room -= size
            for name in expand(expression, size):
                self._expressions.setdefault(name, set()).add(expression)

    def find(self, name: str) -> list[int]:
        """The keys of the host lists, in rising order."""
        wide = [expression for expression in self._too_wide if position(expression, name) is not None]
        expressions = [*self._expressions.get(name, ()), *wide]
        return sorted(place for expression in expressions for place in self._places[expression])


def _advance(places: dict[int, int], part: Part, name: str) -> dict[int, int]:
    if isinstance(part, str):
        return {at + len(part): rank for at, rank in places.items() if name.startswith(part, at)}
    reached: dict[int, int] = {}
    for at, rank in places.items():
        end = at + 1
        while end <= len(name) and (number := whole_number(name[at:end])) is not None:
            offset = rank * _size([part])
            for first, last, width in part:
                if first <= number <= last and name[at:end] == str(number).zfill(width):
                    found = offset + number - first
                    reached[end] = min(found, reached.get(end, found))
                offset += last - first + 1
            end += 1
    return reached


def _patterns(expression: str) -> list[list[Part]]:
    patterns: list[list[Part]] = [[]]
    for ranges, literal, separator, stray in _TOKEN.findall(expression):
        if stray:
            raise Problem(f"{quoted(expression)} has an unmatched bracket", _CURE)
        if separator:
            patterns.append([])
        else:
            patterns[-1].append(literal or [_range(text, expression) for text in ranges.split(",")])
    for pattern in patterns:
        literals = [part for part in pattern if isinstance(part, str)]
        if len(pattern) - len(literals) > MAX_BRACKETS or sum(map(len, literals)) > MAX_NAME_LENGTH:
            raise Problem(
                f"{quoted(expression)} has a name of over {MAX_BRACKETS} ranges or {MAX_NAME_LENGTH} bytes",
                _CURE,
            )
    return [pattern for pattern in patterns if pattern]


def _range(text: str, expression: str) -> Range:
    span = number_range(text.removesuffix("-"))  # Slurm reads "7-" as "7".
    if span is None:
        raise Problem(f"{quoted(expression)} has the bad range {quoted(text, 20)}", _CURE)
    return *span, len(text.partition("-")[0])


def _numbers(ranges: list[Range]) -> list[str]:
    return [str(number).zfill(width) for first, last, width in ranges for number in range(first, last + 1)]


def _size(pattern: list[Part]) -> int:
    size = 1
    for part in pattern:
        if not isinstance(part, str):
            size *= sum(last - first + 1 for first, last, _ in part)
    return size
