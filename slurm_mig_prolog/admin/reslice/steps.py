"""The steps of a plan, and those that setup and reslice share: the slices and the files that follow them.

A dry run prints a plan's steps. The real run does those steps, and no others.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto

from ...dynamic import CONFIG_PATH
from ...dynamic.config import DynamicGpus, present_config, write_config
from ...dynamic.gres import with_dynamic_gres
from ...dynamic.requirements import refuse_unfit_node
from ...dynamic.survey import dynamic_minors
from ...errors import Problem
from ...nodemap.survey import Survey
from ...nvidia.cap_files import cap_changes, make_cap_files
from ...system.machine import Machine
from ..dynamic.site import EXPERIMENTAL, DynamicSite
from ..gres_conf.text import with_gpu_counts
from ..layout import DEFAULT_PATH
from ..layout.applying import apply_layout
from ..layout.live import GpuLayout, live_gpus
from ..layout.plan import GpuPlan, changing, plan_gpus, unverified
from ..layout.reading import LayoutEntry, read_layout
from ..layout.saving import make_directory, updated_saved_layout
from ..replacing import replace_file
from . import at_boot, files
from .gres import GresChange, GresEdit


class Action(Enum):
    DRAIN = auto()
    APPLY_LAYOUT = auto()
    MAKE_CAPS = auto()
    SAVE_LAYOUT = auto()
    RENAME_SIZES = auto()
    WRITE_GRES_CONF = auto()
    WRITE_CLI_FILTER = auto()
    ASK_FOR_GRES_CONF = auto()
    WRITE_SLURMD_OPTIONS = auto()
    ASK_FOR_SLURM_CONF = auto()
    RESTART_SLURMD = auto()
    REGISTER_AGAIN = auto()
    ASK_FOR_RELOAD = auto()
    RESUME = auto()
    RESUME_AFTER_SELFTEST = auto()


@dataclass(frozen=True)
class Step:
    action: Action
    text: str


@dataclass(frozen=True)
class SlicePlan:
    """A new layout for a node, and what Slurm must be told of it."""

    entries: list[LayoutEntry]
    gpus: list[GpuPlan]
    old_gres: str
    gres: GresChange
    gres_conf: str  # the file to write; empty if there is a reason not to
    why_not_written: str
    steps: list[Step]
    warnings: list[str]

    @property
    def new_gres(self) -> str | None:
        """None if it depends on profiles that the driver names only once MIG is on."""
        if any(instance.profile.isdigit() for plan in self.gpus for instance in plan.slices):
            return None
        if any(plan.is_dynamic for plan in self.gpus) and not self.gres.foreseen_dynamic:
            return None
        return self.gres_with(self.gres.foreseen_counts, self.gres.foreseen_dynamic)

    def gres_with(self, counts: Mapping[str, int], dynamic: DynamicGpus | None) -> str:
        return with_dynamic_gres(with_gpu_counts(self.old_gres, counts), dynamic)


def plan_slices(
    survey: Survey, layout: str, gres_conf: str | None, old_gres: str, detected: bool, is_new_node: bool
) -> SlicePlan:
    """With `detected`, Slurm finds the devices itself. A new node always gets a saved layout."""
    entries = read_layout(survey.machine, layout)
    gpus = plan_gpus(entries, live_gpus(survey.machine, survey.settings.timeout))
    if not any(plan.slices or plan.is_dynamic or not plan.mig for plan in gpus):
        raise Problem(f"{layout} leaves this node no device", "give some GPU slices")
    if any(plan.is_dynamic for plan in gpus):
        refuse_unfit_node(survey, old_gres, detected, in_service=not is_new_node)
    why_not_written = files.why_not_own_gres_conf(gres_conf, survey) or ""
    own_file = gres_conf if gres_conf and not why_not_written else ""
    gres = GresChange(survey, gpus, old_gres, own_file, detected, is_new_node)
    steps, warnings = [], unverified(gpus)
    if changing(gpus):
        steps.append(Step(Action.APPLY_LAYOUT, "apply the layout, and make the cap files"))
    elif any(plan.mig for plan in gpus) and _lacks_cap_files(survey.machine):
        steps.append(Step(Action.MAKE_CAPS, "make the cap files"))
    if dynamic_minors(survey.machine) and gres.foreseen_dynamic not in (None, present_config(survey.machine)):
        steps.append(Step(Action.RENAME_SIZES, f"write the dynamic sizes in {CONFIG_PATH}"))
    if any(plan.is_dynamic and plan.differs for plan in gpus):
        warnings.append(EXPERIMENTAL)
    saving, boot_warnings = _plan_saving(layout, gpus, survey.node, survey.settings.ignore_rules, is_new_node)
    steps += saving
    warnings += boot_warnings
    if gres.needs_new_lines and own_file:
        steps.append(Step(Action.WRITE_GRES_CONF, f"write {own_file}"))
    plan = SlicePlan(entries, gpus, old_gres, gres, own_file, why_not_written, steps, warnings)
    if own_file and (dynamic_minors(survey.machine) or any(gpu.is_dynamic for gpu in gpus)):
        site = DynamicSite.of(survey, own_file)
        path, is_outdated = site.filter_path, plan.new_gres is None or site.outdated_filter(plan.new_gres)
        if is_outdated and not files.why_unwritable(path, survey.node):
            return replace(plan, steps=[*steps, Step(Action.WRITE_CLI_FILTER, f"write {path}")])
    return plan


def _plan_saving(
    layout: str, gpus: list[GpuPlan], node: str, ignore_rules: Collection[str], is_new_node: bool
) -> tuple[list[Step], list[str]]:
    """The step that gives the next boot these slices, if any, and warnings where it will lack them."""
    is_first = not (is_new_node or os.path.exists(DEFAULT_PATH))
    if is_first and (maker := _other_maker(ignore_rules)):
        warning = f"no layout is saved, as {maker}; give it this layout before the next boot"
        return [], [warning] if changing(gpus) else []
    if os.path.realpath(DEFAULT_PATH) == os.path.realpath(layout):
        return [], []
    if not (_text_to_save(gpus, [plan.gpu for plan in gpus], is_first) or changing(gpus)):
        return [], []
    if why := files.why_unwritable(DEFAULT_PATH, node):
        return [], [f"{DEFAULT_PATH} is not written, as {why}; change it before the next boot"]
    steps = [Step(Action.SAVE_LAYOUT, f"save the layout in {DEFAULT_PATH}, for the next boot")]
    if is_first and not at_boot.is_enabled(at_boot.LAYOUT_UNIT):
        return steps, [f"the next boot will lose the slices, unless you enable {at_boot.LAYOUT_UNIT}"]
    return steps, []


def _lacks_cap_files(machine: Machine) -> bool:
    changes = cap_changes(machine)
    return bool(changes.created or changes.mended)


def _other_maker(ignore_rules: Collection[str]) -> str | None:
    """Why we think that something else makes the slices at boot."""
    if "no-saved-layout" in ignore_rules:
        return "IgnoreRules=no-saved-layout says that something else makes the slices"
    name = at_boot.other_maker_of_slices()
    return name and f"{name} makes the slices"


def _text_to_save(plans: list[GpuPlan], live: list[GpuLayout], is_first: bool) -> str | None:
    """The first saved layout also has the slices of the GPUs that the new layout does not name."""
    chosen = [plan for plan in plans if plan.entry or (is_first and plan.gpu.instances)]
    return updated_saved_layout(live, {plan.gpu.uuid for plan in chosen})


def write_and_say(path: str, text: str, say: Callable[[str], None]) -> None:
    existed = os.path.exists(path)
    if (kept := replace_file(path, text)) or not existed:
        say(f"wrote {path}" + (f"; the old file is {kept}" if kept else ""))


class SliceSteps:
    """Does the steps of a SlicePlan. Each takes a fresh look at the node."""

    def __init__(self, plan: SlicePlan, survey: Survey, say: Callable[[str], None]) -> None:
        self._plan, self._survey, self._say = plan, survey, say
        self.actions: dict[Action, Callable[[], object]] = {
            Action.APPLY_LAYOUT: self.apply_layout,
            Action.MAKE_CAPS: lambda: make_cap_files(survey.machine),
            Action.RENAME_SIZES: lambda: write_config(plan.gres.foreseen_dynamic),
            Action.SAVE_LAYOUT: self._save_layout,
            Action.WRITE_GRES_CONF: self._write_gres_conf,
            Action.WRITE_CLI_FILTER: self._write_cli_filter,
        }

    def apply_layout(self, before_changing: Callable[[], object] = lambda: None) -> None:
        apply_layout(self._plan.entries, self._survey, self._say, before_changing=lambda _: before_changing())

    def gres_edit(self) -> GresEdit | None:
        return self._plan.gres.edit(self._survey.reread())

    def _save_layout(self) -> None:
        survey = self._survey.reread()
        live = live_gpus(survey.machine, survey.settings.timeout)
        if text := _text_to_save(self._plan.gpus, live, not os.path.exists(DEFAULT_PATH)):
            make_directory()
            write_and_say(DEFAULT_PATH, text, self._say)

    def _write_gres_conf(self) -> None:
        if edit := self.gres_edit():
            path = self._plan.gres_conf
            write_and_say(path, files.edited_gres_conf(path, edit.changes, edit.minors), self._say)

    def _write_cli_filter(self) -> None:
        survey = self._survey.reread()
        site = DynamicSite.of(survey, self._plan.gres_conf)
        gres = self._plan.gres_with(self._plan.gres.counts(survey), present_config(survey.machine))
        if text := site.outdated_filter(gres):
            write_and_say(site.filter_path, text, self._say)
