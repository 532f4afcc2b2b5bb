"""The calling process: what the TaskProlog gives it, beside what it has now."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from ...binding.decision import VARIABLE, Decision, decide
from ...binding.model import Outcome, Rule
from ...errors import Problem
from ...nodemap.model import Row
from ...nodemap.survey import Survey
from ...slurm.grants import has_gpus_without_indices, job_report
from ...slurm.installation import Installation
from ...slurm.queue import find_jobs
from ...slurm.task import BATCH, EXTERN, STEP, Task
from .advice import ADD_GRES, THROUGH_EXEC, NextStep, after_overwriting, why_no_task_is_bound


class Origin(Enum):
    """Where the process's present CUDA_VISIBLE_DEVICES comes from."""

    SLURM = auto()  # nothing of ours has touched it, or nothing needs to
    BINDING = auto()  # it is our value, or some of our UUIDs
    JOB = auto()  # the job changed it after the TaskProlog


@dataclass(frozen=True)
class Explanation:
    decision: Decision
    origin: Origin
    next_step: NextStep

    @property
    def in_force(self) -> bool | None:
        """Whether the process has the binding's value. None if the binding sets none."""
        return None if self.decision.binding.value is None else self.origin is Origin.BINDING

    @property
    def has_gpus(self) -> bool:
        binding = self.decision.binding
        return not binding.refusal and bool(binding.rows or self.decision.task.gpu_count)


def explain_task(survey: Survey) -> Explanation:
    decision = decide(survey)
    binding, task = decision.binding, decision.task
    if binding.refusal:
        return Explanation(decision, Origin.SLURM, _after_refusal(survey, decision, binding.refusal))
    if binding.rule is Rule.NO_MIG and task.gpu_count:
        return Explanation(
            decision, Origin.SLURM, NextStep(f"This node has no slices. Keep {VARIABLE} as Slurm set it.")
        )
    if binding.outcome is Outcome.UNTOUCHED:
        return Explanation(decision, Origin.SLURM, _without_gpus(survey.slurm, task))
    if binding.outcome is Outcome.KEPT:
        return Explanation(decision, Origin.SLURM, _when_all_is_well(decision))
    if _has_own_devices(decision):
        return Explanation(decision, Origin.BINDING, _when_all_is_well(decision))
    if decision.grid_engine:
        text = f"{VARIABLE} does not name this job's devices. Start programs with:"
        return Explanation(decision, Origin.JOB, NextStep(text, THROUGH_EXEC))
    if binding.rule is Rule.OUTSIDE_TASK:
        text = "This shell is in a job, but Slurm did not start it, as after ssh. To use its devices, run:"
        return Explanation(decision, Origin.SLURM, NextStep(text, f"export {VARIABLE}=$(mig-resolve)"))
    if step := why_no_task_is_bound(survey):
        return Explanation(decision, Origin.SLURM, step)
    if _has_own_devices(decide(survey, task._replace(asked_format=None, asked_spread=None))):
        text = (
            "MIG_RESOLVE_FORMAT or MIG_RESOLVE_SPREAD was set after this task started. Start a new task with:"
        )
        return Explanation(decision, Origin.JOB, NextStep(text, "srun PROGRAM"))
    return Explanation(decision, Origin.JOB, after_overwriting(survey, task.cuda_devices))


def gres_conf_line(survey: Survey, row: Row) -> str | None:
    """None where gres.conf has changed or broken since the node map was stored."""
    try:
        units = survey.units if row.index is not None else []
    except Problem:
        return None
    return next((record.statement.text for record, files in units if files == row.files), None)


def _has_own_devices(decision: Decision) -> bool:
    """A launcher, or the user, may rightly have kept only some of the task's UUIDs."""
    binding, value = decision.binding, decision.task.cuda_devices
    if not value:
        return False
    return value == binding.value or (
        binding.value != "0" and {r.uuid for r in binding.rows} >= {*value.split(",")}
    )


def _when_all_is_well(decision: Decision) -> NextStep:
    slices = sum(
        row.is_slice and row.uuid in (decision.task.cuda_devices or "") for row in decision.binding.rows
    )
    if slices > 1:
        return NextStep(
            f"This task has {slices} slices, but most programs use only the first. For a task on each, run:",
            f"MIG_RESOLVE_SPREAD=1 srun --ntasks={slices} PROGRAM",
        )
    return NextStep(f"Nothing to do. {VARIABLE} is right, so leave it as it is.")


def _after_refusal(survey: Survey, decision: Decision, refusal: Problem) -> NextStep:
    cure = f"{refusal.cure[:1].upper()}{refusal.cure[1:]}."
    was_accepted = decision.task.context and decision.ends_task and not why_no_task_is_bound(survey)
    if not was_accepted:
        return NextStep(cure)
    return NextStep(
        "The TaskProlog accepted this task, so something has changed since it started."
        f" If the job's script sets {VARIABLE} or a SLURM_ variable, remove that line."
        f" Otherwise: {refusal.cure}."
    )


def _without_gpus(slurm: Installation, task: Task) -> NextStep:
    if not task.job_id:
        return NextStep(
            "You are not inside a job. Run this in your job's script, or with its --gres, as in:",
            "srun --gres=gpu:1 mig-resolve explain",
        )
    asked = _asks_for_gpus(slurm, task.job_id)
    is_task = task.context in (STEP, BATCH) or (task.context is None and task.rank is not None)
    if asked is False or (asked is None and is_task):
        return ADD_GRES
    if _holds_only_a_count(slurm, task.job_id):
        return NextStep(
            "Slurm granted this job its GPUs before it knew the node's devices, so it names none."
            " That happens on a cloud node with AutoDetect."
            ' Submit the job again, and ask your admin to run "mig-resolve check".'
        )
    if is_task:
        return NextStep(
            "The job has GPUs, but this task has none. Start it without --gres=none:", "srun PROGRAM"
        )
    if task.context == EXTERN:
        text = "This shell is in a job, but Slurm did not start it, as after ssh. Start a task with:"
        return NextStep(text, f"srun --jobid={task.job_id} --overlap PROGRAM")
    return NextStep(
        "This is the shell of salloc, which has no GPU itself. Start programs with:", "srun PROGRAM"
    )


def _holds_only_a_count(slurm: Installation, job_id: int) -> bool:
    def read() -> bool:
        return has_gpus_without_indices(job_report(slurm, str(job_id)))

    return slurm.machine.ask_or(False, "holds only a count", str(job_id), read, bool)


def _asks_for_gpus(slurm: Installation, job_id: int) -> bool | None:
    """None if slurmctld does not answer, or a snapshot does not say."""

    def read() -> bool:
        return any(job.asks_for_gpus for job in find_jobs(slurm, str(job_id)))

    return slurm.machine.ask_or(None, "asks for gpus", str(job_id), read, bool)
