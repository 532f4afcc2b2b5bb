"""Why a reslice stops before the node is in service, and what the admin must then do."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from ...errors import Problem
from ...slurm import versions


class StoppedFor(str, Enum):
    JOBS = "jobs"
    FILES = "files"
    RELOAD = "reload"
    SLURMD_OPTIONS = "slurmd-options"
    FAILURE = "failure"


class Reload(Enum):
    """How slurmctld comes to know a node's new devices."""

    RECONFIGURE = "reconfigure"
    RESTART = "restart"

    @classmethod
    def for_slurm(cls, version: tuple[int, ...]) -> Reload:
        """An old slurmctld keeps the Types that it hears first, as long as their sum stays the same."""
        return cls.RECONFIGURE if version >= versions.RECONFIGURE_RESTARTS_DAEMONS else cls.RESTART

    @property
    def advice(self) -> str:
        return "restart slurmd and then slurmctld" if self is Reload.RESTART else 'run "scontrol reconfigure"'


class Lines(NamedTuple):
    gres_conf: Sequence[str] = ()
    slurm_conf: Sequence[str] = ()
    slurmd_options: Sequence[str] = ()
    notes: Sequence[str] = ()

    def together(self) -> list[str]:
        return [
            *self.gres_conf,
            *self.slurm_conf,
            *self.slurmd_options,
            *(f"# {note}" for note in self.notes),
        ]


class Stop(Problem):
    """`stage` is for the drain's reason."""

    def __init__(
        self, stopped_for: StoppedFor, stage: str, cause: str, cure: str, lines: Lines | None = None
    ) -> None:
        super().__init__(cause, cure)
        self.stopped_for = stopped_for
        self.stage = stage
        self.lines = lines or Lines()
