"""A slice for each rank of torchrun or mpirun. Those ranks are not Slurm's tasks, so no TaskProlog runs."""

from __future__ import annotations

from ...binding.decision import Decision
from ...binding.model import Outcome
from ...settings import YES_OR_NO
from ...slurm.syntax import whole_number
from ...system.machine import Machine

# A rank's number on its node, and how many ranks the node has. torchrun is first, as mpirun may start it.
_RANK_VARIABLES = {
    "LOCAL_RANK": "LOCAL_WORLD_SIZE",  # torchrun
    "OMPI_COMM_WORLD_LOCAL_RANK": "OMPI_COMM_WORLD_LOCAL_SIZE",  # Open MPI
    "MPI_LOCALRANKID": "MPI_LOCALNRANKS",  # MPICH and Intel MPI
    "MV2_COMM_WORLD_LOCAL_RANK": "MV2_COMM_WORLD_LOCAL_SIZE",  # MVAPICH2
}


def spread_over_ranks(machine: Machine, decision: Decision) -> Decision:
    """Choose one of the task's own slices. MIG_RESOLVE_SPREAD=0 keeps them all."""
    binding, rank = decision.binding, _local_rank(machine)
    declined = YES_OR_NO.get((decision.task.asked_spread or "").lower()) == "no"
    has_slices = len(binding.rows) > 1 and any(row.is_slice for row in binding.rows)
    if rank is None or declined or binding.refusal or not has_slices:
        return decision
    row = binding.rows[rank % len(binding.rows)]
    return decision._replace(binding=binding._replace(outcome=Outcome.BOUND, rows=(row,), value=row.uuid))


def _local_rank(machine: Machine) -> int | None:
    """None unless a launcher has started several ranks on this node."""
    for rank_name, size_name in _RANK_VARIABLES.items():
        rank = whole_number(machine.getenv(rank_name) or "")
        if rank is not None and machine.getenv(size_name) != "1":
            return rank
    return None
