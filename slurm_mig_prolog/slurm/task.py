"""What Slurm tells a task about itself: its variables, and the title of its slurmstepd."""

from __future__ import annotations

import contextlib
import os
from typing import NamedTuple, Optional

from ..errors import Problem, quoted
from ..system.machine import Machine, read_text
from .syntax import number_range, whole_number

MAX_INDEX = 8191
_MAX_ANCESTORS = 64

# The contexts that a task can run in.
STEP, BATCH, INTERACTIVE, EXTERN = "step", "batch", "interactive", "extern"


class Task(NamedTuple):
    """One task's facts. Any variable but SLURM_GPUS_ON_NODE may be inherited from another job or step."""

    gpu_count: int | None = None  # SLURM_GPUS_ON_NODE: how many devices the step holds on this node
    cuda_devices: str | None = None
    step_gpus: str | None = None
    job_gpus: str | None = None
    tres_bind: str | None = None
    context: str | None = None  # None if no slurmstepd is in sight, as under hidepid
    node: str | None = None
    job_id: int | None = None
    step_id: str | None = None
    rank: int | None = None
    local_rank: int | None = None
    local_tasks: int = 1  # how many tasks of this step run on this node
    asked_format: str | None = None
    asked_spread: str | None = None
    has_share: bool = False  # holds shards or MPS
    is_uncounted_share: bool = False  # holds shards or MPS, and Slurm left SLURM_GPUS_ON_NODE unset
    is_uncounted_launcher: bool = False  # is mpirun's step, and Slurm left SLURM_GPUS_ON_NODE unset
    is_login: bool = False  # came in by ssh: pam_slurm_adopt sets SLURM_JOB_ID, and nothing else
    is_in_container: bool = False  # under Slurm's --container

    @property
    def may_hold_gpus(self) -> bool:
        return bool(self.gpu_count or self.is_uncounted_launcher)

    @property
    def has_gpu_bind(self) -> bool:
        """Whether Slurm may have given this task only a part of the step's devices, or named none.

        That is so under --gpus-per-task, --gpu-bind, --accel-bind=g and their like.
        """
        if self.tres_bind:
            # A batch job that is submitted from such a task inherits the variable.
            return self.context in (STEP, None)
        # --accel-bind=g shows only by its effect: 22.05 names fewer devices, later versions none.
        named = self.step_gpus.count(",") + 1 if self.step_gpus else 0
        return self.context == STEP and named < (self.gpu_count or 0)


def read_task(machine: Machine) -> Task:
    def number(name: str) -> int | None:
        return whole_number(machine.getenv(name) or "")

    get = machine.getenv
    job, _, step = (machine.ask("stepd", "", _nearest_title, Optional[str]) or "").partition(".")
    context = step if step in (BATCH, INTERACTIVE, EXTERN) else STEP if step[:1].isdigit() else None
    may_be_step = context in (STEP, None)
    count, tres_bind = number("SLURM_GPUS_ON_NODE"), get("SLURMD_TRES_BIND")
    binding_without_count = tres_bind if tres_bind and may_be_step and not count else ""
    # Under --gpu-bind, 22.05 leaves out the count for shards and MPS, which lie on one device there.
    # Versions that do count write "gres/gpu:".
    has_share = bool(get("SLURM_SHARDS_ON_NODE") or get("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"))
    share = binding_without_count.startswith("gpu:") and has_share
    # mpirun's step, "srun --external-launcher", holds all of the job's devices. If the job binds its
    # tasks, 26.05 neither counts nor names them, and only --mem-bind=none tells it from --gres=none.
    launcher = bool(binding_without_count) and not share and get("SLURM_MEM_BIND_TYPE") == "none"
    local_tasks = _tasks_on_node(get("SLURM_STEP_TASKS_PER_NODE") or "", number("SLURM_NODEID"))
    # The shell of salloc has the job's nodes, and a task has a rank.
    is_login = context in (None, EXTERN) and not (count or get("SLURM_PROCID") or get("SLURM_JOB_NODELIST"))
    return Task(
        gpu_count=1 if share else count or None,
        cuda_devices=get("CUDA_VISIBLE_DEVICES"),
        step_gpus=get("SLURM_STEP_GPUS"),
        job_gpus=get("SLURM_JOB_GPUS"),
        tres_bind=tres_bind,
        context=context,
        node=get("SLURMD_NODENAME"),
        # In a heterogeneous job the variable names the first component; the title names this one.
        job_id=whole_number(job) or number("SLURM_JOB_ID"),
        step_id=step or get("SLURM_STEP_ID"),
        rank=number("SLURM_PROCID"),
        local_rank=number("SLURM_LOCALID"),
        local_tasks=local_tasks if may_be_step else 1,
        asked_format=get("MIG_RESOLVE_FORMAT"),
        asked_spread=get("MIG_RESOLVE_SPREAD"),
        has_share=has_share,
        is_uncounted_share=share,
        is_uncounted_launcher=launcher,
        is_login=is_login and number("SLURM_JOB_ID") is not None,
        is_in_container=bool(get("SLURM_CONTAINER")),
    )


def _tasks_on_node(tasks_per_node: str, node_rank: int | None) -> int:
    """From a value such as "2(x3),1": two tasks on each of three nodes, then one."""
    nodes = 0
    for group in tasks_per_node.split(","):
        tasks, _, repeats = group.rstrip(")").partition("(x")
        nodes += whole_number(repeats) or 1
        if node_rank is not None and node_rank < nodes:
            return whole_number(tasks) or 1
    return 1


def parse_indices(text: str) -> list[int]:
    """GRES indices such as "0,8" or "0-13", in order, each once."""
    indices: list[int] = []
    for item in text.split(","):
        span = number_range(item)
        if span is None:
            raise Problem(f"{quoted(text)} is not a list of GRES indices", "write one like 7, 0,8 or 0-13")
        first, last = span
        if len(indices) + last - first > MAX_INDEX:
            raise Problem(f"{quoted(text)} has more than {MAX_INDEX + 1} indices", "name fewer")
        indices += range(first, last + 1)
    return list(dict.fromkeys(indices))


def step_title(command_line: str) -> str | None:
    """The "5.0" of a process titled "slurmstepd: [5.0]"; None for any other process."""
    prefix = "slurmstepd: ["
    if not command_line.startswith(prefix):
        return None
    return command_line.removeprefix(prefix)[:64].partition("]")[0].partition(" ")[0]


def _nearest_title() -> str | None:
    pid = str(os.getppid())
    with contextlib.suppress(OSError):  # We reached the top, or hidepid hides the rest.
        for _ in range(_MAX_ANCESTORS):
            if title := step_title(read_text(f"/proc/{pid}/cmdline")):
                return title
            pid = read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()[1]
    return None
