"""The fence: rules in the device cgroup, by which a job can open the caps of its own slice and no other.

Slurm confines a job only to its GPU. The cap numbers of a GPU are a fixed table, so the fence also covers
slices that do not exist yet. The Prolog makes the job's cgroup before Slurm does, and puts a mark in it:
an empty cgroup such as mig_job_7_gpu0_gi3. Slurm then cannot remove the job's cgroup, and our rules with it,
between two steps. The marks are also the record of who may open which slice.
"""

from __future__ import annotations

import abc
import contextlib
import errno
import functools
import os
import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple, Optional

from ..errors import Problem
from ..nodemap.survey import Survey
from ..nvidia import caps
from ..slurm import versions
from ..system.files import RUN_DIR, remove, write_atomically
from ..system.locks import only_one
from ..system.machine import Machine
from . import device_program

Instance = tuple[int, int]  # the GPU's minor, and the id of the GPU instance

COMPUTE_INSTANCE = 0  # The driver gives this id to the first compute instance of a GPU instance.
UNCONFINED = "no device cgroup keeps jobs off each other's dynamic slices"
CONFINE = "set TaskPlugin=task/cgroup and ConstrainDevices=yes, and restart the daemons"

_MARK = re.compile(r"mig_job_([0-9]+)(?:_gpu([0-9]+)_gi([0-9]+))?")
_SCOPE_RECORD = f"{RUN_DIR}/fenced-cgroup"  # the path of the cgroup that has our device program
_LOCK, _LOCK_SECONDS = "change of the fence", 60


class NoFence(Problem):
    """The job could open other jobs' slices, so it must not run."""


class _Mark(NamedTuple):
    cgroup: str  # the job's
    name: str
    job_id: int
    instance: Optional[Instance]


class Fence(abc.ABC):
    """Root only. The methods that change the fence raise NoFence."""

    def __init__(self, survey: Survey, minors: Collection[int], mountpoint: str) -> None:
        self._survey, self._minors, self._mountpoint = survey, minors, mountpoint

    def jobs(self) -> set[int]:
        return {mark.job_id for mark in self._marks()}

    def holders(self) -> dict[Instance, int]:
        """The job that may open each slice."""
        return {mark.instance: mark.job_id for mark in self._marks() if mark.instance}

    def enclose(self, job_id: int) -> None:
        """The first thing in each Prolog, also of a job without GPUs."""
        with _changing():
            if not self._survey.constrains_devices:
                raise NoFence(UNCONFINED, CONFINE)
            self.release({job_id})  # A requeued job keeps its id.
            self._enclose(job_id)

    def close(self) -> None:  # noqa: B027
        """Call this before a slice is created. From then on, no job can open it."""

    def admit(self, job_id: int, instance: Instance) -> None:
        with _changing():
            cgroup = self._cgroup_of(job_id)
            _make_cgroup(f"{cgroup}/mig_job_{job_id}_gpu{instance[0]}_gi{instance[1]}")
            self._set_access(cgroup, instance, True)

    def revoke(self, job_ids: Collection[int]) -> None:
        """Take their slices from these jobs, which may still be running."""
        with _changing():
            for cgroup, name, job_id, instance in self._marks_of(job_ids):
                if instance:
                    _make_cgroup(f"{cgroup}/mig_job_{job_id}")  # By this, release() finds the cgroup.
                    _remove_cgroup(f"{cgroup}/{name}")
                    self._set_access(cgroup, instance, False)

    def release(self, job_ids: Collection[int]) -> None:
        """Remove all that we made for jobs that have ended."""
        marks = self._marks_of(job_ids)
        if any(mark.instance for mark in marks):
            self.revoke(job_ids)
            marks = self._marks_of(job_ids)
        with _changing():
            for mark in marks:
                _remove_cgroup(f"{mark.cgroup}/{mark.name}")
                _remove_cgroup(mark.cgroup)

    def _marks_of(self, job_ids: Collection[int]) -> list[_Mark]:
        return [mark for mark in self._marks() if mark.job_id in job_ids] if job_ids else []

    def _of_this_build(self, plain: str, with_node_name: str) -> str:
        """A Slurm that was built with --enable-multiple-slurmd, as Debian's is, names the node."""
        if os.path.isdir(plain) != os.path.isdir(with_node_name):
            return plain if os.path.isdir(plain) else with_node_name
        names_node = self._survey.slurm.shown_value("config", "MULTIPLE_SLURMD").lower() == "yes"
        return with_node_name if names_node else plain

    @abc.abstractmethod
    def verify(self) -> None:
        """Raise NoFence if this kernel cannot have the fence. Changes nothing."""

    @abc.abstractmethod
    def _marks(self) -> list[_Mark]: ...

    @abc.abstractmethod
    def _cgroup_of(self, job_id: int) -> str:
        """Where Slurm will put the job whose Prolog this is."""

    @abc.abstractmethod
    def _enclose(self, job_id: int) -> None: ...

    @abc.abstractmethod
    def _set_access(self, cgroup: str, instance: Instance, allowed: bool) -> None:
        """The marks say so already."""


