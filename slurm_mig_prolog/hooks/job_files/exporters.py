"""JobFiles: the files that tell jobstats and dcgm-exporter which job is on which device."""

from __future__ import annotations

import os
from collections.abc import Iterator

from ... import dynamic
from ...errors import Problem
from ...nodemap.model import NodeMap, Row
from ...nodemap.survey import Survey
from ...nvidia import procfs
from ...slurm.grants import grant_by_name
from ...slurm.queue import listed_jobs, own_job
from ...system.child import in_child
from ...system.files import ensure_root_owned_dir
from . import claims

JOBSTATS_DIRECTORY = "/run/gpustat"


def add_job(survey: Survey, job_id: int, node_map: NodeMap) -> list[Problem]:
    """Returns the faults that cost only a part of the files. The devices are slurmctld's word,
    because the Prolog's SLURM_JOB_GPUS can hold a single Type, or another node's indices."""
    directories, faults = _directories(survey.settings.job_files)
    listed_at = claims.now()
    jobs = listed_jobs(survey.slurm, survey.node)
    live, timeout = {job.id for job in jobs}, survey.settings.timeout
    in_child(lambda: claims.sweep(directories, live, listed_at), timeout, "the job files' directory")

    job = own_job(jobs, job_id)
    rows = dynamic.slices_of_job(survey, job_id)
    if rows is None:
        rows = node_map.at(grant_by_name(survey.slurm, job.name, job_id, survey.node))
    faults += [Problem(f"{row.name} {row.fault}") for row in rows if row.fault]
    indices = {minor: index for index, minor in enumerate(procfs.minors_in_pci_order(survey.machine))}
    files = {
        os.path.join(directory, name): kind
        for directory, kind in directories.items()
        for row in rows
        if not row.fault
        for name in _names(kind, row, indices)
    }
    in_child(lambda: claims.claim(job_id, job.uid, files), timeout, "the job files' directory")
    return faults


def remove_job(job_id: int, timeout: float) -> None:
    in_child(lambda: claims.release(job_id), timeout, "the job files' directory")


def _directories(setting: tuple[str, ...]) -> tuple[dict[str, str], list[Problem]]:
    directories, faults = {}, []
    for item in setting:
        kind, _, directory = item.partition(":")
        try:
            ensure_root_owned_dir(directory or JOBSTATS_DIRECTORY)
            directories[os.path.realpath(directory or JOBSTATS_DIRECTORY)] = kind
        except Problem as problem:
            faults.append(problem)
        except OSError as error:
            faults.append(Problem(f"cannot make {error.filename}: {error.strerror}", "correct JobFiles"))
    return directories, faults


def _names(kind: str, row: Row, indices: dict[int, int]) -> Iterator[str]:
    # Before driver 470 a slice's UUID holds slashes.
    by_uuid = kind == claims.JOBSTATS and "/" not in row.uuid
    if by_uuid:
        yield row.uuid
    # Older jobstats exporters know a whole GPU only by its number.
    if row.minor in indices and not (by_uuid and row.is_slice):
        yield f"{indices[row.minor]}.{row.gi}" if row.is_slice else str(indices[row.minor])
