"""Carrying out a plan: all of it, or, if a step fails, none of it.

Nothing is noted down on the way. The hardware is the only record, so a killed run needs only another.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

from ...errors import Problem
from ...nodemap.survey import Survey
from ...nvidia.cap_files import make_cap_files
from ...nvidia.partitions import SEE_DMESG, GpuLayout, read_gpus
from ...nvidia.repartition import Obstacle, set_instances, set_mode
from ...system.files import RUN_DIR, write_atomically
from ...system.locks import only_one
from .in_use import require_free
from .plan import GpuPlan, changing, plan_gpu, plan_gpus, summary
from .reading import LayoutEntry
from .writing import layout_text

RESCUE_PATH = f"{RUN_DIR}/previous-layout.yaml"


def apply_layout(
    entries: Sequence[LayoutEntry],
    survey: Survey,
    say: Callable[[str], None],
    rebuild: bool = False,
    before_changing: Callable[[], object] = lambda: None,
) -> tuple[list[GpuPlan], list[GpuPlan]]:
    """Return the layout held against the hardware as it was, and as it is now."""
    machine, timeout = survey.machine, survey.settings.timeout
    with only_one("layout apply", timeout, say):
        before = plan_gpus(entries, read_gpus(machine, timeout), rebuild)
        if gpus := changing(before):
            require_free(gpus, survey.reread())
            before_changing()
        after = _carry_out(before, survey, say)
        if any(plan.gpu.mig for plan in after) and (withheld := make_cap_files(machine).withheld):
            say(f'{withheld[0]} is missing, and the driver forbids making it; see "mig-resolve make-caps"')
    return before, after


def _carry_out(plans: Sequence[GpuPlan], survey: Survey, say: Callable[[str], None]) -> list[GpuPlan]:
    run = _Application(survey, say)
    try:
        try:
            return run.forward(plans)
        except Problem as problem:
            raise Problem(f"{problem.cause}{run.restore()}", problem.cure) from None
    except KeyboardInterrupt:
        say("interrupted, and a GPU may be half done; run the command again to finish")
        raise


class _Application:
    def __init__(self, survey: Survey, say: Callable[[str], None]) -> None:
        self._machine, self._timeout, self._say = survey.machine, survey.settings.timeout, say
        self._touched: dict[str, GpuLayout] = {}  # each as it was
        self._pending: dict[str, Obstacle] = {}

    def forward(self, plans: Sequence[GpuPlan]) -> list[GpuPlan]:
        todo = [plan for plan in plans if plan.differs]
        # First what destroys nothing: only then does every driver say whether the slices fit.
        for plan in todo:
            if plan.mig and not (plan.gpu.mig and plan.gpu.pending):
                self._switch(plan)
        self._stop_if_pending()
        if self._touched:
            todo = [plan for plan in self._plan_again(todo) if plan.differs]
        for plan in todo:
            self._touched.setdefault(plan.gpu.uuid, plan.gpu)
            doing = f"making {summary(True, plan.slices)}" if plan.mig else "turning MIG off"
            self._say(f"{plan.gpu.name}: {doing}")
            set_instances(plan.gpu, plan.slices, self._timeout)
            if not plan.mig:
                self._switch(plan)
        self._stop_if_pending()
        after = self._plan_again(plans) if self._touched else list(plans)
        for plan in after:
            if plan.differs:
                raise Problem(
                    f"the driver gave {plan.gpu.name} other slices than were asked for",
                    "leave the starts out of the layout",
                )
        return after

    def restore(self) -> str:
        """Put back what was there, and return how that went, as the end of a sentence."""
        if not self._touched:
            return ", so nothing was changed"
        for gpu in self._touched.values():
            # Whether this worked is read from the hardware below.
            with contextlib.suppress(Problem):
                if gpu.mig and gpu.uuid not in self._pending:
                    set_mode(gpu, True, self._timeout)
                set_instances(gpu, gpu.instances, self._timeout)
                if gpu.uuid not in self._pending:
                    set_mode(gpu, bool(gpu.pending), self._timeout)
        with contextlib.suppress(Problem):
            make_cap_files(self._machine)
        try:
            now = {gpu.uuid: (gpu.mig, gpu.instances) for gpu in self._read()}
        except Problem:
            now = {}
        lost = [gpu for gpu in self._touched.values() if now.get(gpu.uuid) != (gpu.mig, gpu.instances)]
        if not lost:
            return ", so the earlier layout was restored"
        outcome = f", and {_names(lost)} could not be restored"
        with contextlib.suppress(OSError):
            write_atomically(RESCUE_PATH, layout_text(list(self._touched.values())))
            outcome += f" (the earlier layout is in {RESCUE_PATH})"
        return outcome

    def _switch(self, plan: GpuPlan) -> None:
        self._touched.setdefault(plan.gpu.uuid, plan.gpu)
        if obstacle := set_mode(plan.gpu, plan.mig, self._timeout):
            self._pending[plan.gpu.uuid] = obstacle

    def _stop_if_pending(self) -> None:
        if not self._pending:
            return
        gpus = [self._touched[uuid] for uuid in self._pending]
        if Obstacle.IN_USE in self._pending.values():
            until, cure = "while another program has the GPU open", "stop monitoring daemons such as DCGM"
        else:
            numbers = ",".join(str(gpu.position) for gpu in gpus)
            until, cure = "until a reset", f'reboot or run "nvidia-smi -r -i {numbers}"'
        raise Problem(
            f"the new MIG mode of {_names(gpus)} is pending {until}", f"{cure}, then run this command again"
        )

    def _plan_again(self, plans: Sequence[GpuPlan]) -> list[GpuPlan]:
        gpus = {gpu.uuid: gpu for gpu in self._read()}
        if gone := [plan.gpu for plan in plans if plan.gpu.uuid not in gpus]:
            raise Problem(f"the driver no longer shows {_names(gone)}", SEE_DMESG)
        return [plan_gpu(gpus[p.gpu.uuid], p.entry, gpus[p.gpu.uuid].profiles or p.profiles) for p in plans]

    def _read(self) -> list[GpuLayout]:
        return read_gpus(self._machine, self._timeout)


def _names(gpus: Sequence[GpuLayout]) -> str:
    return ", ".join(gpu.name for gpu in gpus)
