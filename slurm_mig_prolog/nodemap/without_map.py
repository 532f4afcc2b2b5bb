"""The order of an unconfined node's devices, for a task that has no stored map.

That is so with TaskProlog= alone, a deleted map or a full /run. Slurm's files may then differ from those
that slurmd loaded, or that earlier jobs were bound by. So each job leaves a note of its order in /dev/shm.
A user can forge one, but on such a node can also open any slice. Root's Prolog never reads them.
"""

from __future__ import annotations

import contextlib
import os
import re
import zlib
from typing import NamedTuple

from ..errors import Problem
from ..system.files import remove, write_atomically
from ..system.machine import read_text
from .loaded_files import changed_since_loaded, gres_files, slurmd_path, unloaded_edit
from .model import NodeMap, Row
from .survey import Survey

_NOTES = "/dev/shm"
_NOTE_NAME = re.compile(r"slurm-mig-prolog\.([0-9]{1,10})\.order-([0-9a-f]{8})")
_ROWS = re.compile(r"(?:[ -~]*(?:\t[ -~]*){3,}\n)+")


class _Note(NamedTuple):
    path: str
    job_id: int
    order: str
    uid: int
    written: int


def listing_in_use(survey: Survey, job_id: int) -> NodeMap | None:
    """None if it is that of the files on disk. Raises a Problem where we could only guess."""

    try:
        text = survey.machine.ask("file", _note_path(job_id), lambda: _rows_in_use(survey, job_id), str)
    except FileNotFoundError:  # An older snapshot
        return None
    if text == _as_text(survey.listing):
        return None
    lines = enumerate(line.split("\t") for line in text.splitlines())
    cores = {row.files: row.cores for row in survey.listing.rows}
    rows = (
        Row(tuple(files), index, kind, source, uuid, cores.get(tuple(files), ""))
        for index, (kind, source, uuid, *files) in lines
    )
    return survey.listing._replace(rows=tuple(rows), first_uncertain_index=None)


def _note_path(job_id: int) -> str:
    return f"{_NOTES}/slurm-mig-prolog.{job_id}.order"


def _as_text(listing: NodeMap) -> str:
    return "".join(
        "\t".join([row.type, row.source, row.typed_uuid, *row.files]) + "\n" for row in listing.rows
    )


def _rows_in_use(survey: Survey, job_id: int) -> str:
    notes, started = _read_notes(), _first_steps(survey)
    # An earlier job may have had the same id, as after a requeue.
    running = [note for note in notes if note.job_id in started and note.written >= started[note.job_id]]
    for note in running:
        if (note.job_id, note.uid) == (job_id, os.getuid()):
            with contextlib.suppress(OSError):
                if _ROWS.fullmatch(text := read_text(note.path)):
                    return text

    listing = _as_loaded(survey, notes)
    order, text = _order(listing), _as_text(listing)
    for note in running:
        if note.order != order and _has_changed_since(survey, note):
            raise Problem(
                f"the order of this node's devices has changed under job {note.job_id}",
                "try again when that job has ended",
            )
    with contextlib.suppress(OSError):
        path = f"{_note_path(job_id)}-{order}"
        write_atomically(path, text, durable=False)
        for note in notes:
            if note.uid == os.getuid() and note.job_id not in started and note.path != path:
                remove(note.path)
    return text


def _as_loaded(survey: Survey, notes: list[_Note]) -> NodeMap:
    # Where no slurmd runs, the next one will load the files as they are.
    changed = changed_since_loaded(survey, survey.files_read, cautious=True) or []

    def is_known(listing: NodeMap) -> bool:
        """Whether a job has had this order since slurmd read the files. Then no edit has touched it."""
        order = _order(listing)
        agreeing = [note for note in notes if note.order == order]
        if changed:
            return bool(changed_since_loaded(survey, [note.path for note in agreeing]))
        return bool(agreeing) and max(note.written for note in agreeing) > _last_edit(survey)

    if is_known(survey.listing):
        return survey.listing
    try:
        listing = _in_slurmctlds_order(survey)
    except Problem as problem:
        if changed:
            raise Problem(f"{unloaded_edit(changed[0]).cause}, and {problem.cause}", problem.cure) from None
        return survey.listing
    edited = gres_files(survey).intersection(changed)
    if edited and not is_known(listing):
        raise unloaded_edit(min(edited))
    return listing


def _in_slurmctlds_order(survey: Survey) -> NodeMap:
    """slurmctld knows the order of the Types, but not that of the devices within one."""
    if len(survey.gpu_counts) < 2:
        return survey.listing
    from ..slurm.node_record import read_node  # Only the first job after an edit needs these.
    from .in_force import as_slurmctld_counts

    return as_slurmctld_counts(survey, survey.listing, read_node(survey.slurm, survey.node))


def _has_changed_since(survey: Survey, note: _Note) -> bool:
    """Without an edit or a reload the order is still the same, whatever a user's note says."""
    return _last_edit(survey) > note.written or not changed_since_loaded(survey, [note.path])


def _last_edit(survey: Survey) -> int:
    return max(survey.machine.ctime_ns(path) or 0 for path in survey.files_read)


def _order(listing: NodeMap) -> str:
    return f"{zlib.crc32(ascii([row.files for row in listing.rows]).encode()):08x}"


def _read_notes() -> list[_Note]:
    return [
        _Note(f"{_NOTES}/{name[0]}", int(name[1]), name[2], status.st_uid, status.st_ctime_ns)
        for name, status in _entries(_NOTES, _NOTE_NAME)
    ]


def _first_steps(survey: Survey) -> dict[int, int]:
    """When each job's oldest running step began, by slurmstepd's sockets. hidepid cannot hide those."""
    spool = slurmd_path(survey, "slurmdspooldir", "/var/spool/slurmd")
    sockets = _entries(spool, re.compile(re.escape(survey.node) + r"_([0-9]{1,10})\.[0-9.]+"))
    newest_first = sorted(((status.st_mtime_ns, int(name[1])) for name, status in sockets), reverse=True)
    return {job_id: started for started, job_id in newest_first}


def _entries(directory: str, pattern: re.Pattern[str]) -> list[tuple[re.Match[str], os.stat_result]]:
    entries = []
    with contextlib.suppress(OSError):
        for name in filter(None, map(pattern.fullmatch, os.listdir(directory))):
            with contextlib.suppress(FileNotFoundError):
                entries.append((name, os.lstat(f"{directory}/{name[0]}")))
    return entries
