"""What each Prolog and Epilog does on a node with dynamic GPUs.

The hardware is the record. Each hook compares it with the jobs that slurmctld has on the node, destroys
the slices that belong to none of them, and sets the pads. So it also repairs what an earlier hook left.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

from ..errors import Problem
from ..nodemap import store
from ..nodemap.survey import Survey
from ..nvidia import caps, procfs
from ..slurm.from_prolog import warn
from ..slurm.queue import QueuedJob, listed_jobs
from ..system.files import RUN_DIR, remove, write_atomically
from ..system.locks import only_one
from ..system.machine import Machine
from ..system.waiting import retried
from . import instances, no_room
from .claims import Claim, read_claims, write_claims
from .config import LOCK, DynamicGpus, read_config
from .fence import Instance, NoFence, fence_of
from .geometry import Size
from .instances import JobSlice, Leftover
from .job_slices import refuse_job
from .pads import Pad, PadRefused, end_beside, set_pads

Result = TypeVar("Result")

# Exists while a hook runs, and afterwards if it left a pad or any work. Any job's hook then does it.
UNFINISHED = f"{RUN_DIR}/dynamic-unfinished"
# Missing after a reboot, when slurmctld may still have pads for the slices that are gone.
PADS_CHECKED = f"{RUN_DIR}/pads-checked"

_PATIENCE = 10  # times Timeout, for slurmctld to come back and for the hooks before us
_RETRY_MINUTES = 5  # a pad's time limit while a slice cannot be destroyed; its Epilog tries again
_ALL_MEMORY_SLICES = (1 << 16) - 1


def is_unfinished(machine: Machine) -> bool:
    return machine.exists(UNFINISHED) or not machine.exists(PADS_CHECKED)


@contextlib.contextmanager
def repaired_node(survey: Survey, job_id: int) -> Iterator[DynamicNode]:
    """Hold the lock, with no slice left of this job or of any that has ended. Sets the pads at the end."""
    with only_one(LOCK, survey.settings.timeout * _PATIENCE):
        config = read_config(survey.machine)
        if not config:
            raise Problem("the node has just lost its dynamic GPUs", "submit the job again")
        node = DynamicNode(survey, config, job_id)
        node.repair()
        try:
            yield node
        except (Problem, OSError):
            node.finish()
            raise
        node.finish()


class DynamicNode:
    def __init__(self, survey: Survey, config: DynamicGpus, job_id: int) -> None:
        self._survey, self._machine, self._timeout = survey, survey.machine, survey.settings.timeout
        self.config, self._job_id = config, job_id
        self._claims = read_claims(survey.machine)
        self._fence = fence_of(survey, config.minors)
        self._just_released: set[int] = set()  # the minors of GPUs where a job's slice has become free
        self._leftovers: dict[int, list[Leftover]] = {}  # by minor
        self._was_unfinished = is_unfinished(survey.machine)
        self.jobs: dict[int, QueuedJob] = {}

    def repair(self) -> None:
        write_atomically(UNFINISHED, "", durable=False)
        self._release({self._job_id})  # In a Prolog too: a requeued job keeps its id.
        fenced = self._fence.jobs()  # Before squeue: the Prolog of a new job encloses it without our lock.
        listed = self.patiently(lambda: listed_jobs(self._survey.slurm, self._survey.node))
        self.jobs = {job.id: job for job in listed}
        self._release({claim.job_id for claim in self._claims} - self.jobs.keys())
        self._fence.release(fenced - self.jobs.keys())
        self._refuse_jobs_whose_slice_is_gone()
        self._destroy_unclaimed()

    def patiently(self, ask_slurmctld: Callable[[], Result]) -> Result:
        return retried(ask_slurmctld, Problem, self._timeout * _PATIENCE)

    def count_shards(self, shards_by_minor: dict[int, int]) -> None:
        """Note what this job holds, whether or not it gets a slice."""
        held = [Claim(self._job_id, minor, shards) for minor, shards in shards_by_minor.items()]
        self._store([*self._claims, *held])

    def create_slice(self, minor: int, size: Size) -> JobSlice:
        fenced = self._fence.holders().values()
        for claim in self._claims:
            if claim.slice and claim.job_id not in fenced:
                cause = f"job {claim.job_id} has a dynamic slice without a fence"
                raise NoFence(cause, "resume the node when its jobs have ended")
        self._fence.close()
        try:
            made = instances.create_slice(self._machine, minor, size, self.config.geometry, self._timeout)
            self._fence.admit(self._job_id, (minor, made.gi))
        except (Problem, OSError):
            self._destroy_unclaimed()  # It may be half made.
            raise
        self._store([c._replace(slice=made) if c.job_id == self._job_id else c for c in self._claims])
        return made

    def finish(self) -> None:
        pads = {minor: pad for minor in self.config.minors if (pad := self._pad(minor)).shards}
        may_have_pads = self._was_unfinished or any(job.uid == 0 for job in self.jobs.values())
        slurm, name = self._survey.slurm, self._survey.node
        try:
            if pads or may_have_pads:
                # For a moment after slurmctld starts, it may reject a pad.
                all_run = retried(lambda: set_pads(slurm, name, pads), Problem, self._timeout / 3)
                write_atomically(PADS_CHECKED, "", durable=False)
                # The shards of a job without a slice stand in for a pad only until that job has left.
                if all_run and all(claim.slice for claim in self._claims):
                    no_room.no_pad_is_missing(slurm, name)
        except Problem as problem:
            warn(f"cannot set the pads, so a job may find no room: {problem.cause}")
            if isinstance(problem, PadRefused):
                no_room.drain_until_no_pad_is_needed(self._survey, problem.cause)
            return
        if not pads and not any(self._leftovers.values()):
            remove(UNFINISHED)

    def _release(self, job_ids: set[int]) -> None:
        for claim in self._claims:
            if claim.job_id in job_ids and claim.slice:
                remove(store.devices_path(claim.job_id))
                self._just_released.add(claim.minor)
        self._store([claim for claim in self._claims if claim.job_id not in job_ids])
        self._fence.revoke(job_ids)

    def _refuse_jobs_whose_slice_is_gone(self) -> None:
        """The next slice with that id would have the same UUID."""
        live = procfs.instances(self._machine)
        for (minor, gi), job_id in (self._claimed() | self._fence.holders()).items():
            if not live.get((minor, gi)):
                gone = Problem(f"the job's slice on GPU {minor} is gone", "submit the job again")
                refuse_job(job_id, gone)
                self._store([c._replace(slice=None) if c.job_id == job_id else c for c in self._claims])
                self._fence.revoke({job_id})

    def _claimed(self) -> dict[Instance, int]:
        return {(claim.minor, claim.slice.gi): claim.job_id for claim in self._claims if claim.slice}

    def _destroy_unclaimed(self) -> None:
        live = procfs.instances(self._machine).keys() - self._claimed().keys()
        for minor in self.config.minors:
            unclaimed = {gi for on_gpu, gi in live if on_gpu == minor}
            self._leftovers[minor] = self._destroy(minor, unclaimed) if unclaimed else []

    def _destroy(self, minor: int, unclaimed: set[int]) -> list[Leftover]:
        # If our records were lost, the fence still shows which slices belong to running jobs.
        holders = self._fence.holders().items()
        spared = {gi for (on_gpu, gi), job_id in holders if on_gpu == minor and job_id != self._job_id}
        patient = minor in self._just_released
        try:
            leftovers = instances.destroy_slices(
                self._machine, minor, unclaimed, spared, self._timeout, patient
            )
        except Problem as problem:  # We do not know where they lie, so the whole GPU counts as taken.
            leftovers = [Leftover("", gi, _ALL_MEMORY_SLICES, problem.cause) for gi in unclaimed]
        for leftover in leftovers:
            if leftover.fault:
                warn(f"cannot destroy {caps.describe(minor, leftover.gi)} yet: {leftover.fault}")
        return leftovers

    def _pad(self, minor: int) -> Pad:
        geometry, leftovers = self.config.geometry, self._leftovers[minor]
        claims = [claim for claim in self._claims if claim.minor == minor]
        used = 0
        for mask in [c.slice.mask for c in claims if c.slice] + [leftover.mask for leftover in leftovers]:
            used |= mask
        weights = {size.profile: size.shards for size in geometry.sizes}
        held = sum(claim.shards for claim in claims)
        held += sum(weights.get(leftover.profile, 0) for leftover in leftovers if not leftover.fault)
        end = end_beside([self.jobs[c.job_id] for c in claims], _RETRY_MINUTES if leftovers else None)
        return Pad(geometry.pad(used, held), end)

    def _store(self, claims: list[Claim]) -> None:
        if claims != self._claims:
            write_claims(claims)
            self._claims = claims
