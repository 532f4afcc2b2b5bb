"""Which device files stand behind each index now? Slurm's files may have changed since slurmd read them.

A listing is a node map without the driver's side. The Prolog chooses between the stored listing and the
one on disk, so that a running job keeps its devices and a new job gets the Types that it was granted.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from ..errors import Problem, quoted
from ..nvidia import caps
from ..slurm import versions
from ..slurm.grants import UnclearGrant, grant_by_name, job_grant
from ..slurm.installation import Installation
from ..slurm.node_record import NodeRecord, read_node
from ..slurm.order import UNTYPED
from ..slurm.queue import listed_jobs
from . import store
from .device_files import Unclear
from .join import device_files
from .loaded_files import changed_since_loaded, gres_files, has_loaded, unloaded_edit
from .model import NodeMap, Row
from .survey import Survey

_PROFILE = re.compile(r"[0-9]g\.[0-9]+gb")


class Choice(NamedTuple):
    listing: NodeMap
    may_be_cached: bool  # if not, slurmd or slurmctld can change the answer without changing any file


class Reordered(Problem):
    """A new job could get a device that one of these running jobs uses."""

    def __init__(self, job_ids: list[int]) -> None:
        jobs = f"job {job_ids[0]}" + (f" and {len(job_ids) - 1} more" if job_ids[1:] else "")
        super().__init__(f"slurmd has loaded another gres.conf or Gres= under {jobs}", "try again later")
        self.job_ids = job_ids


def choose_listing(survey: Survey, stored: NodeMap | None, job_id: int) -> Choice:
    """Raises a Problem if the files are broken and nothing is stored."""
    if stored and not stored.has_mig:
        stored = None
    if not stored and not survey.has_mig:
        return Choice(survey.map_for_tasks(), may_be_cached=True)
    try:
        on_disk = _complete(survey.listing)
    except Problem:
        if not stored:
            raise
        return Choice(stored, may_be_cached=False)
    if stored and on_disk.detection and any(map(_PROFILE.search, on_disk.gres_types)):
        on_disk = on_disk._replace(has_mig=True)  # Though the driver may have lost every slice.
    if not on_disk.has_mig or (stored and _same(stored, on_disk)):
        return Choice(on_disk, may_be_cached=True)

    is_loaded = has_loaded(survey, survey.files_read)
    listing = on_disk if is_loaded or not stored else likely_loaded(survey, stored, on_disk)
    if listing.detection:  # Slurm names the devices itself.
        return Choice(listing, may_be_cached=listing is on_disk)
    if not stored:
        _require_known_order(survey, on_disk, job_id)
    elif is_loaded and on_disk.constrain_devices:
        _require_same_devices(survey, stored, on_disk, job_id)
    # Under a device cgroup, or with no order of Types to get wrong, slurmd's listing is all that counts.
    if is_loaded and (on_disk.constrain_devices or (not stored and len(survey.gpu_counts) < 2)):
        return Choice(on_disk, may_be_cached=True)
    try:
        node = read_node(survey.slurm, survey.node)
        listing = as_slurmctld_counts(survey, listing, node)
        if stored and not listing.constrain_devices and not _same(stored, listing):
            listing = _with_running_jobs_devices(survey, listing, stored, node, job_id)
    except Problem:
        if not (stored or is_loaded or on_disk.constrain_devices or len(survey.gpu_counts) < 2):
            raise  # Gres= may have been reordered since slurmd read it.
        return Choice(stored or on_disk, may_be_cached=False)
    if stored and listing.constrain_devices:  # slurm.conf may have been edited after slurmd loaded gres.conf.
        _require_same_devices(survey, stored, listing, job_id)
        if _same(stored, listing):
            _require_free_in_either_order(survey, stored, on_disk, job_id)
    return Choice(listing, may_be_cached=_same(listing, on_disk))


def _require_known_order(survey: Survey, on_disk: NodeMap, job_id: int) -> None:
    """With nothing stored, the files are all that we have."""
    machine, files = survey.machine, gres_files(survey)
    # A device cgroup leads each task to its device in any order. But a half-saved line must not be stored.
    is_whole = not _dead_rows(survey, on_disk) and all(
        machine.exists(path) for row in on_disk.rows for path in row.files
    )
    edited = changed_since_loaded(survey, files, cautious=True)
    if edited and not (on_disk.constrain_devices and is_whole):
        raise unloaded_edit(min(edited))
    # The map that these jobs were bound by has been deleted.
    last_edit = max(machine.ctime_ns(path) or 0 for path in files)
    marked = {job: machine.ctime_ns(store.job_path(job)) for job in store.prepared_jobs(machine) - {job_id}}
    older = {job for job, prepared_at in marked.items() if prepared_at and prepared_at < last_edit}
    if not edited and (running := sorted(_grants(survey.slurm, survey.node, older))):
        raise Reordered(running)


def _require_same_devices(survey: Survey, stored: NodeMap, loaded: NodeMap, job_id: int) -> None:
    """Slurm builds a new job's cgroup by index, so we cannot lead it to another device."""
    devices = {row.index: _device(survey, row) for row in loaded.rows}
    moved = {row.index for row in stored.rows if devices.get(row.index) != _device(survey, row)}
    grants = (
        _grants(survey.slurm, survey.node, store.prepared_jobs(survey.machine) - {job_id}) if moved else {}
    )
    if holders := [job for job, grant in grants.items() if grant is None or moved.intersection(grant)]:
        raise Reordered(holders)