class _FenceV1(Fence):
    """Each job's cgroup denies every cap of the dynamic GPUs but its own two. Its steps inherit that."""

    def verify(self) -> None:
        if not os.path.exists(f"{self._mountpoint}/devices/devices.deny"):
            cure = "mount the devices controller there, or correct CgroupMountpoint"
            raise NoFence(f"{self._mountpoint} has no device cgroup", cure)

    def _parents(self) -> tuple[str, str]:
        plain = f"{self._mountpoint}/devices/slurm"
        return plain, f"{plain}_{self._survey.node}"

    def _marks(self) -> list[_Mark]:
        users = [user for parent in self._parents() for user in _children(parent)]
        return [mark for user in users for mark in _marks_below(user)]

    def _cgroup_of(self, job_id: int) -> str:
        uid = self._survey.machine.getenv("SLURM_JOB_UID")
        return f"{self._of_this_build(*self._parents())}/uid_{uid}/job_{job_id}"

    def _enclose(self, job_id: int) -> None:
        self.verify()
        cgroup = self._cgroup_of(job_id)
        _make_cgroup(f"{cgroup}/mig_job_{job_id}")
        self._write(f"{cgroup}/devices.deny", (cap for minor in self._minors for cap in _caps_of_gpu(minor)))

    def _set_access(self, cgroup: str, instance: Instance, allowed: bool) -> None:
        self._write(f"{cgroup}/devices.{'allow' if allowed else 'deny'}", _caps_of(instance))

    def _write(self, path: str, cap_minors: Iterable[int]) -> None:
        major = caps.required_caps_major(Machine())
        with open(path, "wb", buffering=0) as rules:  # The kernel takes one rule with each write.
            for cap in cap_minors:
                rules.write(f"c {major}:{cap} rw".encode())


class _FenceV2(Fence):
    """One device program on slurmstepd's scope, which holds all jobs. It is built again from the marks."""

    def verify(self) -> None:
        if os.geteuid() == 0:
            with _changing():
                device_program.verify(device_program.build(1, [range(1)], {}, None))

    def close(self) -> None:
        if not self.holders():  # Otherwise the program is there already.
            with _changing():
                _attach(self._scope(), self._minors)

    @functools.cached_property
    def _scopes(self) -> list[str]:
        """A slurmd that systemd did not start is inside the scope. Otherwise Slurm goes by process 1."""
        own, first = (self._cgroup_of_process(pid) for pid in ("self", "1"))
        if inside := re.match(r"(.*slurmstepd\.scope)/slurmd", own):
            return [inside[1]]
        parent = os.path.join(
            os.path.dirname(first), self._survey.cgroup_conf.value("cgroupslice") or "system.slice"
        )
        return [f"{parent}/slurmstepd.scope", f"{parent}/{self._survey.node}_slurmstepd.scope"]

    def _cgroup_of_process(self, pid: str) -> str:
        found = re.search(r"(?m)^0::(.*)", self._survey.machine.read(f"/proc/{pid}/cgroup"))
        return self._mountpoint + (found[1] if found else "/")

    def _scope(self) -> str:
        scopes = self._scopes
        scope = self._of_this_build(*scopes) if scopes[1:] else scopes[0]
        if not os.path.isdir(scope):
            raise NoFence(f"slurmd has not made the cgroup {scope}", "restart slurmd, to load cgroup.conf")
        return scope

    def _marks(self) -> list[_Mark]:
        return [mark for scope in self._scopes for mark in _marks_below(scope)]

    def _cgroup_of(self, job_id: int) -> str:
        survey = self._survey
        sluid = survey.machine.getenv("SLURM_JOB_SLUID")
        if not sluid or survey.cgroup_conf.is_yes("cgroupjobidpaths"):
            return f"{self._scope()}/job_{job_id}"
        by_sluid = survey.slurm.version() >= versions.CGROUPS_ARE_NAMED_BY_SLUID
        return os.path.join(self._scope(), sluid if by_sluid else f"job_{job_id}")

    def _enclose(self, job_id: int) -> None:
        """The program covers every job as it is."""

    def _set_access(self, cgroup: str, instance: Instance, allowed: bool) -> None:
        _attach(os.path.dirname(cgroup), self._minors)


