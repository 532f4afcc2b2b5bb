"""Testing nodes one after another: start a job for each free device, wait for the reports, judge them."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ...dynamic.offers import NodeOffers, offers_of
from ...errors import Problem
from ...slurm.grants import grant_by_name
from ...slurm.installation import Installation
from ...system.waiting import noted_signals
from ..dynamic.selftest import rounds_of, to_test
from ..nodes import choose_gpu_nodes
from .jobs import Srun, SrunGroup
from .verdicts import Verdict, judge, with_distinctness

_MAX_JOBS = 256
_JOB_MEMORY_MIB = 1024
_BEHIND_OTHERS = ("Priority", "Resources")  # reasons in squeue

Progress = Callable[[str, int, int], None]  # the node, how many jobs have answered, how many there are


@dataclass(frozen=True)
class Skipped:
    """Devices of one Type that were not tested."""

    type: str | None
    count: int
    reason: str


@dataclass(frozen=True)
class NodeResult:
    node: str
    verdicts: list[Verdict]
    skipped: list[Skipped]

    @property
    def failures(self) -> int:
        return sum(bool(verdict.faults) for verdict in self.verdicts)


def have_passed(results: list[NodeResult]) -> bool:
    """A run that tested nothing has not passed."""
    return any(result.verdicts for result in results) and not any(result.failures for result in results)


def nodes_to_test(
    nodes: Mapping[str, NodeOffers], this_node: str, partition: str | None, nodelist: str | None
) -> list[str]:
    """A partition alone means all its nodes, except on one of them: there it only says where the jobs go."""
    if nodelist is None:
        own = nodes.get(this_node)
        if partition is None and own is None:
            raise Problem(
                f"this machine, {this_node}, is not a node", "name nodes with --nodelist or --partition"
            )
        names = set((partition or "").split(","))
        members = [node for node in nodes.values() if node.partition_names & names]
        if partition is None or (own and own.gpus and (own in members or not members)):
            nodelist, partition = this_node, None
    chosen = choose_gpu_nodes(nodes, partition, nodelist)
    if not chosen:
        where = (f" on {nodelist}" if nodelist else "") + (f" in partition {partition}" if partition else "")
        raise Problem(f"slurmctld knows no GPU{where}", "name a MIG node with --nodelist")
    return [node.name for node in chosen]


@dataclass(frozen=True)
class Selftest:
    slurm: Installation
    srun_options: Mapping[str, str | None]
    timeout: int
    progress: Progress

    def run(self, nodes: list[str]) -> list[NodeResult]:
        """After a signal it ends its jobs, and then the process."""
        return [self._test(offers_of(self.slurm, name), needs_mig=len(nodes) == 1) for name in nodes]

    def _test(self, node: NodeOffers, needs_mig: bool) -> NodeResult:
        if reason := _why_untestable(node):
            return NodeResult(node.name, [], _skipped(to_test(node, node.offered_gpus), reason))
        verdicts, has_mig = [], True
        for types in rounds_of(node):
            if types := types[: 0 if node.is_full else node.free_cpus]:
                more, has_mig = self._run_jobs(node, types)
                verdicts += more
        if not (has_mig or needs_mig):
            return NodeResult(node.name, [], _skipped(Counter(node.gpus), "the node has no MIG slice"))
        drained = node.drained_gpus & Counter(node.offered_gpus)
        busy = to_test(node, node.offered_gpus) - to_test(node, node.unused_gpus) - drained
        untested = to_test(node, node.unused_gpus) - Counter(verdict.type or "" for verdict in verdicts)
        skipped = _skipped(busy, "in use by other jobs") + _skipped(untested, "the node is busy or reserved")
        return NodeResult(node.name, verdicts, skipped + _skipped(drained, "drained"))

    def _run_jobs(self, node: NodeOffers, types: list[str]) -> tuple[list[Verdict], bool]:
        """The verdicts, and whether the node may have slices."""
        options, deadline = self._job_options(node, len(types)), time.monotonic() + self.timeout
        jobs = SrunGroup(self.slurm)
        # Signals wait, so that none can fall between a job's start and our record of it.
        with noted_signals() as caught, contextlib.closing(jobs):
            for gpu_type in types:
                jobs.start(gpu_type, options)
            while not caught and time.monotonic() < deadline and jobs.answers < len(types):
                self.progress(node.name, jobs.answers, len(types))
                jobs.read_output(0.1)
            verdicts = [] if caught else self._verdicts(node.name, jobs)
        if caught:
            raise SystemExit(128 + caught[0])
        return verdicts, all(srun.report.has_mig for srun in jobs.sruns if srun.report)

    def _job_options(self, node: NodeOffers, count: int) -> list[str]:
        given = self.srun_options
        options = {
            **given,
            "partition": given["partition"] or (None if given["reservation"] else node.partitions),
            "nodelist": node.name,
            "time": self.timeout // 60 + 2,
            # Where memory is scheduled and has no default, the first job would take all of it.
            "mem": max(1, min(_JOB_MEMORY_MIB, node.free_memory_mib // (2 * count))),
        }
        return [f"--{name}={value}" for name, value in options.items() if value]

    def _verdicts(self, node: str, jobs: SrunGroup) -> list[Verdict]:
        verdicts = []
        for srun in jobs.sruns:
            if srun.has_ended:
                verdicts.append(Verdict(srun.gpu_type or None, faults=(_why_it_ended(srun),)))
            elif srun.report:
                grant = grant_by_name(self.slurm, str(srun.report.job), srun.report.job, node)
                verdicts.append(judge(srun.gpu_type, srun.report, grant))
        if jobs.answers < len(jobs.sruns):
            verdicts += self._late_verdicts(node, jobs)
        return sorted(with_distinctness(verdicts), key=lambda v: (v.index is None, v.index or 0))

    def _late_verdicts(self, name: str, jobs: SrunGroup) -> list[Verdict]:
        """A job that still waits has not failed if other jobs, or a reservation, have taken its place."""
        node, waiting = offers_of(self.slurm, name), jobs.waiting()
        is_closed = node.is_full or (node.is_reserved and not self.srun_options["reservation"])
        late = Counter(srun.gpu_type for srun in jobs.sruns if not srun.has_answered)
        late -= Counter(
            kind
            for kind, reason in waiting
            if is_closed or reason in _BEHIND_OTHERS or not node.unused_gpus.get(kind)
        )
        reasons = ", ".join(sorted({reason for _, reason in waiting}))
        fault = f"the job did not report within {self.timeout} s"
        fault += f" (Slurm's reason: {reasons})" if reasons else ""
        fault += "; reserve the node, or raise --timeout"
        return [Verdict(gpu_type or None, faults=(fault,)) for gpu_type in late.elements()]


def _why_untestable(node: NodeOffers) -> str | None:
    if not node.takes_jobs:
        return f"the node is {node.state}; resume it, inside a reservation to keep users out"
    if sum(node.gpus.values()) > _MAX_JOBS:
        return f"the node has more than {_MAX_JOBS} GPUs; check its Gres="
    return None


def _skipped(counts: Counter[str], reason: str) -> list[Skipped]:
    return [Skipped(gpu_type or None, count, reason) for gpu_type, count in counts.items() if count]


def _why_it_ended(srun: Srun) -> str:
    """The TaskProlog's refusal, or else the first error: those after it only repeat that the task failed."""
    if srun.report:
        return "the job ended before the others had started; run selftest again"
    lines = [line for line in srun.lines if line.strip()]
    refusals = [line for line in lines if line.startswith("mig-task-prolog: ")]
    errors = [line for line in lines if "error" in line.lower()]
    return "the job failed: " + next(iter(refusals + errors + lines), "srun said nothing")[:500]
