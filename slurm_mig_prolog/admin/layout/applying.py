"""Making the hardware match a layout.

If one GPU fails, the GPUs that had slices get them back. GPUs that had none keep their new ones, so that
one bad card cannot leave a node empty at boot. The hardware is the only record of what was done, so the
next run finishes a killed one.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from ...dynamic.config import no_longer_dynamic, write_config
from ...dynamic.survey import dynamic_minors
from ...errors import Problem
from ...nodemap.survey import Survey
from ...nvidia.cap_files import make_cap_files
from ...nvidia.partitions import SEE_DMESG
from ...nvidia.repartition import PendingReason, set_instances, set_mode
from ...system.files import RUN_DIR, write_atomically
from ...system.locks import only_one
from ...system.machine import Machine
from ..dynamic.sizes import config_for
from .in_use import require_free
from .live import GpuLayout, read_working_gpus
from .plan import GpuPlan, changing, plan_gpu, plan_working_gpus, summary
from .reading import LayoutEntry
from .writing import layout_text

RESCUE_PATH = f"{RUN_DIR}/previous-layout.yaml"


def apply_layout(
    entries: Sequence[LayoutEntry],
    survey: Survey,
    say: Callable[[str], None],
    rebuild: bool = False,
    keep_going: bool = False,
    before_changing: Callable[[Sequence[GpuPlan]], object] = lambda _: None,
) -> tuple[list[GpuPlan], list[GpuPlan]]:
    """Return the plans for the hardware as it was, and as it is now.

    With `keep_going`, a GPU that is missing, broken or of another model counts as one that failed.
    Without it, such a GPU stops us before any change.
    """
    machine, timeout = survey.machine, survey.settings.timeout
    with only_one("layout apply", timeout, say):
        gpus, unreadable = read_working_gpus(machine, timeout)
        before, unfit = plan_working_gpus(entries, gpus, rebuild)
        problems = unreadable + unfit
        todo = [plan for plan in before if plan.differs and not (problems and plan.gpu.instances)]
        if problems and not (keep_going and todo):
            raise problems[0]
        if any(plan.is_dynamic and not plan.gpu.is_dynamic for plan in todo):
            config_for(before, survey)  # It refuses cards that do not go together.
        if todo:
            require_free(changing(todo), survey.reread())
            before_changing(todo)
        leaving = {plan.gpu.minor for plan in todo if not plan.is_dynamic}
        try:
            with no_longer_dynamic(machine, leaving):
                changed = _LayoutChange(machine, timeout, say, problems).run(todo)
        except KeyboardInterrupt:
            say("interrupted, and a GPU may be half done; run the command again to finish")
            raise
        after = [changed.get(plan.gpu.uuid, plan) for plan in before]
        if {plan.gpu.minor for plan in after if plan.is_dynamic} != dynamic_minors(machine):
            write_config(config_for(after, survey.reread()))
        if any(plan.gpu.mig for plan in after) and (withheld := make_cap_files(machine).withheld):
            say(f'{withheld[0]} is missing, and the driver forbids making it; see "mig-resolve make-caps"')
    return before, after


class _LayoutChange:
    """All its dictionaries are by the GPU's UUID."""

    def __init__(
        self, machine: Machine, timeout: float, say: Callable[[str], None], problems: Sequence[Problem]
    ) -> None:
        self._machine, self._timeout, self._say = machine, timeout, say
        self._problems = list(problems)
        self._touched: dict[str, GpuLayout] = {}  # each as it was
        self._pending: dict[str, PendingReason] = {}
        self._failed: set[str] = set()

    def run(self, todo: Sequence[GpuPlan]) -> dict[str, GpuPlan]:
        """Return the GPUs' new plans, or raise a Problem that says what became of them."""
        # First what destroys nothing: only with MIG on does every driver say whether the slices fit.
        for plan in todo:
            if plan.mig and not (plan.gpu.mig and plan.gpu.pending):
                with self._noting_failure(plan.gpu):
                    self._set_mode(plan)
        plans = self._plan_again(todo) if self._touched else todo
        for plan in sorted(plans, key=lambda plan: bool(plan.gpu.instances)):
            is_done = plan.gpu.uuid in self._touched and not plan.differs
            if not is_done and not (self._has_failed and plan.gpu.instances):
                with self._noting_failure(plan.gpu):
                    self._set_slices(plan)
        done = self._plan_again([plan for plan in todo if plan.gpu.uuid in self._touched])
        for plan in done:
            if plan.differs:
                self._failed.add(plan.gpu.uuid)
                cause = f"the driver gave {plan.gpu.name} other slices than were asked for"
                self._problems.append(Problem(cause, "leave the starts out of the layout"))
        if self._has_failed:
            first, *others = self._problems + self._pending_problems()
            for problem in others:
                self._say(str(problem))
            raise Problem(f"{first.cause}{self._restore()}", first.cure)
        return {plan.gpu.uuid: plan for plan in done}

    @property
    def _has_failed(self) -> bool:
        return bool(self._problems or self._pending)

    @contextlib.contextmanager
    def _noting_failure(self, gpu: GpuLayout) -> Iterator[None]:
        try:
            yield
        except Problem as problem:
            self._failed.add(gpu.uuid)
            self._problems.append(problem)

    def _set_mode(self, plan: GpuPlan) -> None:
        self._touched.setdefault(plan.gpu.uuid, plan.gpu)
        if reason := set_mode(plan.gpu.uuid, plan.gpu.name, plan.mig, self._timeout):
            self._pending[plan.gpu.uuid] = reason
            self._failed.add(plan.gpu.uuid)

    def _set_slices(self, plan: GpuPlan) -> None:
        self._touched.setdefault(plan.gpu.uuid, plan.gpu)
        doing = f"making {summary(True, plan.slices, plan.is_dynamic)}" if plan.mig else "turning MIG off"
        self._say(f"{plan.gpu.name}: {doing}")
        set_instances(plan.gpu.uuid, plan.gpu.name, plan.slices, self._timeout)
        if not plan.mig:
            self._set_mode(plan)

    def _plan_again(self, plans: Sequence[GpuPlan]) -> list[GpuPlan]:
        """For those that have not failed, from a fresh look."""
        plans = [plan for plan in plans if plan.gpu.uuid not in self._failed]
        gpus, unreadable = self._read() if plans else ({}, [])
        fresh = []
        for plan in plans:
            with self._noting_failure(plan.gpu):
                gpu = gpus.get(plan.gpu.uuid)
                if gpu is None:
                    gone = Problem(f"the driver no longer shows {plan.gpu.name}", SEE_DMESG)
                    raise unreadable[0] if unreadable else gone
                # dynamic.json is written last. Until then, a GPU without slices is as good as dynamic.
                gpu = gpu._replace(is_dynamic=plan.is_dynamic)
                fresh.append(plan_gpu(gpu, plan.entry, gpu.profiles or plan.profiles))
        return fresh

    def _read(self) -> tuple[dict[str, GpuLayout], list[Problem]]:
        try:
            gpus, unreadable = read_working_gpus(self._machine, self._timeout)
        except Problem as problem:
            return {}, [problem]
        return {gpu.uuid: gpu for gpu in gpus}, unreadable

    def _pending_problems(self) -> list[Problem]:
        gpus = [self._touched[uuid] for uuid in self._pending]
        if PendingReason.IN_USE in self._pending.values():
            until, cure = "while another program has the GPU open", "stop DCGM and nvidia-persistenced"
        else:
            numbers = ",".join(str(gpu.position) for gpu in gpus)
            until, cure = "until a reset", f'reboot or run "nvidia-smi -r -i {numbers}"'
        cause = f"the new MIG mode of {_names(gpus)} is pending {until}"
        return [Problem(cause, f"{cure}, then run this command again")] if gpus else []

    def _restore(self) -> str:
        """Return how that went, as the end of a sentence."""
        undone = [gpu for gpu in self._touched.values() if gpu.instances or gpu.uuid in self._failed]
        for gpu in undone:
            # Whether this worked is read from the hardware below.
            with contextlib.suppress(Problem):
                if gpu.mig and gpu.uuid not in self._pending:
                    set_mode(gpu.uuid, gpu.name, True, self._timeout)
                set_instances(gpu.uuid, gpu.name, gpu.instances, self._timeout)
                if gpu.uuid not in self._pending:
                    set_mode(gpu.uuid, gpu.name, bool(gpu.pending), self._timeout)
        with contextlib.suppress(Problem):
            make_cap_files(self._machine)
        now = {uuid: (gpu.mig, gpu.instances) for uuid, gpu in self._read()[0].items()}
        lost = [gpu for gpu in undone if now.get(gpu.uuid) != (gpu.mig, gpu.instances)]
        kept = [gpu for gpu in self._touched.values() if gpu not in undone]
        if lost:
            outcome = f", and {_names(lost)} could not be restored"
            with contextlib.suppress(OSError):
                write_atomically(RESCUE_PATH, layout_text(undone))
                outcome += f" (the earlier layout is in {RESCUE_PATH})"
        else:
            outcome = ", so the earlier layout was restored" if undone else ", so nothing was changed"
        if kept:
            outcome = f", so only {_names(kept)} got the new layout" + (outcome if lost else "")
        return outcome


def _names(gpus: Sequence[GpuLayout]) -> str:
    return ", ".join(gpu.name for gpu in gpus)