def fence_of(survey: Survey, minors: Collection[int]) -> Fence:
    """For the dynamic GPUs with these minors."""
    mountpoint = (survey.conf_path and survey.cgroup_conf.value("cgroupmountpoint")) or "/sys/fs/cgroup"
    kind = _FenceV2 if os.path.exists(f"{mountpoint}/cgroup.controllers") else _FenceV1
    return kind(survey, minors, mountpoint)


def kernel_fault(survey: Survey) -> Problem | None:
    """Why this node can have no fence, whatever Slurm's files say. Under cgroup v2, only root can tell."""

    def verify() -> list[str]:
        try:
            fence_of(survey, ()).verify()
        except NoFence as problem:
            return [problem.cause, problem.cure]
        return []

    said: list[str] = survey.machine.ask_or([], "fence", "", verify, list[str])
    return Problem(*said[:2]) if said else None


def narrow_to(minors: Collection[int]) -> None:
    """Only these GPUs are still dynamic. The program of cgroup v2 would deny the others' fixed slices."""
    with _changing(), contextlib.suppress(FileNotFoundError):
        _attach(Machine().read_trusted(_SCOPE_RECORD), minors)


def _attach(scope: str, minors: Collection[int]) -> None:
    with only_one(_LOCK, _LOCK_SECONDS):
        if not minors:
            device_program.replace(scope, None)
            remove(_SCOPE_RECORD)
            return
        owners = {
            cap: os.stat(mark.cgroup).st_ino  # A cgroup's id is its inode number.
            for mark in _marks_below(scope)
            if mark.instance
            for cap in _caps_of(mark.instance)
        }
        # A slurmd that systemd did not start is in the scope too, and with it our hooks.
        slurmd = f"{scope}/slurmd"
        exempt = os.stat(slurmd).st_ino if os.path.exists(slurmd) else None
        write_atomically(_SCOPE_RECORD, scope, durable=False)
        program = device_program.build(
            caps.required_caps_major(Machine()), map(_caps_of_gpu, minors), owners, exempt
        )
        device_program.replace(scope, program)


def _marks_below(parent: str) -> Iterator[_Mark]:
    """In the jobs' cgroups, which are its children."""
    for cgroup in _children(parent):
        for path in _children(cgroup):
            if found := _MARK.fullmatch(os.path.basename(path)):
                instance = (int(found[2]), int(found[3])) if found[2] else None
                yield _Mark(cgroup, found[0], int(found[1]), instance)


def _children(cgroup: str) -> list[str]:
    try:
        return [entry.path for entry in os.scandir(cgroup) if entry.is_dir()]
    except FileNotFoundError:
        return []


def _make_cgroup(path: str) -> None:
    try:
        os.makedirs(path, 0o755, exist_ok=True)
    except FileNotFoundError:  # Under v1, the end of the user's last job has just removed uid_N.
        os.makedirs(path, 0o755, exist_ok=True)


def _remove_cgroup(path: str) -> None:
    """If a step is still in it, Slurm removes it later."""
    try:
        os.rmdir(path)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.EBUSY):
            raise


def _caps_of_gpu(minor: int) -> range:
    return range(caps.cap_minor(minor, 0), caps.cap_minor(minor + 1, 0))


def _caps_of(instance: Instance) -> tuple[int, int]:
    return caps.cap_minor(*instance), caps.cap_minor(*instance, COMPUTE_INSTANCE)


@contextlib.contextmanager
def _changing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.filename:
            cause = f"cannot fence dynamic slices at {error.filename}: {error.strerror}"
            raise NoFence(
                cause, "see that Slurm's cgroups are mounted, and that root may change them"
            ) from None
        cause = f"the kernel refuses the fence around dynamic slices: {error.strerror}"
        raise NoFence(cause, "under cgroup v2 it needs Linux 6.4 or later") from None
    except Problem as problem:
        raise NoFence(problem.cause, problem.cure) from None
