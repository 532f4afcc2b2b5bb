"""Reading what the binding needs from the machine, and turning its result into variables and messages.

The TaskProlog and mig-resolve both come through here, so they cannot disagree.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from .. import dynamic
from ..errors import Problem
from ..nodemap import store
from ..nodemap.loaded_files import job_from_before_edit
from ..nodemap.model import NodeMap, Row
from ..nodemap.survey import Survey
from ..nodemap.without_map import listing_in_use
from ..nvidia import caps, procfs
from ..settings import Settings
from ..slurm import versions
from ..slurm.installation import Installation
from ..slurm.task import Task, read_task
from ..system.machine import DENIED, Machine
from .model import CONTAINER_VARIABLES, Access, Binding, Outcome, Refusal, Rule, bound, refused
from .rules import GrantNeeded, bind, finish

VARIABLE = "CUDA_VISIBLE_DEVICES"


class Decision(NamedTuple):
    """The binding of one task, with all that went into it."""

    task: Task
    settings: Settings
    binding: Binding
    node_map: NodeMap | None = None
    access: Access = MappingProxyType({})
    map_path: str | None = None  # set if the Prolog's map was used
    grid_engine: Mapping[str, str] = MappingProxyType({})  # the variables by which it grants GPUs
    grid_engine_uuids: Mapping[str, str] = MappingProxyType({})  # the same with UUIDs, where they differ

    @property
    def exports(self) -> dict[str, str]:
        """The variables to set. After a refusal they are empty, which hides every GPU."""
        binding, others = self.binding, self.settings.also_export
        uuids = ",".join(row.uuid for row in binding.rows)
        if binding.outcome is Outcome.UNTOUCHED:
            return {}
        if binding.outcome is Outcome.REFUSED:
            return {} if self.settings.on_error == "keep" else dict.fromkeys([VARIABLE, *others], "")
        # With several devices they would override a script that gives each container one of them.
        if len(binding.rows) == 1 and DENIED not in self.access.values():
            others += CONTAINER_VARIABLES
        if binding.value is None:
            return dict.fromkeys(others, uuids)
        exports = dict.fromkeys([VARIABLE, *others], binding.value)
        # A container runtime reads Format=index's 0 as a whole GPU, and then leaves out its slices.
        if "NVIDIA_VISIBLE_DEVICES" in exports:
            exports["NVIDIA_VISIBLE_DEVICES"] = uuids
        return {**exports, **self.grid_engine_uuids}

    @property
    def environment(self) -> dict[str, str]:
        """The exports, and a list of those that the next task or job must not inherit.

        bin/mig-task-prolog and Grid Engine's starter take these back.
        """
        lasting = self.exports
        # Slurm resets its own variable, except under Flags=no_gpu_env. And Format=index's 0 could not be
        # told from one that Slurm sets on another node.
        if not self.node_map or self.node_map.slurm_sets_cuda or lasting.get(VARIABLE) == "0":
            lasting.pop(VARIABLE, None)
        pairs = " ".join(f"{name}={value}" for name, value in lasting.items())
        return {**self.exports, "MIG_RESOLVE_EXPORTED": pairs} if pairs else self.exports

    @property
    def ends_task(self) -> bool:
        return self.binding.outcome is Outcome.REFUSED and self.settings.on_error == "fail"

    @property
    def messages(self) -> tuple[str, ...]:
        """What the job's owner is told."""
        refusal = self.binding.refusal
        if not refusal:
            return self.binding.notices
        effects = {"fail": "", "hide": ", so the task gets no GPU", "keep": f", so {VARIABLE} may be wrong"}
        return (f"{refusal.cause}{effects[self.settings.on_error]}; {refusal.cure}",)


