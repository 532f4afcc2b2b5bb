"""The steps of a reslice. Each looks whether it is still needed, so a second run goes on where one ended."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...errors import Problem, quoted
from ...nodemap.survey import Survey
from ...nvidia.partitions import read_gpus
from ...slurm.daemons import running_slurmd
from ...slurm.node_record import NodeRecord
from ...slurm.order import UNTYPED, wanted_counts
from ...slurm.owners import read_owners
from ...slurm.queue import Job, listed_jobs
from ...system.waiting import wait_for
from ..check import ERROR, WARNING, findings
from ..gres_conf.text import with_gpu_counts
from ..layout import DEFAULT_PATH
from ..layout.agreement import first_mismatch
from ..layout.applying import apply_layout
from ..layout.plan import changing, plan_gpus
from ..layout.reading import read_layout
from ..layout.writing import layout_text
from ..own_node import require_own_node
from ..replacing import replace_file
from . import files
from .drain import Drain, is_invalid, is_our_drain
from .gres import Gres
from .markers import REORDERED
from .slurmd import SlurmdControl

_AGAIN = "then run this command again"


@dataclass(frozen=True)
class Request:
    layout: str
    gres_conf: str | None
    slurmd_options: str | None
    stop_slurmd: str
    start_slurmd: str
    command: str  # that repeats this request


class Pause(Problem):
    """A step that is the admin's. `stage` is for the drain's reason; `lines` are for Slurm's files."""

    def __init__(self, stage: str, cause: str, cure: str, lines: Sequence[str] = ()) -> None:
        super().__init__(cause, cure)
        self.stage = stage
        self.lines = lines


