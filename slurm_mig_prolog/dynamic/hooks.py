"""The Prolog and the Epilog on a node with dynamic GPUs: which slice a job gets, and what if it cannot."""

from __future__ import annotations

import contextlib

from ..errors import ASK_ADMIN, Problem
from ..nodemap.model import NodeMap
from ..nodemap.survey import Survey
from ..slurm.from_prolog import drain_node, holds_gpus, requeue_job, warn
from ..slurm.grants import UnclearGrant, asks_for_gpus, job_report, parse_shares
from ..slurm.installation import Installation
from ..slurm.queue import listed_jobs, own_job
from ..system.files import RUN_DIR
from ..system.machine import Machine
from . import no_room
from .claims import read_claims
from .fence import NoFence, fence_of
from .geometry import Size
from .instances import NoRoom
from .job_slices import bind_job, refuse_job
from .names import PAD_PARTITION
from .node import DynamicNode, is_unfinished, repaired_node
from .survey import dynamic_minors

_ASK_FOR_A_SIZE = 'ask for one of the sizes that "mig-resolve avail" lists'


def fence_job(survey: Survey, job_id: int) -> bool:
    try:
        if not _is_pad(survey.machine):
            fence_of(survey, dynamic_minors(survey.machine)).enclose(job_id)
    except Problem as problem:
        _refuse(job_id, problem)
        _drain_and_requeue(survey, job_id, NoFence(problem.cause, problem.cure))
        return False
    return True


def prolog(survey: Survey, job_id: int, node_map: NodeMap) -> None:
    """A task on a dynamic GPU is refused unless we bind its job."""
    if _is_pad(survey.machine):
        _start_pad(survey, job_id)
        return
    try:
        if _has_work(survey.machine, job_id) or _may_hold_gpus(survey.slurm, job_id, survey.node):
            with repaired_node(survey, job_id) as node:
                _serve(survey, node, job_id, node_map)
    except NoFence as problem:
        _refuse(job_id, problem)
        _drain_and_requeue(survey, job_id, problem)
    except OSError as error:
        fault = Problem(f"cannot keep the records of dynamic slices: {error}", f"make room in {RUN_DIR}")
        warn(f"job={job_id} has no slice: {fault.cause}")
        if survey.settings.on_broken_device == "drain":
            _drain_and_requeue(survey, job_id, fault)
    except Problem as problem:  # slurmctld did not answer, or the hooks before us took too long.
        if all(row.is_dynamic for row in node_map.rows):
            _refuse(job_id, problem)
        else:  # A job on a fixed device can run all the same.
            warn(f"job={job_id} has no slice: {problem.cause}")
        if not isinstance(problem, UnclearGrant):
            requeue_job(survey.slurm, job_id, survey.node, problem.cause, only_with_gpus=True)


def _start_pad(survey: Survey, job_id: int) -> None:
    try:
        bind_job(job_id, [])
        with repaired_node(survey, job_id):  # This sets the pad's end, or cancels a needless one.
            pass
    except (Problem, OSError) as error:
        warn(f"the pad {job_id} runs unchecked: {error}")


def epilog(survey: Survey, job_id: int) -> None:
    try:
        if _has_work(survey.machine, job_id):
            with repaired_node(survey, job_id):
                pass
        fence_of(survey, dynamic_minors(survey.machine)).release({job_id})
    except (Problem, OSError) as error:
        warn(f"job={job_id} keeps its slice until the next Prolog or Epilog: {error}")


def _is_pad(machine: Machine) -> bool:
    return (machine.getenv("SLURM_JOB_UID"), machine.getenv("SLURM_JOB_PARTITION")) == ("0", PAD_PARTITION)


def _has_work(machine: Machine, job_id: int) -> bool:
    """As far as we can tell without slurmctld. A job with GPUs may lack SLURM_JOB_GPUS."""
    if machine.getenv("SLURM_JOB_GPUS") or is_unfinished(machine):
        return True
    return any(claim.job_id == job_id for claim in read_claims(machine))


def _may_hold_gpus(slurm: Installation, job_id: int, node: str) -> bool:
    """Without the lock, so that a job without GPUs never waits for the driver."""
    try:
        return holds_gpus(slurm, job_id, node)
    except Problem:
        return True


def _serve(survey: Survey, node: DynamicNode, job_id: int, node_map: NodeMap) -> None:
    job = node.jobs.get(job_id)
    if not job or job.state == "COMPLETING":
        return  # It was cancelled, and its Epilog may have run already.
    report = node.patiently(lambda: job_report(survey.slurm, job.name))
    shares = parse_shares(report, job_id, survey.node)
    geometry = node.config.geometry
    held = {
        row.minor: geometry.shards if shards is None else shards
        for row, shards in zip(node_map.at(list(shares)), shares.values())
        if row.is_dynamic and row.minor is not None
    }
    if not held:
        return
    node.count_shards(held)
    minor, shards = next(iter(held.items()))
    size = geometry.size_for(shards)
    if not asks_for_gpus(report):  # --exclusive gives a job every GPU of the node.
        bind_job(job_id, [])
    elif len(shares) > 1:
        cause = f"this job holds {len(shares)} GPUs here, but a dynamic GPU must be a job's only one"
        refuse_job(job_id, Problem(cause, f"{_ASK_FOR_A_SIZE}, without --exclusive"))
    elif not size:
        cause = f"no slice is as small as shard:{shards}"
        refuse_job(job_id, Problem(cause, _ASK_FOR_A_SIZE))
    else:
        try:
            bind_job(job_id, [_create_slice(node, minor, size, survey.settings.on_broken_device == "drain")])
        except Problem as problem:
            _refuse(job_id, problem)
            if isinstance(problem, NoRoom):
                no_room.step_aside(survey, job_id, node.jobs, problem.cause)
            elif isinstance(problem, NoFence) or survey.settings.on_broken_device == "drain":
                _drain_and_requeue(survey, job_id, problem)


def _create_slice(node: DynamicNode, minor: int, size: Size, failure_drains: bool) -> str:
    """Returns its UUID. One slow or failed answer of the driver must drain no node."""
    try:
        return node.create_slice(minor, size).uuid
    except Problem as problem:
        if isinstance(problem, (NoRoom, NoFence)) or not failure_drains:
            raise
    return node.create_slice(minor, size).uuid


def _refuse(job_id: int, problem: Problem) -> None:
    warn(f"job={job_id} has no slice: {problem.cause}")
    with contextlib.suppress(OSError):  # Without the file, its tasks are refused too.
        refuse_job(job_id, problem)


def _drain_and_requeue(survey: Survey, job_id: int, problem: Problem) -> None:
    slurm, node = survey.slurm, survey.node
    drain_node(slurm, node, problem.cause, problem.cure.removeprefix(ASK_ADMIN))
    would_run_unfenced = isinstance(problem, NoFence) and survey.settings.on_error != "fail"
    if not requeue_job(slurm, job_id, node, problem.cause) and would_run_unfenced:
        try:
            slurm.run("scancel", own_job(listed_jobs(slurm, node), job_id).name)
        except Problem as failure:
            warn(f"job={job_id} stays on {node}: {failure.cause}")
