"""Whether one job got the right device. Slurm, the kernel and CUDA tell, and not the TaskProlog."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from enum import Enum

from ...errors import quoted
from ...nodemap.model import Row
from ..devices import is_uuid
from .job_report import JobReport

_RUN_CHECK = 'run "mig-resolve check" on the node'


class Comparison(str, Enum):
    AGREES = "agrees"
    DIFFERS = "differs"
    UNCONFINED = "unconfined"  # the device cgroup denies nothing
    ABSENT = "absent"  # there is no libcuda


@dataclass(frozen=True)
class Verdict:
    """Its fields are those of selftest's JSON."""

    type: str | None
    job: int | None = None
    index: int | None = None
    granted: str | None = None
    exported: str | None = None
    distinct: bool | None = None
    cgroup: Comparison | None = None
    cuda: Comparison | None = None
    cuda_uuids: list[str] | None = None
    faults: tuple[str, ...] = ()

    def with_fault(self, fault: str | None) -> Verdict:
        return replace(self, faults=(*self.faults, fault)) if fault else self


def judge(gpu_type: str, report: JobReport, grant: list[int]) -> Verdict:
    verdict = Verdict(gpu_type or None, report.job, exported=report.exported, cuda_uuids=report.cuda_uuids)
    if len(grant) != 1:
        return verdict.with_fault(
            f"slurmctld granted {len(grant)} devices where one was asked for; look at the site's job_submit"
        )
    if report.fault or not report.has_mig:
        no_mig = "the node has no MIG slice, so the TaskProlog leaves it alone; test a MIG node"
        return replace(verdict, index=grant[0]).with_fault(report.fault or no_mig)
    device = _granted_device(report, grant[0])
    cgroup = _compare_cgroup(report, device)
    granted = device.uuid if device and not device.fault and cgroup is not Comparison.DIFFERS else None
    verdict = replace(
        verdict, index=grant[0], granted=granted, cgroup=cgroup, cuda=_compare_cuda(report, granted)
    )
    # Each of these explains the ones after it, so only the first is told.
    return verdict.with_fault(
        _hook_fault(report) or _node_map_fault(verdict, report, device) or _task_fault(verdict, report)
    )


def with_distinctness(verdicts: list[Verdict]) -> list[Verdict]:
    """For jobs that all ran at once."""
    uses = Counter(verdict.exported for verdict in verdicts)

    def marked(verdict: Verdict) -> Verdict:
        if uses[verdict.exported] == 1:
            return replace(verdict, distinct=True)
        return replace(verdict, distinct=False).with_fault(
            f"another job got {verdict.exported} too; {_RUN_CHECK}"
        )

    return [marked(verdict) if is_uuid(verdict.exported) else verdict for verdict in verdicts]


def _granted_device(report: JobReport, index: int) -> Row | None:
    if any(row.index is not None for row in report.devices):
        return next((row for row in report.devices if row.index == index), None)
    # AutoDetect has sorted the devices, so only the kernel can name the granted one. Without
    # confinement we take the task's word for it, and the other jobs and CUDA must agree.
    if report.allowed != report.devices:
        return next(iter(report.allowed), None)
    return next((row for row in report.devices if row.uuid == report.exported), None)


def _compare_cgroup(report: JobReport, device: Row | None) -> Comparison:
    if report.allowed == report.devices:
        return Comparison.UNCONFINED
    return Comparison.AGREES if report.allowed == (device,) else Comparison.DIFFERS


def _compare_cuda(report: JobReport, granted: str | None) -> Comparison | None:
    if report.cuda_uuids is None:
        return Comparison.DIFFERS if report.cuda_fault else Comparison.ABSENT
    if not granted:
        return None
    return Comparison.AGREES if report.cuda_uuids == [granted.partition("-")[2]] else Comparison.DIFFERS


def _hook_fault(report: JobReport) -> str | None:
    if not report.task_prolog:
        return (
            "the node's slurm.conf has no TaskProlog; set TaskProlog= to mig-task-prolog's full path,"
            " or use our SPANK plugin"
        )
    if report.mode != "enforce":
        return f"Mode={report.mode}, so the TaskProlog changes nothing; set Mode=enforce"
    if not is_uuid(report.exported):
        return (
            f"CUDA_VISIBLE_DEVICES is not a UUID, so {report.task_prolog} did not bind the task;"
            " have it run mig-task-prolog and pass its output on"
        )
    return None


def _node_map_fault(verdict: Verdict, report: JobReport, device: Row | None) -> str | None:
    stale = f"slurmd may run on an older gres.conf: restart it, or {_RUN_CHECK}"
    if verdict.cgroup is Comparison.DIFFERS:
        allowed = ", ".join(row.uuid or "a broken device" for row in report.allowed) or "no device"
        return f"slurmctld granted index {verdict.index}, but the cgroup allows {allowed}; {stale}"
    if not device:
        return f"the node map has no device for index {verdict.index}; {stale}"
    if device.fault:
        return f"{device.name} {device.fault}; {_RUN_CHECK}"
    if verdict.type and device.type.lower() not in ("", verdict.type.lower()):
        return f"index {verdict.index} is {verdict.type} to slurmctld, but {device.type} here; {stale}"
    return None


def _task_fault(verdict: Verdict, report: JobReport) -> str | None:
    if verdict.exported != verdict.granted:
        return f"the task got {quoted(verdict.exported or '')}, not {verdict.granted}; {_RUN_CHECK}"
    if report.cuda_fault:
        return f"{report.cuda_fault}; see whether CUDA works on the node outside Slurm"
    if verdict.cuda is Comparison.DIFFERS:
        opened = ", ".join(verdict.cuda_uuids or ()) or "no device"
        return f"CUDA opened {opened}, not {verdict.granted}; {_RUN_CHECK}"
    return None
