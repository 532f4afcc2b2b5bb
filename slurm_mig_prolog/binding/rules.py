"""The binding: which devices a task holds. The right ones or a refusal, never another job's.

Nothing here reads the machine or prints. bin/mig-task-prolog repeats the simple cases of rules 3 to 5.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..errors import Problem, quoted
from ..nodemap.model import BY_NVML, BY_UNKNOWN, NO_SLURM, NodeMap, Row, uuids_of
from ..settings import Settings
from ..slurm.task import STEP, Task, parse_indices
from ..system.machine import DENIED, REACHED
from .autodetect import counted_rows, named_rows
from .model import Access, Binding, Outcome, Refusal, Rule, bound, refused
from .options import with_options
from .positions import dealt_part, part_by_rank

_CONFINE = "ask your admin for ConstrainDevices=yes"
_NO_GPU_BIND = "use --gres without --gpu-bind or --accel-bind"
_RUN_CHECK = 'gres.conf may have changed since slurmd read it, so ask your admin to run "mig-resolve check"'


class GrantNeeded(Refusal):
    """Only slurmctld can tell. The caller asks it for the job's indices, and binds again."""

    def __init__(
        self,
        rule: Rule = Rule.JOB_GRANT,
        cause: str = "only slurmctld knows this task's devices",
        cure: str = _CONFINE,
    ) -> None:
        super().__init__(rule, cause, cure)


def bind(
    node_map: NodeMap, task: Task, access: Access, settings: Settings, grant: Sequence[int] | None = None
) -> Binding:
    """`grant` is the job's indices on this node. If it is needed and None, the refusal is a GrantNeeded."""
    if not node_map.has_mig:
        return Binding(Outcome.UNTOUCHED, Rule.NO_MIG, "this node has no MIG slices")
    allowed = _allowed_rows(node_map.rows, access)
    try:
        if task.gpu_count is None:
            binding = _without_count(node_map, task, allowed, grant)
        elif allowed is not None:
            binding = _by_cgroup(node_map, task, task.gpu_count, allowed, access, grant)
        elif node_map.detection:
            binding = _by_autodetect(node_map, task)
        else:
            binding = _by_indices(node_map, task, task.gpu_count, grant)
    except Problem as problem:
        return refused(problem)
    return finish(binding, node_map, task, access, settings)


def finish(binding: Binding, node_map: NodeMap, task: Task, access: Access, settings: Settings) -> Binding:
    """Refuse the chosen devices if one of them cannot be used. Otherwise apply Spread and Format."""
    if binding.outcome is Outcome.UNTOUCHED:
        return binding
    if binding.outcome is Outcome.BOUND:
        try:
            _require_usable(binding.rows, access)
        except Problem as problem:
            return refused(problem, binding.rule, binding.rows)
    return with_options(binding, node_map, task, access, settings)


# What the device files show


def _allowed_rows(rows: tuple[Row, ...], access: Access) -> tuple[Row, ...] | None:
    """The rows that the device cgroup allows this task, or None if it denies none."""
    not_denied = [row for row in rows if all(access[path] != DENIED for path in row.files)]
    if len(not_denied) == len(rows):
        return None
    working = [set(row.files) for row in not_denied if not row.fault]
    return tuple(
        row
        for row in not_denied
        if _is_allowed(row, rows, access)
        # If gres.conf also lists a MIG GPU whole, the owner of each of its slices can open it.
        and not (row.fault and any(set(row.files) < files for files in working))
    )


def _is_allowed(row: Row, rows: tuple[Row, ...], access: Access) -> bool:
    """If a file is missing or unreadable, the row counts only by a file that no other row has."""
    reached = {path for path in row.files if access[path] == REACHED}
    if reached.issuperset(row.files):
        return bool(reached)
    return bool(reached.difference(*(other.files for other in rows if other is not row)))


def _has_damaged_file(row: Row, access: Access) -> bool:
    states = {access[path] for path in row.files}
    return DENIED not in states and bool(states - {REACHED})


def _require_usable(rows: Sequence[Row], access: Access) -> None:
    for row in rows:
        for path in row.files:
            if access[path] != REACHED:
                raise Problem(f"{row.name} lists {path}, which is {access[path]}")
        for path in row.needs:
            if access[path] == DENIED:
                raise Problem(f"{row.name} needs {path}, which the device cgroup denies")
    uuids_of(rows)


