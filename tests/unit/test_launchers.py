"""Which of a task's slices mig-resolve exec gives to a rank of torchrun or mpirun."""

import pytest
from testnode import REFERENCE_TABLE as TABLE

from slurm_mig_prolog.admin.execute.launchers import spread_over_ranks

from .fakes import FakeMachine

A, B, C = TABLE[8:11]
ALL = f"{A},{B},{C}"


@pytest.mark.parametrize(
    ("variables", "value"),
    [
        ("", ALL),
        ("LOCAL_RANK=1 LOCAL_WORLD_SIZE=3", B),
        ("OMPI_COMM_WORLD_LOCAL_RANK=2 OMPI_COMM_WORLD_LOCAL_SIZE=3", C),
        ("MPI_LOCALRANKID=3 MPI_LOCALNRANKS=4", A),
        ("MV2_COMM_WORLD_LOCAL_RANK=1 MV2_COMM_WORLD_LOCAL_SIZE=2", B),
        ("LOCAL_RANK=2 LOCAL_WORLD_SIZE=3 OMPI_COMM_WORLD_LOCAL_RANK=0 OMPI_COMM_WORLD_LOCAL_SIZE=2", C),
        ("LOCAL_RANK=0 LOCAL_WORLD_SIZE=1", ALL),
        ("LOCAL_RANK=-1", ALL),
        ("LOCAL_RANK=1 LOCAL_WORLD_SIZE=3 MIG_RESOLVE_SPREAD=0", ALL),
    ],
)
def test_a_rank_gets_one_of_the_tasks_slices(variables, value):
    env = dict(word.split("=") for word in f"SLURM_GPUS_ON_NODE=3 SLURM_JOB_GPUS=8,9,10 {variables}".split())
    machine = FakeMachine(env=env, title="5.batch", settings="AlsoExport=MINE")
    exports = spread_over_ranks(machine, machine.decide()).exports
    assert (exports["CUDA_VISIBLE_DEVICES"], exports["MINE"]) == (value, value)
