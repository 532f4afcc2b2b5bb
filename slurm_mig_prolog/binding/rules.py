"""The binding: which devices a task holds. The right ones or a refusal, never another job's.

Nothing here reads the machine or prints. docs/binding.md has the rules in words, with their numbers.
N is the number of devices that the step holds on this node.
"""

from __future__ import annotations

from ..errors import Problem, quoted
from ..nodemap.model import BY_NVML, BY_UNKNOWN, NO_SLURM, NodeMap, Row, uuids_of
from ..slurm.task import STEP, Task, parse_indices
from ..system.machine import DENIED, REACHED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from ..settings import Settings

    Access = Mapping[str, str]  # device file -> what probing it showed
    Choice = tuple[list[Row], int, str]  # the rows, the rule that chose them, and why

_CONFINE = "ask your admin for ConstrainDevices=yes"
_UNBIND = "use --gres without --gpu-bind or --accel-bind"
_STALE = 'gres.conf may have changed since slurmd read it, so ask your admin to run "mig-resolve check"'


class Binding:
    """A value to export, or a refusal, or neither: then the task is left as it is."""

    def __init__(self, rule: int | None, reason: str, rows: list[Row] | None = None) -> None:
        self.rule = rule
        self.reason = reason
        self.rows = rows or []
        self.value: str | None = None
        self.refusal: Problem | None = None
        self.notices: list[str] = []  # for the job's owner


class Refusal(Problem):
    """A Problem that knows its rule."""

    def __init__(self, rule: int, cause: str, cure: str) -> None:
        super().__init__(cause, cure)
        self.rule = rule


def refuse(problem: Problem, rule: int | None = None, rows: list[Row] | None = None) -> Binding:
    binding = Binding(problem.rule if isinstance(problem, Refusal) else rule, problem.cause, rows)
    binding.refusal = problem
    return binding


def bind(
    node_map: NodeMap,
    task: Task,
    access: Access,
    settings: Settings,
    job_grant: Callable[[], list[int]],
    denies_none: bool = False,
) -> Binding:
    """`job_grant` gives the job's indices on this node. It calls slurmctld, and only rule 5 asks.

    `denies_none` spares the probes of rule 2, where the caller already knows their outcome.
    """
    if not node_map.has_mig:
        return Binding(1, "this node has no MIG slices")
    rows: list[Row] = []
    rule = None
    try:
        reached = None if denies_none else _reached_rows(node_map.rows, access)
        if task.gpu_count is None:
            rows, rule, reason = _without_count(node_map, task, reached, job_grant)
            if not rows:
                return Binding(8, "this process holds no GPU of a job")
        elif reached is not None:
            rows, rule, reason = _by_cgroup(node_map, task, task.gpu_count, reached, access)
        elif node_map.detection:
            return _shaped(_by_slurms_detection(node_map, task), node_map, task, access, settings)
        else:
            rows, rule, reason = _by_indices(node_map, task, task.gpu_count, job_grant)
        _require_usable(rows, access)
    except Problem as problem:
        return refuse(problem, rule, rows)
    return _shaped(_to_uuids(rule, reason, rows), node_map, task, access, settings)


def bind_granted(
    node_map: NodeMap, rows: list[Row], task: Task, access: Access, settings: Settings
) -> Binding:
    """Rule 8 under Grid Engine, which names the devices outright. It has no other way to bind a whole GPU."""
    try:
        _require_usable(rows, access)
    except Problem as problem:
        return refuse(problem, 8, rows)
    return _shaped(_to_uuids(8, "Grid Engine granted these", rows), node_map, task, access, settings)


def _to_uuids(rule: int, reason: str, rows: list[Row]) -> Binding:
    binding = Binding(rule, reason, rows)
    # Rule 6: whole GPUs get their UUID too, since beside slices a number is unpredictable.
    binding.value = ",".join(row.uuid for row in rows)
    return binding


def _shaped(binding: Binding, node_map: NodeMap, task: Task, access: Access, settings: Settings) -> Binding:
    if settings.spread or settings.format != "uuid" or task.asked_spread or task.asked_format:
        from .options import shape

        shape(binding, node_map, task, access, settings)
    return binding


def _reached_rows(rows: list[Row], access: Access) -> list[Row] | None:
    """Rule 2: the rows that the cgroup lets this task reach, or None where it denies none."""
    # Lazily: one denied GPU spares us probing the caps of all its slices.
    open_rows = [row for row in rows if DENIED not in map(access.__getitem__, row.files)]
    if len(open_rows) == len(rows):
        return None
    working = [set(row.files) for row in open_rows if not row.fault]
    return [
        row
        for row in open_rows
        if _is_granted(row, rows, access)
        # A MIG GPU that is also listed whole is reached by the owner of each of its slices.
        and not (row.fault and any(set(row.files) < files for files in working))
    ]


def _is_granted(row: Row, rows: list[Row], access: Access) -> bool:
    """For a row with a missing or unreadable file, the files that are its alone must tell."""
    reached = {path for path in row.files if access[path] == REACHED}
    if reached.issuperset(row.files):
        return True
    return bool(reached.difference(*(other.files for other in rows if other is not row)))


