"""With --gpu-bind, is the number that a task is told an index, or a position among the step's devices?

Slurm gives indices, but under --gres-flags=allow-task-sharing it gives positions, from 24.05.2 and unless
it knows UUIDs. Nothing tells a task which it has. If a step holds 1, 2 and 3, then 1 can mean 1 or 2.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..nodemap.model import Row
from ..slurm.task import Task

_BY_RANK = re.compile(r"gpu:(?:verbose,)?(per_task|single):([1-9][0-9]{0,5})(?:\+|$)", re.IGNORECASE)


def part_by_rank(task: Task, numbers: Sequence[int], held: Sequence[Row]) -> tuple[Row, ...]:
    """The task's part of the step's devices, if that is what Slurm's numbers name in either reading."""
    part = dealt_part(task, held)
    readings = ([held.index(row) for row in part], [row.index for row in part])
    return part if list(numbers) in readings else ()


def dealt_part(task: Task, held: Sequence[Row]) -> tuple[Row, ...]:
    """Slurm deals the devices out by local rank, unless some are nearer to a task's cores."""
    found = _BY_RANK.search(task.tres_bind or "")
    if not found or task.local_rank is None or len({row.cores for row in held}) != 1:
        return ()
    size = int(found[2])
    if found[1].lower() == "per_task":
        return tuple(held[task.local_rank * size :][:size])
    return (held[task.local_rank // size % len(held)],)
