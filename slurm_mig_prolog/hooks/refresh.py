"""Bringing the node map in /run up to date, with the shell table and the fingerprint beside it."""

from __future__ import annotations

import contextlib
import glob
import os
import time
from typing import NamedTuple

from .. import __file__ as package_file
from .. import dynamic
from ..errors import Problem
from ..nodemap import store
from ..nodemap.in_force import Choice, choose_listing
from ..nodemap.join import Hardware
from ..nodemap.loaded_files import has_loaded
from ..nodemap.model import NodeMap, Row
from ..nodemap.survey import Survey
from ..nvidia import caps, confirming, procfs
from ..settings import PATH as SETTINGS_PATH
from ..settings import Settings
from ..slurm.daemons import running_slurmd
from ..slurm.grants import job_grant
from ..slurm.installation import Installation
from ..system.files import RUN_DIR, remove, write_atomically
from ..system.locks import only_one
from ..system.machine import Machine
from . import fingerprint
from .faults import Fault, device_fault
from .table import shell_table

TABLE = f"{RUN_DIR}/node-map.sh"
SETTINGS_STAMP = f"{RUN_DIR}/settings.stamp"  # has the settings file's time; absent if that is absent
WATCHED = f"{RUN_DIR}/watched"  # the fingerprint's patterns, one to a line
FINGERPRINT = f"{RUN_DIR}/fingerprint"  # absent while each job needs a fresh look

# Included files are added as they are read.
_SLURM_FILES = ("slurm.conf", "gres.conf", "cgroup.conf", "fake_gpus.conf")


class DriverFailed(Problem):
    """The listing is stored, so each task can ask the driver itself."""


class Refreshed(NamedTuple):
    node_map: NodeMap
    fault: Fault | None = None
    write_error: OSError | None = None  # as when /run is full


def refresh(survey: Survey, job_id: int) -> Refreshed:
    """The map in force. The driver is asked only if the devices may have changed, or one is broken."""
    # Longer than Timeout, which the Prolog before us may spend on the driver.
    with only_one("node map build", survey.settings.timeout + 5):
        stored = store.load(survey.machine, survey.node)
        if stored and _is_unchanged(survey.machine):
            return Refreshed(stored.node_map)  # Another job's Prolog has just done the work.
        remove(FINGERPRINT)
        # Everything is read after this moment, so that no change can slip in unseen.
        hardware, started = (
            fingerprint.take(fingerprint.HARDWARE, dynamic.files_of_jobs(survey.machine)),
            time.time_ns(),
        )
        settings_time = _modified(SETTINGS_PATH)
        survey = dynamic.survey_for_hook(survey.machine)
        choice = choose_listing(survey, stored.node_map if stored else None, job_id)
        built = _build(survey, choice.listing, stored, hardware, job_id)
        fault = device_fault(survey, built.node_map, built.detected)
        try:
            _write(built, survey.settings, started, settings_time)
            if not fault and _may_be_cached(choice, built) and not survey.settings.job_files:
                _write_fingerprint(survey, built.slurmd_pid, hardware, started)
        except OSError as error:
            remove(TABLE)
            if stored and stored.node_map.rows != built.node_map.rows:
                remove(store.MAP_PATH)
            return Refreshed(built.node_map, fault, error)
        return Refreshed(built.node_map, fault)


def _may_be_cached(choice: Choice, built: store.StoredMap) -> bool:
    return (
        choice.may_be_cached and not built.unconfirmed and not any(row.fault for row in built.node_map.rows)
    )


def _build(
    survey: Survey, listing: NodeMap, stored: store.StoredMap | None, hardware: str, job_id: int
) -> store.StoredMap:
    slurmd = running_slurmd(survey.machine)
    # slurmd detects the devices only when it starts, and then keeps their UUIDs.
    still_detected = stored and listing.detection and not has_loaded(survey, [store.MAP_PATH])
    detected = stored.detected if stored and still_detected else ()
    without_devices = store.StoredMap(listing, slurmd["pid"] if slurmd else None, "", detected=detected)
    if not stored:  # The driver may hang until Slurm's time for us is up.
        _write_listing(without_devices)
    try:
        node_map, unconfirmed = _with_devices(survey, listing, stored, hardware, job_id)
    except Problem as problem:
        _write_listing(without_devices)
        raise DriverFailed(problem.cause, problem.cure if problem.has_own_cure else None) from problem
    if listing.detection and not detected:
        detected = tuple(row.uuid for row in node_map.rows if row.uuid)
    return store.StoredMap(node_map, without_devices.slurmd_pid, hardware, unconfirmed, detected)


def _write_listing(without_devices: store.StoredMap) -> None:
    remove(TABLE)
    with contextlib.suppress(OSError):
        write_atomically(store.MAP_PATH, store.dumps(without_devices), durable=False)


