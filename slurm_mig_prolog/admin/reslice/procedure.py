"""Carrying out the plan of a reslice."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from ...dynamic.config import present_config
from ...dynamic.going_back import why_shards_must_stay
from ...dynamic.gres import offered_sizes
from ...errors import Problem
from ...nodemap.survey import Survey
from ...slurm.node_record import UnknownNode
from ...slurm.order import wanted_counts
from ...slurm.queue import listed_jobs
from ...system.waiting import wait_for
from ..check import findings
from ..check.finding import ERROR, WARNING
from ..dynamic.site import DynamicSite
from ..gres_conf.edits import plan_edits
from ..gres_conf.reading import compare_node
from ..gres_conf.render import whole_file
from ..gres_conf.text import with_gpu_counts
from . import files, trial
from .drain import Drain, is_invalid
from .gres import lists_devices, same_counts
from .markers import REORDERED
from .plan import AGAIN, ReslicePlan, require_deletable
from .slurm_lines import same_gres
from .steps import Action, SliceSteps, write_and_say
from .stop import Lines, Reload, Stop, StoppedFor


class Reslice:
    def __init__(self, plan: ReslicePlan, survey: Survey, say: Callable[[str], None]) -> None:
        self._plan, self._survey, self._say, self._node = plan, survey, say, survey.node
        self._drain = Drain(survey.slurm, survey.node, plan.request.command)
        self._slices = SliceSteps(plan.slices, survey, say)
        self._counts = plan.slices.gres.foreseen_counts
        self.reload = Reload.for_slurm(survey.slurm.version())
        self._reload_and_go_on = f"{self.reload.advice}, {AGAIN}"

    @property
    def new_gres(self) -> str:
        return self._plan.slices.gres_with(self._counts, present_config(self._survey.machine))

    def present_gres_conf(self) -> list[str]:
        """The node's lines, where the admin keeps the file. Other copies of it may not have them yet."""
        survey = self._survey.reread()
        if self._plan.slices.gres_conf or not lists_devices(survey.gres_conf, survey.detection):
            return []
        return whole_file(plan_edits(compare_node(survey)), self._node)

    def run(self) -> None:
        """Raises a Problem, which may be a Stop, unless the node ends up in service."""
        actions = {
            **self._slices.actions,
            Action.DRAIN: self._wait_for_jobs,
            Action.APPLY_LAYOUT: self._apply_layout,
            Action.ASK_FOR_GRES_CONF: self._ask_for_gres_conf,
            Action.WRITE_SLURMD_OPTIONS: self._write_slurmd_options,
            Action.ASK_FOR_SLURM_CONF: self._ask_for_slurm_conf,
            Action.RESTART_SLURMD: self._restart_and_check,
            Action.REGISTER_AGAIN: self._register_again,
            Action.ASK_FOR_RELOAD: self._ask_for_reload,
            Action.RESUME: self._resume,
            Action.RESUME_AFTER_SELFTEST: self._resume_after_selftest,
        }
        for step in self._plan.steps:
            try:
                actions[step.action]()
            except Problem as problem:
                # During the wait someone may have resumed the node, and we do not overrule them.
                if step.action is not Action.DRAIN and not self._plan.keeps_node_as_it_is:
                    self._keep_drained(problem)
                raise

    def _keep_drained(self, problem: Problem) -> None:
        with contextlib.suppress(Problem):
            self._drain.hold(problem.stage if isinstance(problem, Stop) else problem.cause[:200])
            self._say(f"{self._node} stays drained")

    def _wait_for_jobs(self) -> None:
        if not self._drain.record().is_out_of_service:
            REORDERED.remove()
        stage = "waiting for jobs to end"
        self._drain.hold(stage)
        if not self._plan.request.waits and listed_jobs(self._survey.slurm, self._node):
            cause = f"{self._node} is drained, and still has jobs"
            raise Stop(StoppedFor.JOBS, stage, cause, f"wait until they have ended, {AGAIN}")
        if not self._plan.request.waits and (cause := self._why_wait_longer()):
            raise Stop(StoppedFor.JOBS, stage, cause, f"wait for that, {AGAIN}")
        self._drain.wait_for_jobs(self._say, self._why_wait_longer)

    def _why_wait_longer(self) -> str:
        slices = self._plan.slices
        fixed_minors = [plan.gpu.minor for plan in slices.gpus if not plan.is_dynamic]
        return why_shards_must_stay(self._survey.slurm, self._node, slices.old_gres, fixed_minors)

    def _apply_layout(self) -> None:
        self._drain.hold("changing the slices")
        self._slices.apply_layout(REORDERED.write if self._plan.reorders else lambda: None)

    def _ask_for_gres_conf(self) -> None:
        if edit := self._slices.gres_edit():
            lines, self._counts = Lines(), edit.counts
            if any(step.action is Action.ASK_FOR_SLURM_CONF for step in self._plan.steps):
                lines = self._slurm_conf_lines()
            raise Stop(
                StoppedFor.FILES,
                "gres.conf needs new lines",
                f"gres.conf was not written, as {self._plan.slices.why_not_written}",
                f"put these lines in place of {self._node}'s, {self._reload_and_go_on}",
                lines._replace(gres_conf=edit.node_lines),
            )

    def _write_slurmd_options(self) -> None:
        self._count_again()
        path = self._plan.options_file or ""
        write_and_say(path, files.with_gres_option(path, self._counts), self._say)

    def _ask_for_slurm_conf(self) -> None:
        gres, where = self._count_again().node_gres
        if not same_gres(gres, self.new_gres):
            raise Stop(
                StoppedFor.FILES,
                "slurm.conf needs the new Gres=",
                f"{where} still has the old Gres=",
                f"give the node this one in every copy of slurm.conf, {self._reload_and_go_on}",
                self._slurm_conf_lines(),
            )

    def _slurm_conf_lines(self) -> Lines:
        """The first dynamic GPUs need more than the node's own line."""
        if not offered_sizes(gres := self.new_gres):
            return Lines(slurm_conf=[self._node_line])
        site = DynamicSite.of(self._survey, self._plan.slices.gres_conf)
        settings = [line.text for line in site.missing_lines(gres)]
        return Lines(slurm_conf=[self._node_line, *settings], notes=site.notes(gres))

    def _restart_and_check(self) -> None:
        with contextlib.suppress(UnknownNode):
            self._drain.hold("restarting slurmd")
        self._restart()
        survey = self._count_again()
        if self._plan.is_dynamic_node and not same_counts(wanted_counts(survey.node_gres[0]), self._counts):
            raise Stop(
                StoppedFor.SLURMD_OPTIONS,
                "slurmd needs the new Gres=",
                "slurmd was started with the old Gres=",
                f"put this one in its --conf, or name that file with --slurmd-options, {AGAIN}",
                Lines(slurmd_options=[f"Gres={self.new_gres}"]),
            )
        found = findings(survey)
        for finding in found:
            if finding.severity in (ERROR, WARNING):
                self._say(str(finding))
        if any(finding.severity == ERROR for finding in found):
            cause, cure = f"{self._node} fails the check", f"fix the errors above, {AGAIN}"
            raise Stop(StoppedFor.FAILURE, "mig-resolve check fails", cause, cure)

    def _register_again(self) -> None:
        """slurmctld silently keeps a dynamic node's first Gres= until the node is deleted."""
        require_deletable(self._drain.record(), self._survey.machine)
        self._say(f"deleting {self._node}, so that it registers with Gres={self.new_gres}")
        self._restart(lambda: self._survey.slurm.run("scontrol", "delete", f"NodeName={self._node}"))
        REORDERED.remove()
        if is_invalid(record := self._drain.record()):
            self._drain.claim(record.reason, record)  # Slurm's own drain, of the node that we made.

    def _ask_for_reload(self) -> None:
        started = self._survey.slurm.controller_started()
        if REORDERED.read() in ("", started):
            REORDERED.write(started)
            raise Stop(
                StoppedFor.RELOAD,
                "slurmctld must read the node again",
                f"slurmctld still has {self._node}'s detected devices in their old order",
                self._reload_and_go_on,
            )

    def _resume(self) -> None:
        record = self._drain.record()
        if is_invalid(record) or not same_counts(record.gpus, self._counts):
            raise Stop(
                StoppedFor.FILES,
                "slurmctld has not taken the new Gres=",
                f"slurmctld has {self._node} as {record.state} with Gres={with_gpu_counts('', record.gpus)}",
                f"see that its slurm.conf has this Gres=, {self._reload_and_go_on}",
                Lines(slurm_conf=[self._node_line]),
            )
        REORDERED.remove()
        self._drain.resume()

    def _resume_after_selftest(self) -> None:
        slurm = self._survey.slurm
        with trial.reserved(slurm, self._node):
            self._resume()
            self._say("running the selftest")
            try:
                if faults := trial.selftest_faults(slurm, self._node):
                    raise Problem(f"the selftest failed: {faults[0]}", f"fix that, {AGAIN}")
            except BaseException:  # Also at Ctrl-C: the drain must be back before the reservation ends.
                self._drain.hold("the selftest has not passed")
                raise

    def _count_again(self) -> Survey:
        """gres.conf is up to date by now, and the admin may have written it in their own way."""
        survey = self._survey.reread()
        self._counts = self._plan.slices.gres.counts(survey)
        return survey

    def _restart(self, between: Callable[[], object] = lambda: None) -> None:
        self._say("restarting slurmd")
        before, timeout = self._slurmd_started(), self._survey.settings.timeout
        self._plan.request.slurmd.restart(between)
        if not wait_for(lambda: self._slurmd_started() not in (before, ""), timeout):
            raise Problem(f"slurmd did not register within {timeout} s", f"see its log, {AGAIN}")

    def _slurmd_started(self) -> str:
        try:
            return self._drain.record().slurmd_started
        except Problem:
            return ""

    @property
    def _node_line(self) -> str:
        return f"NodeName={self._node} ... Gres={self.new_gres}"