# Rule 3: the device cgroup denies some device


def _by_cgroup(
    node_map: NodeMap,
    task: Task,
    count: int,
    allowed: tuple[Row, ...],
    access: Access,
    grant: Sequence[int] | None,
) -> Binding:
    """Under --gpu-bind, Slurm tells every task the step's first indices. Only their cgroups differ."""
    allowed = counted_rows(node_map, allowed)
    named = named_rows(node_map, task, allowed)
    if len(allowed) > count:
        # Under AutoDetect, every job can open the slices that Gres= does not count.
        if len(named) == count:
            return bound(
                Rule.AUTODETECT, "the device cgroup allows the devices that Slurm detected and named", named
            )
        cause = f"the device cgroup allows {len(allowed)} devices, but the step holds {count}"
        if task.context == STEP and not node_map.detection:
            if grant is None:
                raise GrantNeeded(Rule.CGROUP, cause, _RUN_CHECK)
            if [row.index for row in allowed] == list(grant):
                return _within_jobs_cgroup(node_map, task, count, grant)
        raise Refusal(Rule.CGROUP, cause, _RUN_CHECK)
    if not allowed and task.is_uncounted_share:
        cause = "under --gpu-bind this Slurm denies shards and MPS their device"
        raise Refusal(Rule.CGROUP, cause, "leave that option out")
    if not allowed or (len(allowed) < count and not task.has_gpu_bind):
        # A missing cap file is the likeliest cause. Look at the task's own rows first.
        own = (task.step_gpus or task.job_gpus or "").split(",")
        damaged = [row for row in node_map.rows if _has_damaged_file(row, access)]
        _require_usable(sorted(damaged, key=lambda row: str(row.index) not in own), access)
        cause = f"the device cgroup allows {len(allowed)} of the step's {count} devices"
        raise Refusal(Rule.CGROUP, cause, _RUN_CHECK)
    if task.has_gpu_bind and len(allowed) == count:
        if 0 < len(named) < count:
            reason = "the tasks share a cgroup, and Slurm's own UUIDs name this one's part"
            return bound(Rule.AUTODETECT, reason, named)
        if not node_map.detection and (part := _part_of_shared_cgroup(task, allowed)):
            return bound(
                Rule.CGROUP, "the tasks share a cgroup, and SLURM_STEP_GPUS names this one's part", part
            )
    return bound(Rule.CGROUP, "the device cgroup allows exactly these", allowed)


def _within_jobs_cgroup(node_map: NodeMap, task: Task, count: int, grant: Sequence[int]) -> Binding:
    """From 25.11.3, CLONE_NEWUSER with disable_bpf_token confines the job, and not its steps or tasks."""
    indices = _indices("SLURM_STEP_GPUS", task.step_gpus, Rule.CGROUP)
    if task.has_gpu_bind or len(indices) != count or not set(indices).issubset(grant):
        cause = "the device cgroup confines only the job, so Slurm does not say which devices this task holds"
        raise Refusal(Rule.CGROUP, cause, _NO_GPU_BIND)
    reason = f"the device cgroup confines only the job, and SLURM_STEP_GPUS={task.step_gpus}"
    return _bound_at(node_map, indices, Rule.CGROUP, reason)


def _part_of_shared_cgroup(task: Task, allowed: tuple[Row, ...]) -> tuple[Row, ...]:
    """With allow-task-sharing, Slurm names a task's part: by index or by position."""
    values = _indices("SLURM_STEP_GPUS", task.step_gpus, Rule.CGROUP)
    if not 0 < len(values) < len(allowed):
        return ()
    # Where only the job is confined, Slurm still tells every task the first devices.
    dealt = dealt_part(task, allowed)
    is_told_the_first = values == [row.index for row in allowed[: len(dealt)]]
    if is_told_the_first and _cuda_agrees(task, ",".join(map(str, range(len(dealt)))), dealt):
        return dealt
    by_position = tuple(allowed[value] for value in values) if max(values) < len(allowed) else ()
    by_index = tuple(row for row in allowed if row.index in values)
    readings = [part_by_rank(task, values, allowed), by_position, by_index]
    agreeing = [part for part in readings if _cuda_agrees(task, task.step_gpus, part)]
    if not agreeing:
        return ()
    part = next(filter(None, agreeing), ())
    if len(part) < len(values):
        cause = f"the device cgroup denies some of SLURM_STEP_GPUS={task.step_gpus}"
        raise Refusal(Rule.CGROUP, cause, _RUN_CHECK)
    return part


