"""Numbers, lists, host ranges and advice as the admin tools write them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from ..errors import ASK_ADMIN, RUN_CHECK, Problem

_LAST_NUMBER = re.compile(r"(.*?)([0-9]{1,9})")


def for_admin(problem: Problem) -> Problem:
    """The advice of the per-task path is worded for a job's user."""
    cure = 'see "nvidia-smi -L" and "dmesg"' if problem.cure == RUN_CHECK else problem.cure
    return Problem(problem.cause, cure.removeprefix(ASK_ADMIN))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def first_of(items: Sequence[object], count: int = 1) -> str:
    """Such as "213 and 2 more"."""
    first = ", ".join(str(item)[:200] for item in items[:count])
    return first + (f" and {len(items) - count} more" if items[count:] else "")


def either(choices: Sequence[object]) -> str:
    *most, last = map(str, choices or ["none"])
    return f"{', '.join(most)} or {last}" if most else last


def release(version: tuple[int, ...]) -> str:
    """A version of Slurm, such as "22.05" or "22.05.8"."""
    return ".".join(f"{part:02}" if place < 2 else str(part) for place, part in enumerate(version))


def as_ranges(numbers: Iterable[int | str]) -> str:
    """Such as "0-6,8", in the order given. Slurm pads a range to the width of its first number."""
    runs: list[list[str]] = []
    for number in map(str, numbers):
        if runs and number == str(int(runs[-1][-1]) + 1).zfill(len(runs[-1][0])):
            runs[-1].append(number)
        else:
            runs.append([number])
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else run[0] for run in runs)


def fold(names: Iterable[str]) -> str:
    """Such as "gpu[01-03,07],login". Only a number that ends a name is folded, as every Slurm reads that."""
    plain = []
    numbers: dict[str, list[str]] = {}
    for name in sorted(set(names), key=lambda name: (len(name), name)):
        if match := _LAST_NUMBER.fullmatch(name):
            numbers.setdefault(match[1], []).append(match[2])
        else:
            plain.append(name)
    folded = [
        f"{prefix}[{as_ranges(endings)}]" if len(endings) > 1 else prefix + endings[0]
        for prefix, endings in numbers.items()
    ]
    return ",".join(sorted(plain + folded))
