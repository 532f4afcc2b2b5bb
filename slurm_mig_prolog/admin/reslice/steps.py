"""The steps of a plan, and those that setup and reslice share: the slices and the files that follow them.

A dry run prints a plan's steps. The real run does those steps, and no others.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from ...errors import Problem
from ...nodemap.survey import Survey
from ...nvidia.cap_files import cap_changes, make_cap_files
from ...nvidia.partitions import read_gpus
from ..layout import DEFAULT_PATH
from ..layout.agreement import first_mismatch, lists_devices
from ..layout.applying import apply_layout
from ..layout.plan import GpuPlan, changing, plan_gpus
from ..layout.reading import LayoutEntry, read_layout
from ..layout.writing import layout_text
from ..replacing import replace_file
from . import files
from .gres import Gres


class Action(Enum):
    DRAIN = auto()
    APPLY_LAYOUT = auto()
    MAKE_CAPS = auto()
    SAVE_LAYOUT = auto()
    WRITE_GRES_CONF = auto()
    ASK_FOR_GRES_CONF = auto()
    WRITE_SLURMD_OPTIONS = auto()
    ASK_FOR_SLURM_CONF = auto()
    RESTART_SLURMD = auto()
    REGISTER_AGAIN = auto()
    ASK_FOR_RELOAD = auto()
    RESUME = auto()


@dataclass(frozen=True)
class Step:
    action: Action
    text: str


@dataclass(frozen=True)
class SlicePlan:
    """A new layout for a node, and what Slurm must be told of it."""

    entries: list[LayoutEntry]
    gpus: list[GpuPlan]
    gres: Gres
    counts: dict[str, int]  # by Type, for the new Gres=
    gres_conf: str  # the file to write; empty if there is a reason not to
    why_not_written: str
    gres_conf_changes: bool
    steps: list[Step]
    warnings: list[str]


def plan_slices(layout: str, gres_conf: str | None, old_gres: str, survey: Survey) -> SlicePlan:
    entries = read_layout(survey.machine, layout)
    gpus = plan_gpus(entries, read_gpus(survey.machine, survey.settings.timeout))
    if not any(plan.slices or not plan.mig for plan in gpus):
        raise Problem(f"{layout} leaves this node no device", "give some GPU slices")
    why_not_written = files.why_not_own_gres_conf(gres_conf, survey) or ""
    gres, differs = Gres(survey, gpus, old_gres), bool(changing(gpus))
    changes = lists_devices(survey) if differs else bool(first_mismatch(survey))
    steps, warnings = [], []
    if differs:
        steps.append(Step(Action.APPLY_LAYOUT, "apply the layout, and make the cap files"))
    elif (caps := cap_changes(survey.machine)).created or caps.mended:
        steps.append(Step(Action.MAKE_CAPS, "make the cap files"))
    if not os.path.exists(DEFAULT_PATH):
        warnings.append('the next boot will lose these slices, unless you run "mig-resolve layout save"')
    elif not os.path.samefile(DEFAULT_PATH, layout):
        if why := files.why_unwritable(DEFAULT_PATH, survey.node):
            warnings.append(f"{DEFAULT_PATH} is not written, as {why}; change it before the next boot")
        else:
            steps.append(Step(Action.SAVE_LAYOUT, f"save the layout in {DEFAULT_PATH}, for the next boot"))
    if changes and not why_not_written:
        steps.append(Step(Action.WRITE_GRES_CONF, f"write {gres_conf}"))
    counts = gres.foreseen_counts() if differs or changes else gres.counts(survey)
    own_file = "" if why_not_written else gres_conf or ""
    return SlicePlan(entries, gpus, gres, counts, own_file, why_not_written, changes, steps, warnings)


class SliceSteps:
    """Does the steps of a SlicePlan. Each takes a fresh look at the node."""

    def __init__(self, plan: SlicePlan, survey: Survey, say: Callable[[str], None]) -> None:
        self._plan, self._survey, self._say = plan, survey, say
        self.actions: dict[Action, Callable[[], object]] = {
            Action.APPLY_LAYOUT: self.apply_layout,
            Action.MAKE_CAPS: lambda: make_cap_files(survey.machine),
            Action.SAVE_LAYOUT: self._save_layout,
            Action.WRITE_GRES_CONF: self._write_gres_conf,
        }

    def apply_layout(self, before_changing: Callable[[], object] = lambda: None) -> None:
        apply_layout(self._plan.entries, self._survey, self._say, before_changing=before_changing)

    def new_gres_lines(self) -> list[str]:
        return self._plan.gres.new_lines(self._survey.reread(), bool(changing(self._plan.gpus)))

    def write(self, path: str, text: str) -> None:
        existed = os.path.exists(path)
        if (kept := replace_file(path, text)) or not existed:
            self._say(f"wrote {path}" + (f"; the old file is {kept}" if kept else ""))

    def _save_layout(self) -> None:
        self.write(DEFAULT_PATH, layout_text(read_gpus(self._survey.machine, self._survey.settings.timeout)))

    def _write_gres_conf(self) -> None:
        if lines := self.new_gres_lines():
            path = self._plan.gres_conf
            self.write(path, files.with_gpu_lines(path, self._survey.reread(), lines))
