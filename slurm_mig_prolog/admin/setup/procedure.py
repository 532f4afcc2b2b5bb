"""The plan of a setup, and its run. The steps are those that reslice starts with."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ...dynamic.config import present_config
from ...errors import Problem
from ...nodemap.model import BY_NVML
from ...nodemap.survey import Survey
from ...slurm.daemons import running_steps
from ...slurm.installation import Installation
from ...system.locks import only_one
from ..layout.in_use import is_in_service, require_free
from ..layout.plan import changing
from ..reslice.gres import lists_devices
from ..reslice.steps import SlicePlan, SliceSteps, plan_slices
from .remaining import Remaining, remaining_work


def plan_setup(layout: str, gres_conf: str | None, survey: Survey) -> SlicePlan:
    """Changes nothing, and refuses what it can foresee."""
    old_gres = survey.gres_or("")
    slices = plan_slices(survey, layout, gres_conf, old_gres, _is_detected(survey), is_new_node=True)
    if slices.steps:
        _refuse_node_in_service(survey.slurm, survey.node)
        require_free(changing(slices.gpus), survey)
        foresee_remaining(slices, survey)  # It reads Slurm's files, which must not fail us after the change.
    return slices


def foresee_remaining(plan: SlicePlan, survey: Survey) -> Remaining:
    """For a dry run. The lines of gres.conf are not known until the slices exist."""
    remaining = remaining_work(survey, plan.new_gres, [], _is_detected(survey), plan.gres_conf)
    if plan.gres.needs_new_lines and plan.why_not_written:
        note = (
            f"The real run prints the lines for gres.conf. It does not write them, as {plan.why_not_written}."
        )
        return replace(remaining, notes=[note, *remaining.notes])
    return remaining


def run_setup(plan: SlicePlan, survey: Survey, say: Callable[[str], None]) -> Remaining:
    steps = SliceSteps(plan, survey, say)
    if plan.steps:
        # The lock is reslice's, so that the two never run at once.
        with only_one("reslice", 0, say):
            _refuse_node_in_service(
                survey.slurm, survey.node
            )  # Again, since the admin may have taken long to answer.
            for step in plan.steps:
                steps.actions[step.action]()
    survey, edit = survey.reread(), steps.gres_edit()
    gres = plan.gres_with(edit.counts if edit else plan.gres.counts(survey), present_config(survey.machine))
    return remaining_work(survey, gres, edit.node_lines if edit else [], _is_detected(survey), plan.gres_conf)


def _is_detected(survey: Survey) -> bool:
    """Only NVML finds slices, and only if the admin has asked for it."""
    asked = bool(survey.conf_path and survey.gres_conf.autodetect)
    return asked and survey.detection == BY_NVML and not lists_devices(survey.gres_conf, survey.detection)


def _refuse_node_in_service(slurm: Installation, node: str) -> None:
    if running_steps(slurm.machine) or is_in_service(slurm, node):
        raise Problem(
            f"{node} is in service",
            'use "mig-resolve reslice", which drains the node and waits for its jobs',
        )