class Reslice:
    """Making one changes nothing, and refuses what it can foresee."""

    def __init__(self, request: Request, survey: Survey, say: Callable[[str], None]) -> None:
        self._request, self._say, self._survey = request, say, survey
        self._machine, self._timeout = survey.machine, survey.settings.timeout
        require_own_node(survey)
        self.node = survey.node
        if self._in_own_job():
            raise Problem(
                f"this is a job on {self.node}, and would wait for itself", "run it outside any job"
            )
        self._entries = read_layout(self._machine, request.layout)
        self.steps = plan_gpus(self._entries, read_gpus(self._machine, self._timeout))
        if not any(step.slices or not step.mig for step in self.steps):
            raise Problem(f"{request.layout} leaves this node no device", "give some GPU slices")
        if survey.gres_conf.faults:
            raise survey.gres_conf.faults[0]
        self.dynamic = survey.slurm_conf.node(self.node) is None
        self._drain = Drain(survey.slurm, self.node, request.command)
        self._slurmd = SlurmdControl(self._machine, request.stop_slurmd, request.start_slurmd, self._timeout)
        self.record = self._first_record()
        self.gres_conf_obstacle = files.why_not_own_gres_conf(request.gres_conf, survey)
        self.options_file = files.find_options_file(request.slurmd_options) if self.dynamic else None
        self.old_gres = self._configured_gres()
        self._gres = Gres(survey, self.steps, self.old_gres)
        self._counts = self._gres.foreseen_counts()
        if not self._differs and not first_mismatch(survey):
            self._counts = self._gres.counts(survey)
        if self.record and self.dynamic and (self.reorders or not self._agrees(self.record.gpus)):
            self._check_new_registration(self.record)

    @property
    def new_gres(self) -> str:
        return with_gpu_counts(self.old_gres, self._counts)

    @property
    def counts_change(self) -> bool:
        return not self._agrees(wanted_counts(self.old_gres))

    @property
    def reorders(self) -> bool:
        """AutoDetect sorts the devices, and slurmctld takes a new order only together with a new count.

        Until then it would grant slices of the wrong size.
        """
        if self._differs:
            return bool(self._survey.detection) and not self.counts_change
        return REORDERED.read() is not None

    @property
    def is_done(self) -> bool:
        return bool(
            not (self._differs or self.counts_change or first_mismatch(self._survey))
            and self.record
            and self._agrees(self.record.gpus)
            and not self.record.is_out_of_service
        )

    @property
    def replaces_boot_layout(self) -> bool:
        """Else the next boot would bring back slices that gres.conf no longer has."""
        return os.path.exists(DEFAULT_PATH) and os.path.realpath(DEFAULT_PATH) != os.path.realpath(
            self._request.layout
        )

    def check_commands(self) -> None:
        self._slurmd.check_commands()

    def run(self, progress: Callable[[list[Job] | Problem], None]) -> None:
        """Raises a Problem, or a Pause, unless the node ends up in service."""
        if self.record:
            if not self.record.is_out_of_service:
                REORDERED.remove()
            self._drain.hold("waiting for jobs to end")
            self._drain.wait_for_jobs(progress)
        try:
            if self.record:
                self._drain.hold("changing the slices")
                self._change_files(self._change_slices())
                self._drain.hold("restarting slurmd")
            self._restart()
            self._check()
            self._await_new_gres()
        except Problem as problem:
            with contextlib.suppress(Problem):
                self._drain.hold(problem.stage if isinstance(problem, Pause) else problem.cause[:200])
            raise
        REORDERED.remove()
        self._drain.resume()

    # Before the start

    @property
    def _differs(self) -> bool:
        return any(step.differs for step in self.steps)

    def _in_own_job(self) -> bool:
        """By the process, since sudo and ssh drop the job's variables."""
        own = read_owners(self._machine, [os.getpid()])[os.getpid()]["job"]
        return bool(own) and any(job["id"] == own for job in listed_jobs(self._survey.slurm, self.node))

    def _first_record(self) -> NodeRecord | None:
        """None for a dynamic node whose reslice was killed between deleting it and starting slurmd."""
        try:
            return self._drain.record()
        except Problem as problem:
            absent = self.dynamic and problem.cause.startswith("slurmctld has no node")
            if not absent or self._differs or running_slurmd(self._machine) or first_mismatch(self._survey):
                raise
            return None

    def _configured_gres(self) -> str:
        try:
            return self._survey.node_gres[0]
        except Problem:
            return with_gpu_counts("", self.record.gpus if self.record else {})

    def _agrees(self, counts: dict[str, int]) -> bool:
        if UNTYPED in self._counts:
            return sum(counts.values()) == self._counts[UNTYPED]
        return _lowered(counts) == _lowered(self._counts)

    def _check_new_registration(self, record: NodeRecord) -> None:
        slurmd = running_slurmd(self._machine)
        if slurmd and not slurmd["dynamic"]:
            raise Problem(
                f"{self.node} is not in slurm.conf, and its slurmd has no -Z, so it cannot register again",
                'use "mig-resolve layout apply", and create the node again by hand',
            )
        if record.is_out_of_service and not is_our_drain(record):
            raise Problem(
                f"someone else drained {self.node} ({quoted(record.reason)}), which registering again undoes",
                f"wait until it is resumed, {_AGAIN}",
            )

    # The steps

    def _change_slices(self) -> bool:
        note = REORDERED.write if self.reorders else lambda: None
        before, self.steps = apply_layout(self._entries, self._survey, self._say, before_changing=note)
        return bool(changing(before))

    def _change_files(self, just_changed: bool) -> None:
        self._change_boot_layout()
        survey, path = self._survey.reread(), self._request.gres_conf
        lines = self._gres.new_lines(survey, just_changed)
        if lines and (self.gres_conf_obstacle or path is None):
            raise Pause(
                "gres.conf needs new lines",
                f"gres.conf was not written, as {self.gres_conf_obstacle}",
                f"put these lines in place of {self.node}'s, {self.reload}, {_AGAIN}",
                [*lines, *([self._node_line] if self.counts_change and not self.dynamic else [])],
            )
        if lines and path:
            self._write(path, files.with_gpu_lines(path, survey, lines))
        self._survey = self._survey.reread()
        self._counts = self._gres.counts(self._survey)
        if self.options_file:
            self._write(self.options_file, files.with_gres_option(self.options_file, self._counts))
        elif not self.dynamic and not self._agrees(wanted_counts(self._survey.node_gres[0])):
            raise Pause(
                "slurm.conf needs the new Gres=",
                f"{self._survey.node_gres[1]} still has the old Gres=",
                f"give the node this one in every copy of slurm.conf, {self.reload}, {_AGAIN}",
                [self._node_line],
            )

    def _change_boot_layout(self) -> None:
        if not os.path.exists(DEFAULT_PATH):
            self._say('these slices will not outlast a reboot; see "mig-resolve layout --help"')
        elif self.replaces_boot_layout:
            if why := files.why_unwritable(DEFAULT_PATH, self.node):
                self._say(f"{DEFAULT_PATH} was not written, as {why}; change it before the next boot")
            else:
                self._write(DEFAULT_PATH, layout_text([step.gpu for step in self.steps]))

    def _restart(self, between: Callable[[], object] = lambda: None) -> None:
        self._say("restarting slurmd")
        before = self._started()
        self._slurmd.restart(between)
        if not wait_for(lambda: self._started() not in (before, ""), self._timeout):
            raise Problem(f"slurmd did not register within {self._timeout} s", f"see its log, {_AGAIN}")

    def _check(self) -> None:
        survey = self._survey.reread()
        if self.dynamic and not self._agrees(wanted_counts(survey.node_gres[0])):
            raise Pause(
                "slurmd needs the new Gres=",
                "slurmd was started with the old Gres=",
                f"put this one in its --conf, or name that file with --slurmd-options, {_AGAIN}",
                [f"Gres={self.new_gres}"],
            )
        found = findings(survey)
        for finding in found:
            if finding.severity in (ERROR, WARNING):
                self._say(str(finding))
        if any(finding.severity == ERROR for finding in found):
            raise Pause(
                "mig-resolve check fails", f"{self.node} fails the check", f"fix the errors above, {_AGAIN}"
            )

    def _await_new_gres(self) -> None:
        record = self._drain.record()
        if self.dynamic and (self.reorders or not self._accepted(record)):
            # slurmctld silently keeps a dynamic node's first Gres= until the node is deleted.
            self._check_new_registration(record)
            self._say(f"deleting {self.node}, so that it registers with Gres={self.new_gres}")
            self._restart(lambda: self._survey.slurm.run("scontrol", "delete", f"NodeName={self.node}"))
            REORDERED.remove()
            record = self._drain.record()
            if is_invalid(record):
                self._drain.claim(record.reason, record)  # Slurm's own drain, of the node that we made.
        if not self._accepted(record):
            shown = with_gpu_counts("", record.gpus)
            raise Pause(
                "slurmctld has not taken the new Gres=",
                f"slurmctld has {self.node} as {record.state} with Gres={shown}",
                f"see that its slurm.conf has this Gres=, {self.reload}, {_AGAIN}",
                [self._node_line],
            )
        if self.reorders:
            started = self._survey.slurm.controller_started()
            if REORDERED.read() in ("", started):
                REORDERED.write(started)
                raise Pause(
                    "slurmctld must read the node again",
                    f"slurmctld still has {self.node}'s detected devices in their old order",
                    f"{self.reload}, {_AGAIN}",
                )

    # Helpers

    def _accepted(self, record: NodeRecord) -> bool:
        return self._agrees(record.gpus) and not is_invalid(record)

    def _started(self) -> str:
        try:
            return self._drain.record().slurmd_started
        except Problem:
            return ""

    @property
    def _node_line(self) -> str:
        return f"NodeName={self.node} ... Gres={self.new_gres}"

    @property
    def reload(self) -> str:
        """An old slurmctld keeps the Types that it hears first, as long as their sum stays the same."""
        return (
            'run "scontrol reconfigure"'
            if self._survey.slurm.version() >= (23, 11)
            else "restart slurmd and then slurmctld"
        )

    def _write(self, path: str, text: str) -> None:
        existed = os.path.exists(path)
        if (kept := replace_file(path, text)) or not existed:
            self._say(f"wrote {path}" + (f"; the old file is {kept}" if kept else ""))


def _lowered(counts: dict[str, int]) -> dict[str, int]:
    return {kind.lower(): count for kind, count in counts.items() if count}
