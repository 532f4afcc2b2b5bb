"""What the node's present files say about its live devices. We change as little of that as we can."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass

from ...errors import Problem
from ...nodemap.device_files import DeviceFiles, Unclear
from ...nodemap.join import device_files
from ...nodemap.model import Row
from ...nodemap.survey import Survey
from ...nvidia import caps
from ...slurm.gres_conf import SHARED, GresConf, Record
from ...slurm.order import wanted_counts


@dataclass(frozen=True)
class ListedDevice:
    """One device as gres.conf lists it."""

    record: Record
    files: tuple[str, ...]
    named: DeviceFiles
    device: Row | None  # None if there is no such device, or if an earlier line has it


@dataclass(frozen=True)
class PresentFiles:
    conf: GresConf
    gres: str
    counts: dict[str, int]  # of Gres=, by Type
    gpus: list[ListedDevice]
    other_resources: list[ListedDevice]  # such as Name=mig; not mps or shard, which divide a GPU line
    unreadable: str  # why we have no files to go by


def is_gpu_line(record: Record) -> bool:
    """Also where Name= is mistyped: in capitals, in odd quotes, or with a no-break space after it."""
    return bool(re.match(r"\W*gpu(?![\w-])", record.name, re.IGNORECASE))


def read_present(survey: Survey) -> PresentFiles:
    """A new node has no files, and broken ones are a reason to write new ones. Neither raises a Problem."""
    conf, gres, counts, unreadable = GresConf([], ""), "", {}, ""
    try:
        if survey.conf_path and survey.slurm_conf:
            conf = survey.gres_conf
    except Problem as problem:
        unreadable = problem.cause
    with contextlib.suppress(Problem):
        gres = survey.node_gres[0]
        counts = wanted_counts(gres)
    gpus = [record for record in conf.records if is_gpu_line(record)]
    others = [record for record in conf.records if not is_gpu_line(record) and record.name not in SHARED]
    return PresentFiles(conf, gres, counts, _listed(survey, gpus), _listed(survey, others), unreadable)


def _listed(survey: Survey, records: list[Record]) -> list[ListedDevice]:
    major = caps.caps_major(survey.machine)
    free = {(row.minor, row.gi, row.ci): row for row in survey.hardware.device_rows() if row.uuid}
    listed = []
    for record in records:
        # File= with all the files of one slice is a mistake for MultipleFiles=.
        together = device_files(survey.machine, record.paths, major)
        is_one = not isinstance(together.device(survey.instances), Unclear) and together.instances
        for files in [record.paths] if is_one or not record.paths else record.units:
            named = device_files(survey.machine, files, major)
            address = named.device(survey.instances)
            device = None if isinstance(address, Unclear) else free.pop(address, None)
            listed.append(ListedDevice(record, files, named, device))
    return listed