def _is_damaged(row: Row, access: Access) -> bool:
    states = {access[path] for path in row.files}
    return DENIED not in states and states != {REACHED}


def _without_count(
    node_map: NodeMap, task: Task, reached: list[Row] | None, job_grant: Callable[[], list[int]]
) -> Choice:
    """Rule 8, and the one step that holds devices without Slurm counting them."""
    if not task.uncounted_launcher:
        return reached or [], 8, "outside a task, the device cgroup allows these"
    if reached is not None:
        return reached, 3, "the device cgroup allows exactly these"
    grant = _ask_slurmctld(job_grant)
    if grant and node_map.detection:
        raise _unnamed_under_detection(node_map)
    return _rows_at(node_map, grant, 5) if grant else [], 5, "an MPI launcher's step holds all of the job's"


def _by_cgroup(node_map: NodeMap, task: Task, count: int, reached: list[Row], access: Access) -> Choice:
    """Rule 3. Slurm tells every bound task the step's first indices; only the cgroup differs."""
    own_uuids = _slurms_uuids(node_map, task, reached)
    if len(reached) > count:
        # AutoDetect confines only the devices that slurm.conf counts, so the others are always reached.
        if len(own_uuids) == count:
            return own_uuids, 7, "the device cgroup allows the devices that Slurm detected and named"
        raise Refusal(
            3, f"the device cgroup allows {len(reached)} devices, but the step holds {count}", _STALE
        )
    if not reached and task.uncounted_share:
        raise Refusal(3, "under --gpu-bind this Slurm denies shards and MPS their device", "leave that out")
    if not reached or (len(reached) < count and not task.bound_by_slurm):
        named = (task.step_gpus or task.job_gpus or "").split(",")
        damaged = [row for row in node_map.rows if _is_damaged(row, access)]
        _require_usable(sorted(damaged, key=lambda row: str(row.index) not in named), access)
        raise Refusal(3, f"the device cgroup allows {len(reached)} of the step's {count} devices", _STALE)
    if task.bound_by_slurm and len(reached) == count:
        if 0 < len(own_uuids) < count:
            return own_uuids, 7, "the tasks share a cgroup, and Slurm's own UUIDs name this one's part"
        shared = [] if node_map.detection else _part_of_shared_set(task, reached)
        if shared:
            return shared, 3, "the tasks share a cgroup, and SLURM_STEP_GPUS names this one's part"
    return reached, 3, "the device cgroup allows exactly these"


def _part_of_shared_set(task: Task, reached: list[Row]) -> list[Row]:
    """With allow-task-sharing, Slurm names a task's part: by index in 23.11, by position from 24.05."""
    values = _indices("SLURM_STEP_GPUS", task.step_gpus, 3)
    if not 0 < len(values) < len(reached):
        return []
    if max(values) < len(reached):
        part = [reached[value] for value in values]
    else:
        part = [row for row in reached if row.index in values]
    if not _cuda_agrees(task, task.step_gpus, part):
        return []
    if len(part) < len(values):
        raise Refusal(3, f"the device cgroup denies some of SLURM_STEP_GPUS={task.step_gpus}", _STALE)
    return part


def _by_indices(node_map: NodeMap, task: Task, count: int, job_grant: Callable[[], list[int]]) -> Choice:
    """Rule 4: nothing is denied, so Slurm's indices are all there is."""
    name, text = _index_variable(node_map, task)
    indices = _indices(name, text, 4)
    if (task.bound_by_slurm or _is_unnamed_step(node_map, task)) and max(indices, default=0) < count:
        return _by_job_grant(node_map, indices, count, job_grant)
    if not indices:
        raise Refusal(4, f"Slurm left {name} unset and the device cgroup denies nothing", _CONFINE)
    if len(indices) > count or (len(indices) < count and not task.bound_by_slurm):
        raise Refusal(4, f"{name}={text} does not name the {count} devices that the step holds", _CONFINE)
    return _rows_at(node_map, indices, 4), 4, f"the device cgroup denies nothing, and {name}={text}"


def _index_variable(node_map: NodeMap, task: Task) -> tuple[str, str | None]:
    """Slurm sets one variable for each context. The other may be inherited, from another job even."""
    step, job = ("SLURM_STEP_GPUS", task.step_gpus), ("SLURM_JOB_GPUS", task.job_gpus)
    if task.context:
        return step if task.context == STEP else job
    if (task.bound_by_slurm and not task.cuda_devices) or _is_unnamed_step(node_map, task):
        return step[0], None
    if not task.job_gpus:
        return step
    if not task.step_gpus or task.step_gpus == task.job_gpus:
        return job
    if node_map.slurm_sets_cuda and not node_map.constrain_devices:
        agreeing = [
            (name, text)
            for name, text in (step, job)
            if _cuda_agrees(
                task, text, [row for row in node_map.rows if str(row.index) in (text or "").split(",")]
            )
        ]
        if len(agreeing) == 1:
            return agreeing[0]
    raise Refusal(
        4,
        "SLURM_STEP_GPUS and SLURM_JOB_GPUS differ, and /proc hides which of them is inherited",
        "unset both before sbatch or srun",
    )


