"""Each job's slice, as the Prolog tells it to the job's tasks. bin/mig-task-prolog reads the file too."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from ..errors import Problem, one_line
from ..nodemap.model import Row
from ..nodemap.store import devices_path
from ..nodemap.survey import Survey
from ..nvidia import caps, procfs
from ..system.files import RUN_DIR, ensure_root_owned_dir, write_atomically
from ..system.machine import DENIED, Machine
from ..system.schema import from_json, to_json
from .survey import dynamic_minors, live_slices

_REFUSED = "refused: "


def bind_job(job_id: int, uuids: Sequence[str]) -> None:
    _write(job_id, ",".join(uuids))


def refuse_job(job_id: int, refusal: Problem) -> None:
    _write(job_id, _REFUSED + to_json((refusal.cause, refusal.cure)))


def _write(job_id: int, line: str) -> None:
    ensure_root_owned_dir(RUN_DIR)
    write_atomically(devices_path(job_id), one_line(line) + "\n", durable=False)


def slices_of(survey: Survey, job_id: int) -> tuple[Row, ...]:
    """Those that bind_job was given. Raises what refuse_job was given."""
    line = survey.machine.read_trusted(devices_path(job_id)).strip()
    if line.startswith(_REFUSED):
        raise Problem(*from_json(list[str], line.removeprefix(_REFUSED)))
    uuids = line.split(",") if line else []
    rows = tuple(row for row in live_slices(survey) if row.uuid in uuids) if uuids else ()
    if len(rows) != len(uuids):
        raise Problem(f"the job's slice {line} is gone", "submit the job again")
    return rows


def files_of_jobs(machine: Machine) -> Callable[[str], bool]:
    minors = dynamic_minors(machine)
    return lambda path: _gpu_of_slice_file(path) in minors


def _gpu_of_slice_file(path: str) -> int | None:
    if entry := re.match(f"{procfs.CAPABILITIES}/gpu([0-9]+)/", path):
        return int(entry[1])
    cap = re.fullmatch(f"{caps.DIRECTORY}/nvidia-cap([0-9]+)", path)
    address = caps.cap_address(int(cap[1])) if cap else None
    return address[0] if address else None


def is_on_a_dynamic_gpu(machine: Machine, job_id: int | None) -> bool:
    """For a task. If its Prolog failed, only its cgroup tells."""
    if job_id and machine.exists(devices_path(job_id)):
        return True
    return any(machine.probe(caps.gpu_path(minor)) != DENIED for minor in dynamic_minors(machine))
