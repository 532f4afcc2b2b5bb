"""Bringing the node map in /run up to date, with the shell table and the fingerprint beside it."""

from __future__ import annotations

import glob
import os
import time

from .. import __file__ as package_file
from ..errors import Problem
from ..nodemap import store
from ..nodemap.in_force import choose_listing
from ..nodemap.model import NodeMap, Row
from ..nodemap.survey import Survey
from ..nvidia import caps, procfs
from ..settings import PATH as SETTINGS_PATH
from ..settings import read_settings
from ..slurm.daemons import running_slurmd
from ..system.files import RUN_DIR, remove, write_atomically
from ..system.locks import only_one
from ..system.machine import DENIED, REACHED, Machine
from . import fingerprint
from .table import shell_table

TABLE = f"{RUN_DIR}/node-map.sh"
SETTINGS_STAMP = f"{RUN_DIR}/settings.stamp"  # has the settings file's time; absent if that is absent
WATCHED = f"{RUN_DIR}/watched"  # the fingerprint's patterns, one to a line
FINGERPRINT = f"{RUN_DIR}/fingerprint"  # absent while each job needs a fresh look

# Included files are added as they are read.
_SLURM_FILES = ("slurm.conf", "gres.conf", "cgroup.conf", "fake_gpus.conf")


class DriverFailed(Problem):
    """The listing is stored, so each task can ask the driver itself."""


def refresh(survey: Survey, job_id: int) -> NodeMap:
    """Returns the map in force. The driver is asked only if the devices have changed, or one is broken."""
    # Longer than Timeout, which the Prolog before us may spend on the driver.
    with only_one("node map build", survey.settings.timeout + 5):
        stored = store.load(survey.machine, survey.node)
        if stored and _is_unchanged(survey):
            return stored.node_map  # Another job's Prolog has just done the work.
        remove(FINGERPRINT)
        # Everything is read after this moment, so that no change can slip in unseen.
        hardware, started = fingerprint.take(fingerprint.HARDWARE, survey.dynamic_minors), time.time_ns()
        settings_time = _modified(SETTINGS_PATH)
        survey = Survey(survey.machine, read_settings(survey.machine))
        slurmd = running_slurmd(survey.machine)
        pid = slurmd["pid"] if slurmd else None
        choice = choose_listing(survey, stored.node_map if stored else None, job_id)
        without_devices = store.dumps(store.StoredMap(choice.listing, pid, ""))
        if not stored:  # The driver may hang until Slurm's time for us is up.
            write_atomically(store.MAP_PATH, without_devices, durable=False)

        earlier = stored.node_map if stored and stored.hardware == hardware else None
        try:
            node_map = _with_devices(survey, choice.listing, earlier)
        except Problem as problem:
            remove(TABLE)
            write_atomically(store.MAP_PATH, without_devices, durable=False)
            raise DriverFailed(problem.cause, problem.cure) from None
        _write(store.StoredMap(node_map, pid, hardware), survey, started, settings_time)

        is_sound = not any(row.fault for row in node_map.rows) and not broken_devices(
            survey.machine, node_map
        )
        if choice.may_be_cached and is_sound and not survey.settings.job_files:
            _write_fingerprint(survey, pid, hardware, started)
        return node_map


def broken_devices(machine: Machine, node_map: NodeMap) -> dict[Row, str]:
    """The rows whose tasks are sure to be refused, each with the cause."""
    broken = {}
    for row in node_map.rows:
        for path in row.files:
            if (state := machine.probe(path)) not in (REACHED, DENIED):
                broken[row] = f"{row.name} lists {path}, which is {state}"
        if row.fault and not row.may_work:
            broken[row] = f"{row.name} {row.fault}"
    return broken


def _with_devices(survey: Survey, listing: NodeMap, earlier: NodeMap | None) -> NodeMap:
    """Fill in the driver's side. `earlier` is a map of the same hardware, whose answers still hold."""
    if not listing.has_mig:
        return listing
    seen = {row.files: row for row in earlier.rows if not row.fault} if earlier else {}
    if (
        earlier
        and earlier.has_mig
        and earlier.detection == listing.detection
        and len(seen) == len(earlier.rows)
    ):
        rows = earlier.rows if listing.detection else listing.rows
        if sorted(row.files for row in rows) == sorted(seen):
            rows = tuple(_seen_as(row, seen[row.files]) for row in rows)
            return listing._replace(rows=rows, others=earlier.others, gpu_order=earlier.gpu_order)
    node_map = survey.hardware.join(listing)
    if caps.some_gpu_is_denied(survey.machine):
        node_map = node_map._replace(gpu_order=procfs.minors_in_pci_order(survey.machine))
    # Under PrologFlags=RunInJob the driver shows only this job's devices. Earlier jobs have seen others.
    rows = tuple(
        _seen_as(row, seen[row.files]) if row.may_work and row.files in seen else row for row in node_map.rows
    )
    working = {row.needs for row in rows if not row.fault}
    return node_map._replace(
        rows=rows, others=tuple(row for row in node_map.others if row.needs not in working)
    )


def _seen_as(listed: Row, seen: Row) -> Row:
    return seen._replace(index=listed.index, type=listed.type, source=listed.source)


def _write(stored: store.StoredMap, survey: Survey, started: int, settings_time: int | None) -> None:
    """The TaskProlog trusts the table only while it has the map's time, and no slice is newer than that."""
    write_atomically(store.MAP_PATH, store.dumps(stored), durable=False, mtime_ns=started)
    if settings_time is None:
        remove(SETTINGS_STAMP)
    else:
        write_atomically(SETTINGS_STAMP, "", durable=False, mtime_ns=settings_time)
    if table := shell_table(stored.node_map, survey.settings):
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


def _is_unchanged(survey: Survey) -> bool:
    try:
        patterns = [_prolog_script(), *survey.machine.read_trusted(WATCHED).splitlines()]
        return fingerprint.take(patterns, survey.dynamic_minors) == survey.machine.read_trusted(FINGERPRINT)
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
