"""The result of the binding, and the names of its rules."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, IntEnum
from typing import NamedTuple

from ..errors import Problem
from ..nodemap.model import Row

Access = Mapping[str, str]  # device file -> what Machine.probe showed

# Under --cleanenv, these are all that a container of Apptainer or SingularityCE gets.
CONTAINER_VARIABLES = ("APPTAINERENV_CUDA_VISIBLE_DEVICES", "SINGULARITYENV_CUDA_VISIBLE_DEVICES")


class Rule(IntEnum):
    """The numbers are public: they are in JSON and in syslog. So 2 and 6 stay unused."""

    NO_MIG = 1
    CGROUP = 3
    INDICES = 4
    JOB_GRANT = 5
    AUTODETECT = 7
    OUTSIDE_TASK = 8
    MADE_FOR_JOB = 9


class Outcome(Enum):
    BOUND = "bound"  # we set CUDA_VISIBLE_DEVICES
    KEPT = "kept"  # Slurm's AutoDetect has set it right
    UNTOUCHED = "untouched"  # the process holds no GPU, or the node has no slices
    REFUSED = "refused"


class Binding(NamedTuple):
    outcome: Outcome
    rule: Rule | None
    reason: str
    rows: tuple[Row, ...] = ()
    value: str | None = None  # for CUDA_VISIBLE_DEVICES, if the outcome is BOUND
    refusal: Problem | None = None
    notices: tuple[str, ...] = ()  # for the job's owner


class Refusal(Problem):
    """A Problem that knows its rule."""

    def __init__(self, rule: Rule, cause: str, cure: str) -> None:
        super().__init__(cause, cure)
        self.rule = rule


def bound(rule: Rule, reason: str, rows: tuple[Row, ...]) -> Binding:
    """Whole GPUs get their UUID too, because beside slices a number is unpredictable."""
    return Binding(Outcome.BOUND, rule, reason, rows, ",".join(row.uuid for row in rows))


def refused(problem: Problem, rule: Rule | None = None, rows: tuple[Row, ...] = ()) -> Binding:
    rule = problem.rule if isinstance(problem, Refusal) else rule
    return Binding(Outcome.REFUSED, rule, problem.cause, rows, refusal=problem)