def _is_unnamed_step(node_map: NodeMap, task: Task) -> bool:
    """--accel-bind=g where /proc hides the title. A batch script would have CUDA_VISIBLE_DEVICES."""
    if task.context or task.step_gpus or task.cuda_devices or not node_map.slurm_sets_cuda:
        return False
    return (task.step_id or "").isdigit()


def _ask_slurmctld(job_grant: Callable[[], list[int]]) -> list[int]:
    try:
        return job_grant()
    except Problem as problem:
        raise Refusal(
            5, f"only slurmctld knows this task's devices, but {problem.cause}", problem.cure
        ) from None


def _by_job_grant(
    node_map: NodeMap, indices: list[int], count: int, job_grant: Callable[[], list[int]]
) -> Choice:
    """Rule 5: a bound task has no indices, or only ones that could be positions in the step's set."""
    grant = list(range(count)) if count == len(node_map.rows) else _ask_slurmctld(job_grant)
    held = f"the job holds {','.join(map(str, grant))} here"
    if indices and set(indices).issubset(grant):
        return _rows_at(node_map, indices, 5), 5, f"{held}, and Slurm's indices lie among them"
    if len(grant) != count:
        raise Refusal(
            5,
            f"Slurm does not say which {count} of the job's {len(grant)} devices this step holds",
            f"give the step all of them, {_UNBIND}, or {_CONFINE}",
        )
    if indices:
        return (
            _rows_at(node_map, [grant[i] for i in indices], 5),
            5,
            f"{held}, and Slurm gave positions in that",
        )
    return _rows_at(node_map, grant, 5), 5, f"{held}, and Slurm named no part of it"


def _by_slurms_detection(node_map: NodeMap, task: Task) -> Binding:
    """Rule 7, unconfined. Slurm sorted the devices its own way, so only its value can be right."""
    if node_map.detection == NO_SLURM:
        raise Refusal(4, "cannot find slurm.conf", "name it in SLURM_CONF")
    rows = _slurms_uuids(node_map, task, node_map.rows)
    named = (task.cuda_devices or "").split(",") if node_map.slurm_sets_cuda else [""]
    # Under nvml a number is a whole GPU. But a Slurm that cannot load the library says only numbers.
    numbers = node_map.detection == BY_NVML and not all(row.is_slice for row in node_map.rows)
    known = {row.uuid for row in node_map.rows if row.uuid}
    if all(name in known or (numbers and name.isdigit()) for name in named):
        return Binding(7, "Slurm detected the devices and named them itself", rows)
    raise _unnamed_under_detection(node_map)


def _unnamed_under_detection(node_map: NodeMap) -> Refusal:
    if node_map.detection == BY_NVML:
        cause = "under AutoDetect=nvml Slurm named no live device, and the device cgroup denies nothing"
        return Refusal(7, cause, f"{_UNBIND}, or {_CONFINE}")
    if node_map.detection == BY_UNKNOWN:
        cause = "we cannot tell whether AutoDetect runs, for want of Slurm's plugins or libnvidia-ml.so"
        return Refusal(7, cause, "ask your admin to remove AutoDetect, or to set PluginDir in slurm.conf")
    cause = f"Slurm detects devices with {node_map.detection}, which sorts them but finds no slices"
    return Refusal(7, cause, "ask your admin to set AutoDetect=off for this node")


def _slurms_uuids(node_map: NodeMap, task: Task, rows: list[Row]) -> list[Row]:
    """The rows that a detecting Slurm named by UUID; none unless all that it named are among these."""
    if not (node_map.detection and node_map.slurm_sets_cuda and task.cuda_devices):
        return []
    by_uuid = {row.uuid: row for row in rows if row.uuid}
    named = dict.fromkeys(task.cuda_devices.split(","))
    return [by_uuid[uuid] for uuid in named] if named.keys() <= by_uuid.keys() else []


def _cuda_agrees(task: Task, indices: str | None, rows: list[Row]) -> bool:
    """Whether CUDA_VISIBLE_DEVICES holds these indices, or what the TaskProlog has since made of them."""
    if not task.cuda_devices:
        return False
    return task.cuda_devices == indices or {row.uuid for row in rows}.issuperset(task.cuda_devices.split(","))


def _indices(name: str, text: str | None, rule: int) -> list[int]:
    try:
        return parse_indices(text) if text else []
    except Problem:
        raise Refusal(
            rule, f"{name}={quoted(text or '')} is not a list of indices", "do not set it"
        ) from None


def _rows_at(node_map: NodeMap, indices: list[int], rule: int) -> list[Row]:
    try:
        return node_map.at(indices)
    except Problem as problem:
        raise Refusal(rule, problem.cause, _STALE) from None


def _require_usable(rows: list[Row], access: Access) -> None:
    for row in rows:
        for path in row.files:
            if access[path] != REACHED:
                raise Problem(f"{row.name} lists {path}, which is {access[path]}")
        for path in row.needs:
            if access[path] == DENIED:
                raise Problem(f"{row.name} needs {path}, which the device cgroup denies")
    uuids_of(rows)
