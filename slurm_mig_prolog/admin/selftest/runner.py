"""Testing one node: start a job for each device, wait for their reports, and judge them."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Mapping

from ...errors import Problem
from ...nodemap.survey import Survey
from ...slurm.grants import grant_by_name
from ...slurm.node_record import NodeRecord, read_node
from ...system.waiting import noted_signals
from .jobs import Srun, SrunGroup
from .verdicts import Verdict, judge, with_distinctness

_MAX_JOBS = 256
_JOB_MEMORY_MIB = 1024

Progress = Callable[[str, int, int], None]  # the node, how many jobs have answered, how many there are


def run_selftest(
    survey: Survey, srun_options: Mapping[str, str | None], timeout: int, progress: Progress
) -> list[Verdict]:
    """After a signal it ends its jobs, and then the process."""
    node = _testable_node(survey)
    types = [gpu_type for gpu_type, count in node.gpus.items() for _ in range(count)]
    options = _job_options(srun_options, node, len(types), timeout)
    deadline = time.monotonic() + timeout
    # Signals wait, so that none can fall between a job's start and our record of it.
    with noted_signals() as caught, contextlib.closing(SrunGroup(survey.slurm, survey.conf_path)) as jobs:
        for gpu_type in types:
            jobs.start(gpu_type, options)
        while not caught and time.monotonic() < deadline and jobs.answers < len(types):
            progress(node.name, jobs.answers, len(types))
            jobs.read_output(0.1)
        verdicts = [] if caught else _verdicts(survey, jobs, timeout)
    if caught:
        raise SystemExit(128 + caught[0])
    return verdicts


def _testable_node(survey: Survey) -> NodeRecord:
    node = read_node(survey.slurm, survey.node)
    count = sum(node.gpus.values())
    if not count:
        raise Problem(f"slurmctld knows no GPU on {node.name}", "name a MIG node with --node")
    if count > _MAX_JOBS:
        raise Problem(f"{node.name} has {count} GPUs, and the limit is {_MAX_JOBS}", "check its Gres=")
    if node.is_out_of_service:
        cure = "resume it, inside a reservation to keep users out"
        raise Problem(f"{node.name} is {node.state}, so no job can start", cure)
    return node


def _job_options(given: Mapping[str, str | None], node: NodeRecord, count: int, timeout: int) -> list[str]:
    options = {
        **given,
        "partition": given["partition"] or (None if given["reservation"] else node.partitions),
        "nodelist": node.name,
        "time": timeout // 60 + 2,
        # Where memory is scheduled and has no default, the first job would take all of it.
        "mem": min(_JOB_MEMORY_MIB, node.memory_mib // (2 * count)),
    }
    return [f"--{name}={value}" for name, value in options.items() if value]


def _verdicts(survey: Survey, jobs: SrunGroup, timeout: int) -> list[Verdict]:
    reasons = ", ".join(jobs.waiting_reasons()) if jobs.answers < len(jobs.sruns) else ""
    late = f"the job did not report within {timeout} s" + (f" (Slurm's reason: {reasons})" if reasons else "")
    verdicts = []
    for srun in jobs.sruns:
        if srun.report and not srun.has_ended:
            grant = grant_by_name(survey.slurm, str(srun.report.job), srun.report.job, survey.node)
            verdicts.append(judge(srun.gpu_type, srun.report, grant))
        else:
            fault = (
                _why_it_ended(srun)
                if srun.has_ended
                else f"{late}; free or reserve the node, or raise --timeout"
            )
            verdicts.append(Verdict(srun.gpu_type or None, faults=(fault,)))
    return sorted(
        with_distinctness(verdicts), key=lambda verdict: (verdict.index is None, verdict.index or 0)
    )


def _why_it_ended(srun: Srun) -> str:
    """The TaskProlog's refusal, or else the first error: those after it only repeat that the task failed."""
    if srun.report:
        return "the job ended before the others had started; run selftest again"
    lines = [line for line in srun.lines if line.strip()]
    refusals = [line for line in lines if line.startswith("mig-task-prolog: ")]
    errors = [line for line in lines if "error" in line.lower()]
    return "the job failed: " + next(iter(refusals + errors + lines), "srun said nothing")[:500]
