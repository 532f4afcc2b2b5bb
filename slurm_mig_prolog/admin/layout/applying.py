"""Carrying out a plan: all of it, or, if a step fails, none of it.

Nothing is noted down on the way. The hardware is the only record, so a killed run needs only another.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

from ...errors import Problem
from ...nodemap.survey import Survey
from ...nvidia.cap_files import make_cap_files
from ...nvidia.partitions import SEE_DMESG, Gpu, read_gpus
from ...nvidia.repartition import Obstacle, set_instances, set_mode
from ...system.files import RUN_DIR, write_atomically
from ...system.locks import only_one
from .plan import Step, changing, make_plan, plan_step, summary
from .reading import Entry
from .users import require_free
from .writing import layout_text

RESCUE_PATH = f"{RUN_DIR}/previous-layout.yaml"


def apply_layout(
    entries: Sequence[Entry],
    survey: Survey,
    say: Callable[[str], None],
    rebuild: bool = False,
    before_changing: Callable[[], object] = lambda: None,
) -> tuple[list[Step], list[Step]]:
    """Return the layout held against the hardware as it was, and as it is now."""
    machine, timeout = survey.machine, survey.settings.timeout
    with only_one("layout apply", timeout, say):
        before = make_plan(entries, read_gpus(machine, timeout), rebuild)
        if gpus := changing(before):
            require_free(gpus, survey.reread())
            before_changing()
        after = _carry_out(before, survey, say)
        if any(step.gpu.mig for step in after) and (withheld := make_cap_files(machine).withheld):
            say(f'{withheld[0]} is missing, and the driver forbids making it; see "mig-resolve make-caps"')
    return before, after


def _carry_out(steps: Sequence[Step], survey: Survey, say: Callable[[str], None]) -> list[Step]:
    run = _Run(survey, say)
    try:
        try:
            return run.forward(steps)
        except Problem as problem:
            raise Problem(f"{problem.cause}{run.restore()}", problem.cure) from None
    except KeyboardInterrupt:
        say("interrupted, and a GPU may be half done; run the command again to finish")
        raise


class _Run:
    def __init__(self, survey: Survey, say: Callable[[str], None]) -> None:
        self._machine, self._timeout, self._say = survey.machine, survey.settings.timeout, say
        self._touched: dict[str, Gpu] = {}  # each as it was
        self._pending: dict[str, Obstacle] = {}

    def forward(self, steps: Sequence[Step]) -> list[Step]:
        todo = [step for step in steps if step.differs]
        # First what destroys nothing: only then does every driver say whether the slices fit.
        for step in todo:
            if step.mig and not (step.gpu.mig and step.gpu.pending):
                self._switch(step)
        self._stop_if_pending()
        if self._touched:
            todo = [step for step in self._anew(todo) if step.differs]
        for step in todo:
            self._touched.setdefault(step.gpu.uuid, step.gpu)
            doing = f"making {summary(True, step.slices)}" if step.mig else "turning MIG off"
            self._say(f"{step.gpu.name}: {doing}")
            set_instances(step.gpu, step.slices, self._timeout)
            if not step.mig:
                self._switch(step)
        self._stop_if_pending()
        after = self._anew(steps) if self._touched else list(steps)
        for step in after:
            if step.differs:
                raise Problem(
                    f"the driver gave {step.gpu.name} other slices than were asked for",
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

    def _switch(self, step: Step) -> None:
        self._touched.setdefault(step.gpu.uuid, step.gpu)
        if obstacle := set_mode(step.gpu, step.mig, self._timeout):
            self._pending[step.gpu.uuid] = obstacle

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

    def _anew(self, steps: Sequence[Step]) -> list[Step]:
        gpus = {gpu.uuid: gpu for gpu in self._read()}
        if gone := [step.gpu for step in steps if step.gpu.uuid not in gpus]:
            raise Problem(f"the driver no longer shows {_names(gone)}", SEE_DMESG)
        return [plan_step(gpus[s.gpu.uuid], s.entry, gpus[s.gpu.uuid].profiles or s.profiles) for s in steps]

    def _read(self) -> list[Gpu]:
        return read_gpus(self._machine, self._timeout)


def _names(gpus: Sequence[Gpu]) -> str:
    return ", ".join(gpu.name for gpu in gpus)
