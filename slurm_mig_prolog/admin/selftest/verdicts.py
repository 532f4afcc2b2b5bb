"""selftest's judgement of one job, by witnesses other than the TaskProlog: slurmctld, kernel and CUDA."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from ...errors import quoted
from .job_report import JobReport

AGREES, DIFFERS, UNCONFINED, ABSENT = "agrees", "differs", "unconfined", "absent"
_RUN_CHECK = 'run "mig-resolve check" on the node'


@dataclass
class Verdict:
    """Its fields are those of selftest's JSON."""

    type: str | None
    job: int | None = None
    index: int | None = None
    granted: str | None = None
    exported: str | None = None
    distinct: bool | None = None
    cgroup: str | None = None
    cuda: str | None = None
    cuda_uuids: list[str] | None = None
    faults: list[str] = field(default_factory=list)


def judge(gpu_type: str, said: JobReport, grant: list[int]) -> Verdict:
    verdict = Verdict(gpu_type or None, said["job"], exported=said["exported"], cuda_uuids=said["cuda"])
    verdict.faults = list(_faults(verdict, said, grant))
    return verdict


def mark_distinct(verdicts: list[Verdict]) -> None:
    """Of jobs that all ran at once."""
    uses = Counter(verdict.exported for verdict in verdicts)
    for verdict in verdicts:
        if verdict.exported and _is_uuid(verdict.exported):
            verdict.distinct = uses[verdict.exported] == 1
            if not verdict.distinct:
                verdict.faults.append(f"another job got {verdict.exported} too; {_RUN_CHECK}")


def _faults(verdict: Verdict, said: JobReport, grant: list[int]) -> Iterator[str]:
    if len(grant) != 1:
        yield f"slurmctld granted {len(grant)} devices where one was asked for; look at the site's job_submit"
        return
    verdict.index = grant[0]
    if said["fault"] or not said["has_mig"]:
        yield said["fault"] or "the node has no MIG slice, so the TaskProlog leaves it alone; test a MIG node"
        return
    doubts = list(_find_granted(verdict, said))
    if verdict.granted and verdict.cuda_uuids is not None:
        verdict.cuda = AGREES if verdict.cuda_uuids == [verdict.granted[4:]] else DIFFERS
    elif verdict.cuda_uuids is None:
        verdict.cuda = DIFFERS if said["cuda_fault"] else ABSENT

    bound = _is_uuid(verdict.exported or "")
    # Each of these explains the ones after it, so only the first is told.
    if not said["task_prolog"]:
        yield "the node's slurm.conf has no TaskProlog; set TaskProlog= to mig-task-prolog's full path"
    elif said["mode"] != "enforce":
        yield f"Mode={said['mode']}, so the TaskProlog changes nothing; set Mode=enforce"
    elif not bound:
        yield (
            f"CUDA_VISIBLE_DEVICES is not a UUID, so {said['task_prolog']} did not bind the task;"
            " have it run mig-task-prolog and pass its output on"
        )
    elif doubts:
        yield from doubts
    elif verdict.granted and verdict.exported != verdict.granted:
        yield f"the task got {quoted(verdict.exported or '')}, not {verdict.granted}; {_RUN_CHECK}"
    elif said["cuda_fault"]:
        yield f"{said['cuda_fault']}; see whether CUDA works on the node outside Slurm"
    elif verdict.cuda == DIFFERS:
        opened = ", ".join(verdict.cuda_uuids or ()) or "no device"
        yield f"CUDA opened {opened}, not {verdict.granted}; {_RUN_CHECK}"


def _find_granted(verdict: Verdict, said: JobReport) -> Iterator[str]:
    """Set the granted device, by the node map and by the kernel, and yield where they fall out."""
    devices = said["devices"]
    reached = [device for device in devices if not device["denied"]]
    confined = len(reached) < len(devices)
    mapped = [device for device in devices if device["index"] == verdict.index]
    if _autodetected(said):
        # Slurm sorted the devices itself. Unconfined, CUDA can only be held to Slurm's own value.
        mapped = reached if confined else [device for device in devices if device["uuid"] == verdict.exported]
    verdict.cgroup = UNCONFINED if not confined else AGREES if reached == mapped[:1] else DIFFERS
    stale = f"slurmd may run on an older gres.conf: restart it, or {_RUN_CHECK}"
    if verdict.cgroup == DIFFERS:
        opens = ", ".join(device["uuid"] or "a faulty row" for device in reached) or "no device"
        yield f"slurmctld granted index {verdict.index}, but the cgroup allows {opens}; {stale}"
    elif not mapped:
        yield f"the node map has no device for index {verdict.index}; {stale}"
    elif mapped[0]["fault"]:
        yield f"{mapped[0]['fault']}; {_RUN_CHECK}"
    else:
        verdict.granted = mapped[0]["uuid"]
        here = mapped[0]["type"]
        if verdict.type and here.lower() not in ("", verdict.type.lower()):
            yield f"index {verdict.index} is {verdict.type} to slurmctld, but {here} here; {stale}"


def _autodetected(said: JobReport) -> bool:
    return all(device["index"] is None for device in said["devices"])


def _is_uuid(value: str) -> bool:
    return value.startswith(("MIG-", "GPU-"))
