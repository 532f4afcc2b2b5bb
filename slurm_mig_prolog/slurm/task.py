"""What Slurm tells a task about itself: its variables, and the title of its slurmstepd."""

from __future__ import annotations

import posix

from ..errors import Problem, quoted
from ..system.machine import Machine, read_text
from .syntax import number_range, whole_number

MAX_INDEX = 8191
_MAX_ANCESTORS = 64

# The contexts that a task can run in.
STEP, BATCH, INTERACTIVE, EXTERN = "step", "batch", "interactive", "extern"


class Task:
    """One task's facts, as text: the binding decides which of them to trust."""

    def __init__(self, machine: Machine) -> None:
        get = machine.getenv
        # The only variable that is never inherited from another job or step.
        self.gpu_count = whole_number(get("SLURM_GPUS_ON_NODE") or "") or None
        self.cuda_devices = get("CUDA_VISIBLE_DEVICES")
        self.step_gpus = get("SLURM_STEP_GPUS")
        self.job_gpus = get("SLURM_JOB_GPUS")
        self.tres_bind = get("SLURMD_TRES_BIND")
        self.node = get("SLURMD_NODENAME")
        self.rank = whole_number(get("SLURM_PROCID") or "")
        self.local_rank = whole_number(get("SLURM_LOCALID") or "")
        self.node_rank = whole_number(get("SLURM_NODEID") or "")
        self.tasks_per_node = get("SLURM_STEP_TASKS_PER_NODE")
        self.asked_format = get("MIG_RESOLVE_FORMAT")
        self.asked_spread = get("MIG_RESOLVE_SPREAD")

        self.title = machine.ask("stepd", "", _nearest_title, (str, None))
        job, _, step = (self.title or "").partition(".")
        # In a heterogeneous job the variable names the first component; the title names this one.
        self.job_id = whole_number(job) or whole_number(get("SLURM_JOB_ID") or "")
        self.step_id = step or get("SLURM_STEP_ID")
        self.context = step if step in (BATCH, INTERACTIVE, EXTERN) else STEP if step[:1].isdigit() else None

        # Under --gpu-bind, 22.05 leaves out the count for shards and MPS, which lie on one device there.
        # Versions that do count write "gres/gpu:".
        self.uncounted_share = (
            not self.gpu_count
            and self.bound_by_slurm
            and (self.tres_bind or "").startswith("gpu:")
            and bool(get("SLURM_SHARDS_ON_NODE") or get("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"))
        )
        if self.uncounted_share:
            self.gpu_count = 1

        # mpirun's step, "srun --external-launcher", holds all of the job's devices. Where the job binds its
        # tasks, 26.05 neither counts nor names them, and only --mem-bind=none tells it from --gres=none.
        self.uncounted_launcher = (
            not self.gpu_count and self.bound_by_slurm and get("SLURM_MEM_BIND_TYPE") == "none"
        )
        self.may_hold_gpus = bool(self.gpu_count or self.uncounted_launcher)

    @property
    def bound_by_slurm(self) -> bool:
        """Whether Slurm may have given this task only a part of the step's devices, or named none."""
        if self.tres_bind:
            # A batch job submitted from a bound task inherits the variable.
            return self.context in (STEP, None)
        # --accel-bind=g shows only by its effect: 22.05 names fewer devices, later versions none.
        named = self.step_gpus.count(",") + 1 if self.step_gpus else 0
        return self.context == STEP and named < (self.gpu_count or 0)

    @property
    def local_tasks(self) -> int:
        """How many tasks of this step run on this node, from a value such as "2(x3),1"."""
        if self.context not in (STEP, None) or self.node_rank is None:
            return 1
        nodes = 0
        for group in (self.tasks_per_node or "").split(","):
            tasks, _, repeats = group.rstrip(")").partition("(x")
            nodes += whole_number(repeats) or 1
            if self.node_rank < nodes:
                return whole_number(tasks) or 1
        return 1


def parse_indices(text: str) -> list[int]:
    """GRES indices such as "0,8" or "0-13", in order, each once."""
    indices: dict[int, None] = {}
    budget = MAX_INDEX + 1
    for item in text.split(","):
        span = number_range(item)
        if span is None:
            raise Problem(f"{quoted(text)} is not a list of GRES indices", "write one like 7, 0,8 or 0-13")
        first, last = span
        budget -= last - first + 1
        if budget < 0:
            raise Problem(f"{quoted(text)} has more than {MAX_INDEX + 1} indices", "name fewer")
        indices.update(dict.fromkeys(range(first, last + 1)))
    return list(indices)


def step_title(command_line: str) -> str | None:
    """The "5.0" of a process titled "slurmstepd: [5.0]"; None for any other process."""
    if not command_line.startswith("slurmstepd: ["):
        return None
    return command_line[13:77].partition("]")[0].partition(" ")[0]


def _nearest_title() -> str | None:
    pid = str(posix.getppid())
    try:
        for _ in range(_MAX_ANCESTORS):
            title = step_title(read_text(f"/proc/{pid}/cmdline"))
            if title:
                return title
            pid = read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()[1]
    except OSError:
        pass  # We reached the top, or hidepid hides the rest.
    return None
