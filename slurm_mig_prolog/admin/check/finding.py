"""What a check finds."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from ...errors import one_line
from ...slurm.files import Statement


class Severity(str, Enum):
    """Most severe first."""

    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"

    def __str__(self) -> str:
        return self.value

    @property
    def rank(self) -> int:
        return list(Severity).index(self)


ERROR, WARNING, NOTE = Severity.ERROR, Severity.WARNING, Severity.NOTE
NOT_CHECKED = "not-checked"

SEE_DIFF = 'see "mig-resolve gres-conf --diff"'


class Place(NamedTuple):
    path: str
    line: int | None = None


class Remark(NamedTuple):
    """What a check yields. With no place it is about the node.

    In gres.conf, `fix` replaces the line, or is added if the place has no line. It may be two lines.
    In the other files it is one Key=Value. A check gives none unless it is safe for every node.
    """

    place: Statement | Place | None
    cause: str
    cure: str
    fix: str | None = None


Remarks = Iterator[Remark]


@dataclass(frozen=True)
class Finding:
    rule: str  # the check's name
    severity: Severity
    cause: str
    cure: str
    path: str | None = None
    line: int | None = None
    fix: str | None = None

    @property
    def where(self) -> str:
        """Such as "/etc/slurm/gres.conf:8: ", or nothing."""
        return "" if not self.path else f"{self.path}:{self.line}: " if self.line else f"{self.path}: "

    @property
    def sort_key(self) -> tuple[bool, int, str, int]:
        return self.rule != NOT_CHECKED, self.severity.rank, self.path or "", self.line or 0

    def __str__(self) -> str:
        return one_line(f"{self.where}{self.severity}: {self.cause}; {self.cure} [{self.rule}]")