# Rule 4: the device cgroup denies nothing, so Slurm's indices are all there is


def _by_indices(node_map: NodeMap, task: Task, count: int, grant: Sequence[int] | None) -> Binding:
    name, text = _index_variable(node_map, task)
    indices = _indices(name, text, Rule.INDICES)
    if (task.has_gpu_bind or _is_unnamed_step(node_map, task)) and max(indices, default=0) < count:
        return _by_job_grant(node_map, task, indices, count, grant)
    if not indices:
        raise Refusal(Rule.INDICES, f"Slurm left {name} unset and the device cgroup denies nothing", _CONFINE)
    if len(indices) > count or (len(indices) < count and not task.has_gpu_bind):
        cause = f"{name}={text} does not name the {count} devices that the step holds"
        raise Refusal(Rule.INDICES, cause, _CONFINE)
    return _bound_at(node_map, indices, Rule.INDICES, f"the device cgroup denies nothing, and {name}={text}")


def _index_variable(node_map: NodeMap, task: Task) -> tuple[str, str | None]:
    """Slurm sets one variable for each context. The other may be inherited, even from another job."""
    step, job = ("SLURM_STEP_GPUS", task.step_gpus), ("SLURM_JOB_GPUS", task.job_gpus)
    if task.context:
        return step if task.context == STEP else job
    if (task.has_gpu_bind and not task.cuda_devices) or _is_unnamed_step(node_map, task):
        return "SLURM_STEP_GPUS", None
    if not task.job_gpus:
        return step
    if not task.step_gpus or task.step_gpus == task.job_gpus:
        return job
    if node_map.slurm_sets_cuda and not node_map.constrain_devices:
        # Slurm has then copied the right one into CUDA_VISIBLE_DEVICES.
        agreeing = []
        for name, text in (step, job):
            indices = (text or "").split(",")
            if _cuda_agrees(task, text, [row for row in node_map.rows if str(row.index) in indices]):
                agreeing.append((name, text))
        if len(agreeing) == 1:
            return agreeing[0]
    cause = "SLURM_STEP_GPUS and SLURM_JOB_GPUS differ, and /proc hides which of them is inherited"
    raise Refusal(Rule.INDICES, cause, "unset both before sbatch or srun")


def _is_unnamed_step(node_map: NodeMap, task: Task) -> bool:
    """--accel-bind=g where /proc hides slurmstepd. A batch script would have CUDA_VISIBLE_DEVICES."""
    if task.context or task.step_gpus or task.cuda_devices or not node_map.slurm_sets_cuda:
        return False
    return (task.step_id or "").isdigit()


# Rule 5: under --gpu-bind, Slurm gave no indices, or only numbers that could be positions in the step's set


def _by_job_grant(
    node_map: NodeMap, task: Task, numbers: list[int], count: int, grant: Sequence[int] | None
) -> Binding:
    if count == len(node_map.rows):
        grant = range(count)
    if grant is None:
        raise GrantNeeded
    held = f"the job holds {','.join(map(str, grant))} here"
    rows = [row for row in node_map.rows if row.index in grant]
    if len(rows) == len(grant) == count and (part := part_by_rank(task, numbers, rows)):
        reason = f"{held}, and Slurm named the part of local rank {task.local_rank}"
        return _bound_at(node_map, [row.index or 0 for row in part], Rule.JOB_GRANT, reason)
    if numbers and set(numbers).issubset(grant):
        return _bound_at(node_map, numbers, Rule.JOB_GRANT, f"{held}, and Slurm's indices lie among them")
    if len(grant) != count:
        cause = f"Slurm does not say which {count} of the job's {len(grant)} devices this step holds"
        raise Refusal(Rule.JOB_GRANT, cause, f"give the step all of them, {_NO_GPU_BIND}, or {_CONFINE}")
    if numbers:
        indices = [grant[position] for position in numbers]
        return _bound_at(node_map, indices, Rule.JOB_GRANT, f"{held}, and Slurm gave positions in that")
    return _bound_at(node_map, grant, Rule.JOB_GRANT, f"{held}, and Slurm named no part of it")


