"""The selftest of a resliced node. A drained node runs no job, so a reservation keeps users out instead."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ...dynamic.offers import offers_of
from ...slurm.installation import Installation
from ...slurm.node_record import read_node
from ...system.waiting import wait_for
from ..selftest.runner import Selftest

_SECONDS = 120


def is_on_trial(slurm: Installation, node: str) -> bool:
    """Our reservation stays if a run is killed during its selftest."""
    return f"ReservationName={_reservation(node)}" in slurm.show("reservation").split()


@contextlib.contextmanager
def reserved(slurm: Installation, node: str) -> Iterator[None]:
    name = f"ReservationName={_reservation(node)}"
    if not is_on_trial(slurm, node):
        terms = ("Users=root", "StartTime=now", "Duration=infinite", "Flags=ignore_jobs,overlap")
        slurm.run("scontrol", "create", "reservation", name, f"Nodes={node}", *terms)
    try:
        yield
    finally:
        # Slurm deletes no reservation that still has a job.
        wait_for(lambda: not read_node(slurm, node).used_indices, _SECONDS)
        slurm.run("scontrol", "delete", name)


def selftest_faults(slurm: Installation, node: str) -> list[str]:
    wait_for(lambda: read_node(slurm, node).takes_jobs, _SECONDS)
    record = offers_of(slurm, node)
    options = {"reservation": _reservation(node), "partition": record.partitions}
    (result,) = Selftest(slurm, options, _SECONDS, lambda *_: None).run([node])
    # A dynamic node takes jobs as soon as it registers again, and they may hold all its devices.
    if not (result.verdicts or record.used_indices):
        return [f"nothing was tested: {skipped.reason}" for skipped in result.skipped]
    return [fault for verdict in result.verdicts for fault in verdict.faults]


def _reservation(node: str) -> str:
    return f"mig-resolve-{node}"