def decide(survey: Survey, task: Task | None = None) -> Decision:
    """Bind the calling process. Whatever is broken becomes a refusal, unless the process holds no GPU."""
    task = task or read_task(survey.machine)
    # A Slurm job can inherit these variables from the Grid Engine job that submitted it.
    if not (task.gpu_count or task.context) and (decision := _under_grid_engine(survey, task)):
        return decision
    try:
        return _if_container_can_be_bound(survey.slurm, _under_slurm(survey, task))
    except (Problem, OSError) as error:
        problem = error if isinstance(error, Problem) else Problem(f"cannot look at this node: {error}")
        if task.may_hold_gpus or task.is_login:
            return Decision(task, survey.settings, refused(problem))
        return Decision(task, survey.settings, Binding(Outcome.UNTOUCHED, Rule.OUTSIDE_TASK, problem.cause))


def bind_even_without_mig(survey: Survey, task: Task) -> Binding:
    """The devices of a task on a node without slices, which the TaskProlog leaves alone."""
    return _with_map(survey, task, survey.node_map._replace(has_mig=True)).binding


def probe_files(machine: Machine, node_map: NodeMap) -> Access:
    paths = {path for row in node_map.rows + node_map.others for path in row.files + row.needs}
    return {path: machine.probe(path) for path in paths.union(map(caps.gpu_path, node_map.gpu_order))}


def _under_slurm(survey: Survey, task: Task) -> Decision:
    machine, job_id = survey.machine, None if survey.overridden else task.job_id
    wants_gpus = task.gpu_count or task.is_login
    if job_id and wants_gpus and (rows := dynamic.slices_of_job(survey, job_id)) is not None:
        binding = bound(Rule.MADE_FOR_JOB, "the Prolog made this slice for the job", rows)
        access = {path: machine.probe(path) for row in rows for path in row.needs}
        return Decision(task, survey.settings, binding, access=access)
    is_prepared = job_id and machine.exists(store.job_path(job_id))
    if job_id and task.may_hold_gpus and not is_prepared and (refusal := store.refusal(machine, job_id)):
        raise refusal
    stored = store.load(machine, survey.node) if is_prepared else store.stored_if_in_use(survey)
    if not stored:
        return _without_stored_map(survey, task)

    if is_prepared and stored.hardware:
        decision = _with_map(survey, task, stored.node_map)
        is_current = all(_still_exists(machine, row) for row in decision.binding.rows)
        if is_current and not _is_refused_under_cgroup(decision):
            _require_no_other_holder(survey, decision)
            return decision._replace(map_path=store.MAP_PATH)
    decision = _with_map(survey, task, survey.hardware.join(stored.node_map))
    if _is_refused_under_cgroup(decision):
        # slurmd may have loaded other files without a sign. The cgroup is then made from those.
        with contextlib.suppress(Problem):
            from_disk = _with_map(survey, task, survey.map_for_tasks())
            if from_disk.binding.outcome is Outcome.BOUND and from_disk.binding.rule is Rule.CGROUP:
                return from_disk
    _require_no_other_holder(survey, decision)
    return decision


def _without_stored_map(survey: Survey, task: Task) -> Decision:
    """The files on disk give the devices. Unless a cgroup picks among them, their order must be Slurm's."""
    node_map = survey.map_for_tasks()
    decision = _with_map(survey, task, node_map)
    holds_all = task.gpu_count == len(node_map.rows) and not task.has_gpu_bind
    if not node_map.has_mig or node_map.detection or holds_all or DENIED in decision.access.values():
        return decision
    if not task.job_id or not (task.may_hold_gpus or decision.binding.rows) or survey.overridden:
        return decision
    listing = listing_in_use(survey, task.job_id)
    return _with_map(survey, task, survey.hardware.join(listing)) if listing else decision


def _require_no_other_holder(survey: Survey, decision: Decision) -> None:
    """After slurmd has loaded a new order, it builds a new step's cgroup around another device."""
    task, binding = decision.task, decision.binding
    if binding.rule is not Rule.CGROUP or task.has_gpu_bind or not task.job_id:
        return
    told = f"{task.step_gpus},{task.job_gpus}".split(",")
    moved = {str(row.index) for row in binding.rows}.difference(told)
    if moved and (holder := job_from_before_edit(survey, moved, task.job_id)):
        cause = f"slurmd has loaded another order of the devices, and gives this task one of job {holder}"
        raise Refusal(Rule.CGROUP, cause, "try again when that job has ended")


