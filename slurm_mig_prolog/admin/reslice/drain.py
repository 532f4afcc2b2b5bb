"""The node's drain: whose it is, the wait for its jobs, and its end.

The drain's reason marks the drain as ours, and says how to go on.
"""

from __future__ import annotations

import time
from collections.abc import Callable

from ...errors import Problem, one_line, quoted
from ...slurm.drain import is_drained_for_fault
from ...slurm.installation import Installation
from ...slurm.node_record import NodeRecord, read_node
from ...slurm.queue import listed_jobs
from ..words import counted, first_of
from .jobs import MOST_NAMED, owner_and_end
from .markers import DRAINED

MARK = "mig-resolve reslice:"
_LONGEST_PAUSE = 10.0
_REMINDER_SECONDS = 600


def is_our_drain(record: NodeRecord) -> bool:
    """That of reslice, the Prolog or the health check."""
    # From some release after 22.05, slurmctld writes its complaint about GRES over any other reason.
    overwritten = record.reason.startswith("gres/") and DRAINED.read() is not None
    return record.is_out_of_service and (
        record.reason.startswith(MARK) or overwritten or is_drained_for_fault(record)
    )


def is_foreign_drain(record: NodeRecord) -> bool:
    return record.is_out_of_service and not is_our_drain(record)


def is_invalid(record: NodeRecord) -> bool:
    return "INVALID_REG" in record.state


class Drain:
    """Every change starts from a fresh look, since another admin may act at any time."""

    def __init__(self, slurm: Installation, node: str, command: str) -> None:
        self._slurm, self._node, self._command = slurm, node, command

    def record(self) -> NodeRecord:
        return read_node(self._slurm, self._node)

    def hold(self, stage: str) -> None:
        """Drain the node, or bring our reason up to date. Someone else's reason stays."""
        record = self.record()
        if not is_foreign_drain(record):
            self.claim(stage, record)
        else:
            DRAINED.remove()
            if "DOWN" in record.state and "DRAIN" not in record.state:
                # Under ReturnToService, slurmd's restart would put it in service before the check.
                self._update("State=DRAIN", f"Reason={record.reason or 'down'}")

    def claim(self, stage: str, record: NodeRecord) -> None:
        reason = one_line(f"{MARK} {stage}; go on with: {self._command}").replace('"', "'")
        self._update(*([] if "DRAIN" in record.state else ["State=DRAIN"]), f"Reason={reason}")
        DRAINED.write()

    def wait_for_jobs(self, say: Callable[[str], None], why_wait_longer: Callable[[], str]) -> None:
        """Says a line whenever the wait changes, and now and then when it does not."""
        started = said_at = time.monotonic()
        pause, said = 0.1, ""
        described: set[str] = set()
        while True:
            try:
                jobs, record = listed_jobs(self._slurm, self._node), self.record()
                longer = "" if jobs else why_wait_longer()
            except Problem as problem:
                # A wait of days must outlast a restart of slurmctld.
                jobs, text = [], f"waiting for slurmctld: {problem.cause}"
            else:
                if not record.is_out_of_service:
                    raise Problem(f"someone has resumed {self._node}", "agree with them, and run this again")
                if not jobs and not longer:
                    return
                names = first_of([job.name for job in jobs], MOST_NAMED)
                text = longer or f"waiting for {counted(len(jobs), 'job')} to end: {names}"
            now = time.monotonic()
            if text != said or now - said_at >= _REMINDER_SECONDS:
                minutes = int(now - started) // 60
                say(text + (f" ({minutes} min so far)" if minutes else ""))
                said, said_at = text, now
            for line in map(owner_and_end, jobs):
                if line not in described:
                    described.add(line)
                    say(line)
            time.sleep(pause)
            pause = min(pause * 1.2, _LONGEST_PAUSE)

    def resume(self) -> None:
        record = self.record()
        if is_our_drain(record):
            self._update("State=RESUME")
        elif record.is_out_of_service:
            DRAINED.remove()
            raise Problem(
                f"the new layout is ready, but someone else drained {self._node} ({quoted(record.reason)})",
                f'when that is settled, run "scontrol update NodeName={self._node} State=RESUME"',
            )
        DRAINED.remove()

    def _update(self, *settings: str) -> None:
        self._slurm.run("scontrol", "update", f"NodeName={self._node}", *settings)
