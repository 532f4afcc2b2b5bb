"""The exporters' job-mapping files, kept in step with each job's claim on them.

A claim is a file beside the job's map that lists the exporters' files which name the job. Those are
always written from all the claims, under one lock. So an Epilog needs no setting, no slurmctld and
no driver, and cannot undo the work of the next job's Prolog.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from typing import TypedDict

from ...system import schema
from ...system.files import RUN_DIR, remove, write_atomically
from ...system.locks import only_one
from ...system.machine import read_text

JOBSTATS, DCGM = "jobstats", "dcgm"
VERSION = 1
_LOCK_SECONDS = 60

_CLAIM_NAME = re.compile(r"job-([0-9]+)\.files")
_EXPORTERS_NAME = re.compile(r"(?:MIG|GPU)-[-0-9a-f]{36}|[0-9]{1,3}(?:\.[0-9]{1,3})?")
_EXPORTERS_TEXT = re.compile(r"(?:[0-9]{1,10}(?: [0-9]{1,10})?\n)+")


class FileClaim(TypedDict):
    version: int
    job: int
    uid: int
    since: int  # nanoseconds since boot
    files: dict[str, str]  # path -> JOBSTATS or DCGM


def now() -> int:
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


def claim(job: int, uid: int, files: dict[str, str]) -> None:
    with _locked() as claims:
        stale = _drop(claims, [job])
        claims[job] = {"version": VERSION, "job": job, "uid": uid, "since": now(), "files": files}
        write_atomically(_path(job), json.dumps(claims[job], indent=2) + "\n", durable=False)
        _write({*stale, *files}, claims)


def release(job: int) -> None:
    with _locked() as claims:
        _write(_drop(claims, [job]), claims)


def sweep(directories: Iterable[str], live: set[int], listed_at: int) -> None:
    """Clear up after missed Epilogs and reboots. `live` are the node's jobs as of `listed_at`."""
    with _locked() as claims:
        ended = [job for job, held in claims.items() if job not in live and held["since"] < listed_at]
        _write(_drop(claims, ended), claims)
        claimed = {path for held in claims.values() for path in held["files"]}
        for directory in directories:
            for name in filter(_EXPORTERS_NAME.fullmatch, os.listdir(directory)):
                path = os.path.join(directory, name)
                if path not in claimed and _names_only_ended_jobs(path, live):
                    remove(path)


def parse(text: str) -> FileClaim | None:
    """None for a claim that is damaged or of another version."""
    try:
        held: FileClaim = schema.parse(FileClaim, json.loads(text))
    except ValueError:
        return None
    is_sound = all(
        _EXPORTERS_NAME.fullmatch(os.path.basename(path)) and kind in (JOBSTATS, DCGM)
        for path, kind in held["files"].items()
    )
    return held if is_sound and held["version"] == VERSION else None


def _path(job: int) -> str:
    return f"{RUN_DIR}/job-{job}.files"


@contextlib.contextmanager
def _locked() -> Iterator[dict[int, FileClaim]]:
    with only_one("job files", _LOCK_SECONDS):
        claims = {}
        for name in filter(_CLAIM_NAME.fullmatch, os.listdir(RUN_DIR)):
            if held := parse(read_text(f"{RUN_DIR}/{name}")):
                claims[held["job"]] = held
            else:
                remove(f"{RUN_DIR}/{name}")
        yield claims


def _drop(claims: dict[int, FileClaim], jobs: list[int]) -> set[str]:
    """Returns the paths that they had claimed."""
    paths: set[str] = set()
    for job in jobs:
        if job in claims:
            paths.update(claims.pop(job)["files"])
            remove(_path(job))
    return paths


def _write(paths: set[str], claims: dict[int, FileClaim]) -> None:
    by_age = sorted(claims.values(), key=lambda held: held["since"])
    for path in sorted(paths):
        holders = [held for held in by_age if path in held["files"]]
        if not holders:
            remove(path)
            continue
        newest = holders[-1]
        if newest["files"][path] == JOBSTATS:
            text = f"{newest['job']} {newest['uid']}\n"  # It has room for one job.
        else:
            text = "".join(f"{held['job']}\n" for held in holders)
        write_atomically(path, text, durable=False)


def _names_only_ended_jobs(path: str, live: set[int]) -> bool:
    """A site's own Prolog may have written the file, for a job that still runs."""
    try:
        text = read_text(path, root_owned=True)
    except OSError:
        return False
    return bool(_EXPORTERS_TEXT.fullmatch(text)) and live.isdisjoint(
        int(line.split()[0]) for line in text.splitlines()
    )
