"""What a task's CUDA_VISIBLE_DEVICES means under AutoDetect, where the node map has no indices.

Slurm writes a UUID for a slice. For a whole GPU it writes its own index, which can count slices too.
CUDA counts in another way, so the number can name another GPU, or none.
"""

from __future__ import annotations

import math

from ..nodemap.model import BY_NVML, NodeMap, Row
from ..slurm import versions
from ..slurm.task import Task


def named_rows(node_map: NodeMap, task: Task, allowed: tuple[Row, ...] | None) -> tuple[Row, ...]:
    """The rows that Slurm named for a task; none unless we can tell all of them.

    `allowed` are the rows that the task's device cgroup allows, or None if it denies none.
    """
    if not (node_map.detection and node_map.slurm_sets_cuda and task.cuda_devices):
        return ()
    names = list(dict.fromkeys(task.cuda_devices.split(",")))
    by_name = {row.uuid: row for row in (node_map.rows if allowed is None else allowed) if row.uuid}
    if node_map.detection == BY_NVML and all(_is_detected(line, node_map) for line in node_map.slice_lines):
        numbers = [name for name in names if name.isdigit()]
        whole = [row for row in by_name.values() if _is_counted_whole_gpu(row, node_map)]
        # For a shard or MPS, Slurm writes a number even if it lies on a slice.
        if len(numbers) == len(whole) and not (task.has_share and allowed is None):
            by_name.update(zip(numbers, whole))
        elif allowed is None and not node_map.constrain_devices:
            by_name.update(_by_slurms_index(node_map))
    return tuple(by_name[name] for name in names) if by_name.keys() >= set(names) else ()


def counted_rows(node_map: NodeMap, rows: tuple[Row, ...]) -> tuple[Row, ...]:
    """Without the whole GPUs that Gres= leaves out, such as a display card. Every job can open those."""
    if node_map.detection != BY_NVML:
        return rows
    return tuple(row for row in rows if row.is_slice or row.fault or _is_counted_whole_gpu(row, node_map))


def _is_counted_whole_gpu(row: Row, node_map: NodeMap) -> bool:
    """A Type of Gres= matches each device whose name contains it."""
    name = row.model.lower().replace(" ", "_")
    return not row.is_slice and any(gpu_type.lower() in name for gpu_type in node_map.gres_types)


def _is_detected(line: Row, node_map: NodeMap) -> bool:
    """If Slurm cannot match a listed slice with a detected one, it writes a number for that slice too."""
    profile = next((row.profile for row in node_map.rows if row.needs == line.files), None)
    if profile is None:
        return False
    names = [f"{row.model} {profile}".lower().replace(" ", "_") for row in node_map.rows if row.model]
    return "" in node_map.gres_types or any(line.type.lower() in name for name in names)


def _by_slurms_index(node_map: NodeMap) -> dict[str, Row]:
    """The whole GPUs whose index is certain. None is, if Slurm leaves out some slices."""
    rows = counted_rows(node_map, node_map.rows)
    if len(rows) != len(node_map.gres_types) or any(row.minor not in node_map.gpu_order for row in rows):
        return {}
    version, orders = node_map.slurm_version, []
    if version < versions.NVML_SORTS_SLICES_LAST:
        orders.append(_in_slurms_order(rows, node_map, slices_last=False))
    if not version or version >= versions.NVML_MAY_SORT_SLICES_LAST:
        orders.append(_in_slurms_order(rows, node_map, slices_last=True))
    whole = ({row for row in at_index if not row.is_slice} for at_index in zip(*orders))
    return {str(index): gpus.pop() for index, gpus in enumerate(whole) if len(gpus) == 1}


def _in_slurms_order(rows: tuple[Row, ...], node_map: NodeMap, slices_last: bool) -> list[Row]:
    """Slurm sorts by a device's own place in its Links, and then by its files.

    A whole GPU's place is its PCI order. A slice's is its place on its GPU, if it has Links at all.
    """

    def place(row: Row) -> tuple[float, int]:
        minor = row.minor or 0
        if not row.is_slice:
            return node_map.gpu_order.index(minor), minor
        return math.inf if slices_last else [r for r in rows if r.minor == minor].index(row), minor

    return sorted(rows, key=place)
