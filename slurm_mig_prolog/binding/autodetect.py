"""What a task's CUDA_VISIBLE_DEVICES means under AutoDetect, where the node map has no indices.

Slurm writes a UUID for a slice. For a whole GPU it writes its own index, which counts the slices before
it too. CUDA does not count those, so the number can name another GPU, or none.
"""

from __future__ import annotations

from ..nodemap.model import BY_NVML, NodeMap, Row
from ..slurm.task import Task


def named_rows(node_map: NodeMap, task: Task, allowed: tuple[Row, ...] | None) -> tuple[Row, ...]:
    """The rows that Slurm named for a task; none unless we can tell all of them.

    `allowed` are the rows that the task's device cgroup allows, or None if it denies none.
    """
    if not (node_map.detection and node_map.slurm_sets_cuda and task.cuda_devices):
        return ()
    names = list(dict.fromkeys(task.cuda_devices.split(",")))
    by_name = {row.uuid: row for row in (node_map.rows if allowed is None else allowed) if row.uuid}
    if node_map.detection == BY_NVML:
        numbers = [name for name in names if name.isdigit()]
        whole = [row for row in by_name.values() if _is_counted_whole_gpu(row, node_map)]
        if len(numbers) == len(whole):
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


def _by_slurms_index(node_map: NodeMap) -> dict[str, Row]:
    """The whole GPUs. Slurm sorts the devices in their GPUs' PCI order. Empty if it leaves out some."""
    rows = counted_rows(node_map, node_map.rows)
    place = {minor: place for place, minor in enumerate(node_map.gpu_order)}
    if len(rows) != len(node_map.gres_types) or any(row.minor not in place for row in rows):
        return {}
    in_order = sorted(rows, key=lambda row: place[row.minor or 0])
    return {str(index): row for index, row in enumerate(in_order) if not row.is_slice}
