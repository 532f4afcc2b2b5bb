"""The user guide's recipes under real torchrun, Open MPI and MPICH. Too large to install for every run.

python3.11 -m pip install --target /var/tmp/torch torch     # a CPU build will do
TORCH_DIR=/var/tmp/torch .venv/bin/python -m pytest tests/cluster/real_launchers.py
"""

import os

import pytest
from test_user_guide import block
from testnode import REFERENCE_TABLE as TABLE

PATH = "/tmp/recipes:/opt/mig/bin:/usr/local/bin:/usr/bin"
WORKERS = """\
import os
import torch.distributed as dist

dist.init_process_group("gloo")
dist.barrier()
os.write(1, f"worker {dist.get_rank()} has {os.environ['CUDA_VISIBLE_DEVICES']}\\n".encode())
dist.destroy_process_group()
"""


def test_each_worker_of_torchrun_gets_its_own_slice(boot):
    # This root has Python 3.11.
    cluster = boot("22.05", "v2", hooks="all", binds={"/srv/torch": os.environ["TORCH_DIR"]})
    cluster.write("/tmp/recipes/python", '#!/bin/sh\nexec python3 "$@"\n')
    cluster.write("/tmp/recipes/torchrun", '#!/bin/sh\nexec python3 -m torch.distributed.run "$@"\n')
    cluster.write("/home/user/workers.py", WORKERS)
    job = cluster.sbatch(script=block("torchrun"), env={"PATH": PATH, "PYTHONPATH": "/srv/torch"})
    lines = sorted(line for line in job.wait(timeout=300).stdout.splitlines() if line.startswith("worker "))
    assert lines == [f"worker {rank} has {uuid}" for rank, uuid in enumerate(TABLE[8:11])]


@pytest.mark.parametrize("launcher", ["mpirun.openmpi --bind-to none", "mpirun.mpich"])
def test_each_rank_of_mpirun_gets_its_own_slice(boot, launcher):
    cluster = boot("24.11", "v2", hooks="all", packages=("openmpi-bin", "mpich"))
    cluster.write("/tmp/recipes/mpirun", f'#!/bin/sh\nexec {launcher} "$@"\n')
    cluster.write("/tmp/recipes/simulation", "#!/bin/sh\nexec probe\n")
    tasks = cluster.sbatch(script=block("mpirun"), env={"PATH": PATH}).wait()
    assert sorted(task.devices for task in tasks) == sorted((uuid,) for uuid in TABLE[11:13])