def _require_free_in_either_order(survey: Survey, stored: NodeMap, on_disk: NodeMap, job_id: int) -> None:
    """An old slurmd may have loaded the files without a sign. The job's tasks would then be refused."""
    if not () < survey.slurm.version_if_known() < versions.RECONFIGURE_RESTARTS_DAEMONS:
        return
    own = job_grant(survey.slurm, job_id, survey.node)
    devices = {_device(survey, row) for row in on_disk.rows if row.index in own}
    moved = {row.index for row in stored.rows if row.index not in own and _device(survey, row) in devices}
    others = store.prepared_jobs(survey.machine) - {job_id} if moved else set()
    for job, grant in _grants(survey.slurm, survey.node, others).items():
        if moved.intersection(grant or ()):
            raise Problem(f"by the edited gres.conf or Gres=, this job gets a device of job {job}")


def _grants(slurm: Installation, node: str, job_ids: set[int]) -> dict[int, list[int] | None]:
    """Of those jobs that still run. None where a job's own text makes slurmctld's report unclear."""
    grants: dict[int, list[int] | None] = {}
    for job in listed_jobs(slurm, node) if job_ids else ():
        # An salloc that we have turned away lives on, but none of its tasks has a device.
        if job.id in job_ids and job.state != "COMPLETING" and not store.refusal(slurm.machine, job.id):
            try:
                grants[job.id] = grant_by_name(slurm, job.name, job.id, node)
            except UnclearGrant:
                grants[job.id] = None
    return grants


def likely_loaded(survey: Survey, stored: NodeMap, on_disk: NodeMap) -> NodeMap:
    """For when some file has changed since slurmd is known to have read it."""
    if has_loaded(survey, gres_files(survey)):
        return on_disk._replace(constrain_devices=stored.constrain_devices)
    # Slurm 22.05 gives no sign of a reconfigure. It has had one if the files on disk fit the slices better.
    # Under a device cgroup we need not guess: a task tries the files on disk if the stored listing fails.
    if not stored.constrain_devices and _dead_rows(survey, on_disk) < _dead_rows(survey, stored):
        return on_disk if survey.slurm.version() < versions.RECONFIGURE_RESTARTS_DAEMONS else stored
    return stored


def as_slurmctld_counts(survey: Survey, listing: NodeMap, node: NodeRecord) -> NodeMap:
    """slurmctld grants indices, so its Type for each index is the one that a job must get.

    On 22.05 it keeps its order of Types until it restarts, whatever slurmd has loaded.
    """
    counts = {UNTYPED: sum(node.gpus.values())} if UNTYPED in listing.gres_types else node.gpus
    if tuple(kind for kind, count in counts.items() for _ in range(count)) == listing.gres_types:
        return listing
    return _complete(survey.listing_with(counts))._replace(constrain_devices=listing.constrain_devices)