def _with_devices(
    survey: Survey, listing: NodeMap, stored: store.StoredMap | None, hardware: str, job_id: int
) -> tuple[NodeMap, tuple[str, ...]]:
    """The listing with the driver's side, and the UUIDs in it that are still to be confirmed.

    New times in procfs mean that a slice was created again, or only that the kernel dropped its caches.
    Many sites do that after every job. So then each job confirms its own devices.
    """
    if not listing.has_mig:
        return listing, ()
    if not stored or len({fingerprint.without_procfs_times(one) for one in (stored.hardware, hardware)}) > 1:
        return _from_driver(survey.machine, survey.hardware, listing, ()), ()
    earlier, has_same_times = stored.node_map, stored.hardware == hardware
    unconfirmed = stored.unconfirmed if has_same_times else tuple(row.uuid for row in earlier.rows)
    if node_map := _from_earlier(listing, earlier):
        doubtful = [row for row in node_map.rows if row.uuid in unconfirmed and row.can_be_bound]
        own = set(doubtful).intersection(_rows_of_job(survey.slurm, node_map, job_id) if doubtful else ())
        known = [(row.uuid, row.gi, row.ci, row.profile) for row in own]
        if not known or confirming.are_unchanged(known, survey.settings.timeout):
            return node_map, tuple(row.uuid for row in doubtful if row not in own)
    return _from_driver(survey.machine, survey.hardware, listing, () if unconfirmed else earlier.rows), ()


def _rows_of_job(slurm: Installation, node_map: NodeMap, job_id: int) -> tuple[Row, ...]:
    """All of the node's, where we cannot tell."""
    try:
        grant = job_grant(slurm, job_id, node_map.node)
        if not node_map.detection:
            return node_map.at(grant)
    except Problem:
        return node_map.rows
    told = (slurm.machine.getenv("CUDA_VISIBLE_DEVICES") or "").split(",")
    named = tuple(row for row in node_map.rows if row.uuid in told)
    return named if len(named) == len(grant) else node_map.rows


def _from_earlier(listing: NodeMap, earlier: NodeMap) -> NodeMap | None:
    """None unless the earlier map has the same devices, and all of them worked."""
    seen = {row.files: row for row in earlier.rows if not row.fault}
    if not earlier.has_mig or earlier.detection != listing.detection or len(seen) != len(earlier.rows):
        return None
    rows = earlier.rows if listing.detection else listing.rows
    if sorted(row.files for row in rows) != sorted(seen):
        return None
    rows = tuple(_seen_as(row, seen[row.files]) for row in rows)
    return listing._replace(rows=rows, others=earlier.others, gpu_order=earlier.gpu_order)


def _from_driver(
    machine: Machine, hardware: Hardware, listing: NodeMap, earlier_rows: tuple[Row, ...]
) -> NodeMap:
    node_map = hardware.join(listing)
    if caps.some_gpu_is_denied(machine):
        node_map = node_map._replace(gpu_order=procfs.minors_in_pci_order(machine))
    # Under PrologFlags=RunInJob the driver shows only this job's devices. Earlier jobs have seen others.
    seen = {row.files: row for row in earlier_rows if not row.fault}
    rows = tuple(
        _seen_as(row, seen[row.files])
        if row.may_work and not row.is_unanswered and row.files in seen
        else row
        for row in node_map.rows
    )
    working = {row.needs for row in rows if not row.fault}
    return node_map._replace(
        rows=rows, others=tuple(row for row in node_map.others if row.needs not in working)
    )


def _seen_as(listed: Row, seen: Row) -> Row:
    return seen._replace(
        index=listed.index,
        type=listed.type,
        source=listed.source,
        typed_uuid=listed.typed_uuid,
        cores=listed.cores,
    )


def _write(stored: store.StoredMap, settings: Settings, started: int, settings_time: int | None) -> None:
    """The TaskProlog trusts the table only while it has the map's time."""
    write_atomically(store.MAP_PATH, store.dumps(stored), durable=False, mtime_ns=started)
    if settings_time is None:
        remove(SETTINGS_STAMP)
    else:
        write_atomically(SETTINGS_STAMP, "", durable=False, mtime_ns=settings_time)
    if table := shell_table(stored.node_map, settings):
        write_atomically(TABLE, table, durable=False, mtime_ns=started)
    else:
        remove(TABLE)


def _write_fingerprint(survey: Survey, slurmd_pid: int | None, hardware: str, started: int) -> None:
    beside = map(survey.beside_conf, _SLURM_FILES) if survey.conf_path else ()
    inputs = list(dict.fromkeys([*beside, *survey.files_read, SETTINGS_PATH]))
    # The kernel's clock for files is up to 10 ms slow.
    if any((survey.machine.ctime_ns(path) or 0) > started - 10**7 for path in inputs):
        return
    # An upgrade replaces the package's files. A restart gives slurmd another directory in /proc.
    paths = [*inputs, package_file, f"/proc/{slurmd_pid}", store.MAP_PATH, TABLE, SETTINGS_STAMP]
    patterns = list(map(glob.escape, paths))
    write_atomically(WATCHED, "".join(f"{p}\n" for p in [*patterns, *fingerprint.HARDWARE]), durable=False)
    write_atomically(FINGERPRINT, fingerprint.take([_prolog_script(), *patterns]) + hardware, durable=False)


def _is_unchanged(machine: Machine) -> bool:
    try:
        patterns = [_prolog_script(), *machine.read_trusted(WATCHED).splitlines()]
        return fingerprint.take(patterns, dynamic.files_of_jobs(machine)) == machine.read_trusted(FINGERPRINT)
    except OSError:
        return False


def _prolog_script() -> str:
    """As Slurm names it. It becomes another file when an admin moves a link to the next release."""
    return glob.escape(os.environ.get("PROLOG_SCRIPT", ""))


def _modified(path: str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return None
