"""The plan of a reslice. It has only the steps that are still needed, so a second run goes on from there."""

from __future__ import annotations

import os
from dataclasses import dataclass

from ...dynamic.going_back import types_for_waiting_jobs
from ...dynamic.gres import same_sizes
from ...dynamic.offers import NodeOffers
from ...errors import Problem, quoted
from ...nodemap.survey import Survey
from ...slurm.daemons import running_slurmd
from ...slurm.installation import Installation
from ...slurm.node_record import NodeRecord, UnknownNode, read_node
from ...slurm.order import wanted_counts
from ...slurm.owners import read_owners
from ...slurm.queue import listed_jobs
from ...system.machine import Machine
from ..gres_conf.text import with_gpu_counts
from ..layout.plan import changing
from ..nodes import require_own_node
from . import files
from .drain import is_foreign_drain, is_invalid
from .gres import lists_devices, same_counts
from .jobs import jobs_to_wait_for, stranded_jobs
from .markers import REORDERED
from .slurmd import SlurmdControl
from .steps import Action, SlicePlan, Step, plan_slices
from .stop import Reload
from .trial import is_on_trial

AGAIN = "then run this command again"


@dataclass(frozen=True)
class ResliceRequest:
    layout: str
    gres_conf: str | None
    slurmd_options: str | None
    slurmd: SlurmdControl
    selftest: bool
    waits: bool  # for the node's jobs; otherwise it stops while there are any
    command: str  # that repeats this request


@dataclass(frozen=True)
class ReslicePlan:
    request: ResliceRequest
    slices: SlicePlan
    is_dynamic_node: bool
    options_file: str | None
    # AutoDetect sorts the devices, and slurmctld takes a new order only together with a new count.
    # Until it reads the node again, it grants slices of the wrong size.
    reorders: bool
    steps: list[Step]
    warnings: list[str]

    @property
    def keeps_node_as_it_is(self) -> bool:
        """It is in service with this layout. At most, the layout is still to be saved."""
        return all(step.action is Action.SAVE_LAYOUT for step in self.steps)


def plan_reslice(request: ResliceRequest, survey: Survey) -> ReslicePlan:
    """Changes nothing, and refuses what it can foresee."""
    require_own_node(survey)
    _refuse_own_job(survey.slurm, survey.node)
    node, is_dynamic_node = survey.node, survey.slurm_conf.node(survey.node) is None
    if survey.gres_conf.faults:
        raise survey.gres_conf.faults[0]
    record = _record(survey.slurm, node, is_dynamic_node)
    old_gres = survey.gres_or(with_gpu_counts("", record.gpus if record else {}))
    detected = not lists_devices(survey.gres_conf, survey.detection)
    slices = plan_slices(survey, request.layout, request.gres_conf, old_gres, detected, is_new_node=False)
    differs, counts = bool(changing(slices.gpus)), slices.gres.foreseen_counts
    if record is None and (differs or slices.gres.needs_new_lines):
        raise UnknownNode(node)
    options_file = files.find_options_file(request.slurmd_options) if is_dynamic_node else None
    sizes_change = not same_sizes(old_gres, slices.new_gres or old_gres)
    counts_change = sizes_change or not same_counts(wanted_counts(old_gres), counts)
    accepted = record is not None and same_counts(record.gpus, counts) and not is_invalid(record)
    on_trial = is_on_trial(survey.slurm, node)
    in_service = record is not None and not (record.is_out_of_service or on_trial)
    if in_service and accepted and not (differs or counts_change or slices.gres.needs_new_lines):
        saving = [step for step in slices.steps if step.action is Action.SAVE_LAYOUT]
        return ReslicePlan(request, slices, is_dynamic_node, options_file, False, saving, slices.warnings)
    request.slurmd.check_commands()
    reorders = not in_service and REORDERED.read() is not None
    if differs:
        reorders = bool(survey.detection) and not counts_change

    steps, warnings = list(slices.steps), list(slices.warnings)
    if record:
        steps.insert(
            0, Step(Action.DRAIN, f"drain {node} and wait for {jobs_to_wait_for(survey.slurm, node)}")
        )
        if slices.new_gres:
            usable = types_for_waiting_jobs(old_gres, slices.new_gres, counts)
            warnings += stranded_jobs(survey.slurm, NodeOffers.of(record), usable)
    if slices.gres.needs_new_lines and slices.why_not_written:
        text = f"stop for you to edit gres.conf, as {slices.why_not_written}"
        steps.append(Step(Action.ASK_FOR_GRES_CONF, text))
    if options_file and (counts_change or not accepted):
        steps.append(Step(Action.WRITE_SLURMD_OPTIONS, f"put the new Gres= in {options_file}"))
    elif counts_change and is_dynamic_node:
        warnings.append("slurmd must start with the new Gres=; name the file for it with --slurmd-options")
    elif counts_change:
        steps.append(Step(Action.ASK_FOR_SLURM_CONF, "stop for you to put the new Gres= in slurm.conf"))
    steps.append(Step(Action.RESTART_SLURMD, "restart slurmd and run the check"))
    if is_dynamic_node and record and (reorders or not accepted):
        require_deletable(record, survey.machine)
        steps.append(Step(Action.REGISTER_AGAIN, f"delete {node} from Slurm, and let it register again"))
    elif reorders and not is_dynamic_node:
        reload = Reload.for_slurm(survey.slurm.version())
        text = f"stop for you to {reload.advice}, as AutoDetect's order may change"
        steps.append(Step(Action.ASK_FOR_RELOAD, text))
    steps.append(_last_step(node, record, request.selftest or on_trial))
    return ReslicePlan(request, slices, is_dynamic_node, options_file, reorders, steps, warnings)


def _last_step(node: str, record: NodeRecord | None, selftest: bool) -> Step:
    if record and is_foreign_drain(record):
        return Step(
            Action.RESUME, f"keep {node} drained, as someone else drained it ({quoted(record.reason)})"
        )
    if selftest:
        return Step(Action.RESUME_AFTER_SELFTEST, f"run the selftest in a reservation, and resume {node}")
    return Step(Action.RESUME, f"resume {node}")


def require_deletable(record: NodeRecord, machine: Machine) -> None:
    slurmd = running_slurmd(machine)
    if slurmd and not slurmd["dynamic"]:
        raise Problem(
            f"{record.name} is not in slurm.conf, and its slurmd has no -Z, so it cannot register again",
            'use "mig-resolve layout apply", and create the node again by hand',
        )
    if is_foreign_drain(record):
        raise Problem(
            f"someone else drained {record.name} ({quoted(record.reason)}), which registering again undoes",
            f"wait until it is resumed, {AGAIN}",
        )


def _refuse_own_job(slurm: Installation, node: str) -> None:
    """By the process, since sudo and ssh drop the job's variables."""
    own = read_owners(slurm.machine, [os.getpid()])[os.getpid()]["job"]
    if own and any(job.id == own for job in listed_jobs(slurm, node)):
        raise Problem(f"this is a job on {node}, and would wait for itself", "run it outside any job")


def _record(slurm: Installation, node: str, is_dynamic_node: bool) -> NodeRecord | None:
    """None for a dynamic node whose reslice was killed between deleting it and starting slurmd."""
    try:
        return read_node(slurm, node)
    except UnknownNode:
        if not is_dynamic_node or running_slurmd(slurm.machine):
            raise
        return None