def _with_running_jobs_devices(
    survey: Survey, listing: NodeMap, stored: NodeMap, node: NodeRecord, job_id: int
) -> NodeMap:
    """An index keeps its stored device while a job that was bound by the stored map holds it."""
    own = set(job_grant(survey.slurm, job_id, survey.node))
    others = store.prepared_jobs(survey.machine) - {job_id}
    if not others and sum(node.used_gpus.values()) <= len(own):
        return listing
    in_use = [row for row in stored.rows if row.index in node.used_indices and not _is_dead(survey, row)]
    # A device of the right Type suits whoever holds its index. One of another Type suits only an older job.
    kept = [row for row in in_use if _has_granted_type(row, listing)]
    if len(kept) < len(in_use):
        grants = _grants(survey.slurm, survey.node, others).values()
        held = {index for grant in grants for index in (node.used_indices - own if grant is None else grant)}
        kept = [row for row in in_use if row in kept or row.index in held]
    return keep_rows(listing, kept, own, lambda row: _device(survey, row))


def _has_granted_type(row: Row, listing: NodeMap) -> bool:
    granted = dict(enumerate(listing.gres_types)).get(row.index or 0)
    return granted is not None and granted.lower() in (UNTYPED, row.type.lower())


def keep_rows(
    listing: NodeMap, kept: list[Row], own: Collection[int], device_of: Callable[[Row], object]
) -> NodeMap:
    """The listing with `kept` at their old indices. Each other index gets a free device of its Type."""
    rows = {row.index or 0: row for row in kept}
    taken = {device_of(row) for row in kept}
    free = [row for row in listing.rows if device_of(row) not in taken]
    # If there are too few, the job that is starting comes first.
    for index in sorted(range(len(listing.rows)), key=lambda index: index not in own):
        if index in rows:
            continue
        listed = listing.rows[index]
        same_type = [row for row in free if row.type == listed.type or not listing.gres_types[index]]
        if same_type:
            row = listed if listed in same_type else same_type[-1]
            free.remove(row)
            rows[index] = row._replace(index=index)
        else:
            rows[index] = _without_device(index, listed)
    last = max(rows, default=-1)
    return listing._replace(rows=tuple(rows.get(i) or _without_device(i, Row(())) for i in range(last + 1)))


def _without_device(index: int, listed: Row) -> Row:
    fault = f"has no free {quoted(listed.type or 'gpu')} until the jobs from before the last edit end"
    return Row((), index, listed.type, listed.source or "gres.conf", fault=fault, may_work=True)


def _complete(listing: NodeMap) -> NodeMap:
    """Slurm takes no node with too few lines, so such a gres.conf is empty or half saved."""
    if listing.shortfall:
        raise Problem(listing.shortfall)
    return listing


def _same(one: NodeMap, other: NodeMap) -> bool:
    def facts(listing: NodeMap) -> object:
        rows = [(row.type, row.files) for row in (listing.slice_lines if listing.detection else listing.rows)]
        return rows, listing.gres_types, listing.detection, listing.slurm_sets_cuda, listing.constrain_devices

    return facts(one) == facts(other)


def _device(survey: Survey, row: Row) -> caps.Address | Unclear:
    """Two lines can name one slice by different files."""
    return device_files(survey.machine, row.files, caps.caps_major(survey.machine)).device(survey.instances)


def _is_dead(survey: Survey, row: Row) -> bool:
    device = _device(survey, row)
    if isinstance(device, Unclear):
        return True
    minor, gi, ci = device
    if gi is None:
        return any(sliced == minor for sliced, _ in survey.instances)
    return ci not in survey.instances.get((minor, gi), [])


def _dead_rows(survey: Survey, listing: NodeMap) -> int:
    return sum(_is_dead(survey, row) for row in listing.rows)
