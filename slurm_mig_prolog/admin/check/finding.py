"""What a check finds."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

from ...errors import one_line
from ...slurm.files import Statement
from ...slurm.syntax import logical_lines, split_pairs
from ..gres_conf.render import in_place_of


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
    shared_line: Statement | None = None  # the same place, if `fix` is not for other nodes that it names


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
    shared_line: Statement | None = None

    def for_nodes(self, nodes: Collection[str]) -> Finding:
        """With a corrected line that changes only these nodes."""
        if not (self.shared_line and self.fix):
            return self
        new = [split_pairs(text)[0] for _, text in logical_lines(self.fix)]
        lines = in_place_of(self.shared_line, new, nodes)
        advice = "; split the line, as other nodes share it" if len(lines) > len(new) else ""
        return replace(self, cure=self.cure + advice, fix="\n".join(lines), shared_line=None)

    def as_json(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "shared_line"}

    @property
    def where(self) -> str:
        """Such as "/etc/slurm/gres.conf:8: ", or nothing."""
        return "" if not self.path else f"{self.path}:{self.line}: " if self.line else f"{self.path}: "

    @property
    def sort_key(self) -> tuple[bool, int, str, int]:
        return self.rule != NOT_CHECKED, self.severity.rank, self.path or "", self.line or 0

    def __str__(self) -> str:
        return one_line(f"{self.where}{self.severity}: {self.cause}; {self.cure} [{self.rule}]")
