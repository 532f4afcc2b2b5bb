"""Taking a snapshot."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

from .. import __version__
from ..dynamic.survey import DynamicSurvey
from ..errors import Problem
from ..nodemap.survey import Survey
from ..nvidia import caps
from ..slurm.autodetect import NVML_LINK
from ..system.machine import Machine
from . import FORMAT, VERSION
from .redact import REDACTORS

Fact = TypeVar("Fact")


def take_snapshot(
    node: str | None, slurm_conf: str | None, command_readers: list[Callable[[Survey], object]]
) -> dict[str, Any]:
    """Each of `command_readers` asks for the facts that one command needs."""
    recorder = Recorder()
    survey = DynamicSurvey(recorder, node, slurm_conf)
    readers: list[Callable[[Survey], object]] = [
        lambda survey: survey.machine.hostname(),
        lambda survey: survey.slurm.version(),
        lambda survey: survey.slurm.plugins(survey.slurm_conf.value("plugindir")),
        lambda survey: survey.slurm.can_load(NVML_LINK),
        lambda survey: survey.cgroup_conf,
        lambda survey: survey.gres_conf,
        lambda survey: survey.hardware.device_rows(),
        lambda survey: survey.node_map,
    ]
    for read in readers + command_readers:
        with contextlib.suppress(Problem):  # The recorder keeps the failure, and a replay raises it again.
            read(survey)
    recorder.look_at_every_device_file()
    return recorder.document(node, slurm_conf)


class Recorder(Machine):
    """The live machine, remembering each answer. A fact is read once, so the record is of one moment."""

    def __init__(self) -> None:
        self._answers: dict[tuple[str, str], Any] = {}

    def ask(self, kind: str, subject: str, reader: Callable[[], Fact], schema: object) -> Fact:
        if (kind, subject) not in self._answers:
            try:
                self._answers[kind, subject] = reader()
            except (OSError, Problem) as error:
                self._answers[kind, subject] = error
        answer: Fact = self._answers[kind, subject]
        if isinstance(answer, Exception):
            raise answer
        return answer

    def look_at_every_device_file(self) -> None:
        """So that a gres.conf other than the node's own can be tried against the snapshot."""
        paths = [caps.gpu_path(minor) for minor in caps.gpu_minors(self)]
        for path in paths + [f"{caps.DIRECTORY}/{name}" for name in self.listdir(caps.DIRECTORY)]:
            self.probe(path)
            with contextlib.suppress(OSError):
                self.device_number(path)

    def document(self, node: str | None, slurm_conf: str | None) -> dict[str, Any]:
        """`node` and `slurm_conf` are the command line's overrides, which a replay repeats."""
        facts: dict[str, dict[str, Any]] = {}
        failures: dict[str, dict[str, Any]] = {}
        for (kind, subject), answer in sorted(self._answers.items()):
            if isinstance(answer, Problem):
                failures.setdefault(kind, {})[subject] = {"cause": answer.cause, "cure": answer.cure}
            elif isinstance(answer, OSError):
                failures.setdefault(kind, {})[subject] = {
                    "errno": answer.errno or 0,
                    "text": answer.strerror or "",
                }
            else:
                facts.setdefault(kind, {})[subject] = REDACTORS[kind](answer) if kind in REDACTORS else answer
        return {
            "format": FORMAT,
            "version": VERSION,
            "written_by": __version__,
            "node": node,
            "slurm_conf": slurm_conf,
            "facts": facts,
            "failures": failures,
        }