# Rule 7: AutoDetect has sorted the devices in its own way, so only Slurm's value can be right


def _by_autodetect(node_map: NodeMap, task: Task) -> Binding:
    if node_map.detection == NO_SLURM:
        raise Refusal(Rule.INDICES, "cannot find slurm.conf", "name it in SLURM_CONF")
    rows = named_rows(node_map, task, None)
    if not rows:
        raise _unnamed_under_autodetect(node_map)
    if all(row.uuid in (task.cuda_devices or "") for row in rows):
        return Binding(
            Outcome.KEPT, Rule.AUTODETECT, "Slurm detected the devices and named them itself", rows
        )
    return bound(Rule.AUTODETECT, "Slurm detected the devices, and named a whole GPU by its index", rows)


def _unnamed_under_autodetect(node_map: NodeMap) -> Refusal:
    if node_map.detection == BY_NVML:
        cause = "under AutoDetect=nvml Slurm named no live device, and the device cgroup denies nothing"
        cure = f"{_NO_GPU_BIND}, or {_CONFINE}"
    elif node_map.detection == BY_UNKNOWN:
        cause = "we cannot tell whether AutoDetect runs, because Slurm's plugins were not found"
        cure = "ask your admin to remove AutoDetect, or to set PluginDir in slurm.conf"
    else:
        cause = f"Slurm detects devices with {node_map.detection}, which sorts them but finds no slices"
        cure = "ask your admin to set AutoDetect=off for this node"
    return Refusal(Rule.AUTODETECT, cause, cure)


# Rule 8: SLURM_GPUS_ON_NODE is unset, as after ssh into a job, or in mpirun's step on 26.05


def _without_count(
    node_map: NodeMap, task: Task, allowed: tuple[Row, ...] | None, grant: Sequence[int] | None
) -> Binding:
    if allowed and task.is_uncounted_launcher:
        return bound(Rule.CGROUP, "the device cgroup allows exactly these", allowed)
    if allowed:
        return bound(Rule.OUTSIDE_TASK, "outside a task, the device cgroup allows these", allowed)
    if allowed is None and task.is_login:
        if grant is None:
            raise GrantNeeded(Rule.OUTSIDE_TASK, "only slurmctld knows this job's devices")
        if grant and node_map.detection:
            cause = "under AutoDetect, Slurm names a job's devices only to its tasks"
            raise Refusal(Rule.OUTSIDE_TASK, cause, f"use srun --jobid={task.job_id} --overlap")
        if grant:
            return _bound_at(node_map, grant, Rule.OUTSIDE_TASK, f"job {task.job_id} holds these here")
    if allowed is None and task.is_uncounted_launcher:
        if grant is None:
            raise GrantNeeded
        if grant and node_map.detection:
            raise _unnamed_under_autodetect(node_map)
        if grant:
            return _bound_at(node_map, grant, Rule.JOB_GRANT, "an MPI launcher's step holds all of the job's")
    return Binding(Outcome.UNTOUCHED, Rule.OUTSIDE_TASK, "this process holds no GPU of a job")


# Helpers


def _cuda_agrees(task: Task, indices: str | None, rows: Sequence[Row]) -> bool:
    """Whether CUDA_VISIBLE_DEVICES holds these indices, or the UUIDs that were made of them.

    The TaskProlog makes live UUIDs. Under Flags=env_uuid, Slurm puts in those that gres.conf has.
    """
    if not task.cuda_devices:
        return False
    named = set(task.cuda_devices.split(","))
    by_slurm = {row.typed_uuid for row in rows if row.typed_uuid}.union((indices or "").split(","))
    is_from_slurm = named <= by_slurm and len(named) == len((indices or "").split(","))
    return is_from_slurm or named <= {row.uuid for row in rows}


def _indices(name: str, text: str | None, rule: Rule) -> list[int]:
    try:
        return parse_indices(text) if text else []
    except Problem:
        raise Refusal(
            rule, f"{name}={quoted(text or '')} is not a list of indices", "do not set it"
        ) from None


def _bound_at(node_map: NodeMap, indices: Sequence[int], rule: Rule, reason: str) -> Binding:
    try:
        return bound(rule, reason, node_map.at(indices))
    except Problem as problem:
        raise Refusal(rule, problem.cause, _RUN_CHECK) from None
