"""A rule, and what it finds."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from ...errors import one_line
from ...slurm.files import Statement

if TYPE_CHECKING:
    from .context import CheckContext

ERROR, WARNING, NOTE = "error", "warning", "note"
SEVERITIES = (ERROR, WARNING, NOTE)
NOT_CHECKED = "not-checked"


class Place(NamedTuple):
    path: str
    line: int | None = None


class Remark(NamedTuple):
    """What a rule yields. With no place it is about the node; `fix` is the corrected line."""

    place: Statement | Place | None
    cause: str
    cure: str
    fix: str | None = None


Remarks = Iterator[Remark]
Look = Callable[["CheckContext"], Remarks]


@dataclass(frozen=True)
class Rule:
    name: str
    severity: str
    look: Look


RULES: dict[str, Rule] = {}


def rule(name: str, severity: str) -> Callable[[Look], Look]:
    """Names are public: sites write them after --ignore, and docs/check.md explains each."""

    def register(look: Look) -> Look:
        RULES[name] = Rule(name, severity, look)
        return look

    return register


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: str
    cause: str
    cure: str
    path: str | None = None
    line: int | None = None
    fix: str | None = None

    @property
    def where(self) -> str:
        """Such as "/etc/slurm/gres.conf:8: ", or nothing."""
        return "" if not self.path else f"{self.path}:{self.line}: " if self.line else f"{self.path}: "

    def __str__(self) -> str:
        return one_line(f"{self.where}{self.severity}: {self.cause}; {self.cure} [{self.rule}]")