def _is_refused_under_cgroup(decision: Decision) -> bool:
    return decision.binding.outcome is Outcome.REFUSED and DENIED in decision.access.values()


def _still_exists(machine: Machine, row: Row) -> bool:
    """A slice that was created again is not noticed. Its old UUID is dead, or names the same instance."""
    if row.minor is None or row.gi is None:
        return not row.fault
    return not row.fault and machine.exists(procfs.access_file(row.minor, row.gi, row.ci))


def _with_map(survey: Survey, task: Task, node_map: NodeMap) -> Decision:
    access = probe_files(survey.machine, node_map)
    binding = bind(node_map, task, access, survey.settings)
    if isinstance(binding.refusal, GrantNeeded):
        try:
            binding = bind(
                node_map, task, access, survey.settings, _job_grant(survey.slurm, survey.node, task)
            )
        except Problem as problem:
            if binding.rule in (Rule.JOB_GRANT, Rule.OUTSIDE_TASK):
                binding = refused(
                    Refusal(binding.rule, f"{binding.reason}, but {problem.cause}", problem.cure)
                )
    return Decision(task, survey.settings, binding, node_map, access)


def _job_grant(slurm: Installation, node: str, task: Task) -> list[int]:
    from ..slurm.grants import job_grant, own_running_grant  # Few tasks need it.

    if not task.job_id:
        raise Problem("SLURM_JOB_ID is not set", "leave it as Slurm sets it")
    if task.is_login:
        return own_running_grant(slurm, task.job_id, node)
    prolog_time = slurm.machine.ctime_ns(store.job_path(task.job_id))
    return job_grant(slurm, task.job_id, node, prolog_time)


def _if_container_can_be_bound(slurm: Installation, decision: Decision) -> Decision:
    """An old Slurm leaves its numbers in a --container. Unconfined, they can lead to any slice."""
    binding, task = decision.binding, decision.task
    if not task.is_in_container or binding.outcome is not Outcome.BOUND or DENIED in decision.access.values():
        return decision
    if not () < slurm.version_if_known() < versions.TASK_PROLOG_REACHES_CONTAINERS:
        return decision
    if decision.node_map and task.gpu_count == len(decision.node_map.rows):
        return decision
    cause = "before Slurm 23.02, a task under --container cannot be given its UUIDs"
    problem = Problem(cause, "use Apptainer, or ask your admin for ConstrainDevices=yes")
    return decision._replace(binding=refused(problem, binding.rule))


def _under_grid_engine(survey: Survey, task: Task) -> Decision | None:
    """Grid Engine names the devices outright. We bind whole GPUs too, because nothing else there does."""
    from . import gridengine  # No task of Slurm's needs it.

    grants = gridengine.gpu_grants(survey.machine)
    if not grants:
        return None
    node_map, access, with_uuids = None, {}, {}
    try:
        node_map = gridengine.host_map(survey.machine, survey.hardware)
        access = dict(probe_files(survey.machine, node_map))
        names = gridengine.rows_by_name(survey.machine, node_map, survey.inventory, bool(survey.instances))
        rows = gridengine.granted_rows(grants, names, survey.inventory["faults"])
        granted = bound(Rule.OUTSIDE_TASK, "Grid Engine granted these", rows)
        with_uuids = gridengine.with_uuids(grants, names)
        binding = finish(granted, node_map, task, access, survey.settings)
    except Problem as problem:
        binding = refused(problem)
    if binding.refusal and not binding.refusal.has_own_cure:
        binding = binding._replace(refusal=Problem(binding.refusal.cause, gridengine.GENERAL_CURE))
    return Decision(
        task, survey.settings, binding, node_map, access, grid_engine=grants, grid_engine_uuids=with_uuids
    )
