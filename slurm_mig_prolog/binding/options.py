"""Spread and Format: two ways to pass on less than a binding's full list of UUIDs."""

from __future__ import annotations

from ..errors import quoted
from ..settings import YES_OR_NO
from ..system.machine import DENIED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..nodemap.model import NodeMap, Row
    from ..settings import Settings
    from ..slurm.task import Task
    from .rules import Access, Binding

_FORMATS = {"uuid": "uuid", "index": "index"}


def shape(binding: Binding, node_map: NodeMap, task: Task, access: Access, settings: Settings) -> None:
    spread = _asked(binding, "MIG_RESOLVE_SPREAD", task.asked_spread, YES_OR_NO, "1 or 0")
    asked_format = _asked(binding, "MIG_RESOLVE_FORMAT", task.asked_format, _FORMATS, "index or uuid")

    held = binding.rows
    if (spread == "yes" if spread else settings.spread) and _shares_slices(task, held):
        row = held[(task.local_rank or 0) % len(held)]
        binding.reason += f"; spread gives local rank {task.local_rank} one of the {len(held)}"
        binding.rows, binding.value = [row], row.uuid

    # There are no rows where Slurm's AutoDetect named whole GPUs, by number already.
    if (asked_format or settings.format) == "index" and held:
        # Spread closes no device to the task, so all that it held count.
        obstacle = _why_zero_is_unsafe(held, node_map, access)
        if not obstacle:
            binding.value = "0"
            binding.reason += "; 0 can mean no other device"
        elif asked_format:
            binding.notices.append(
                f"MIG_RESOLVE_FORMAT=index is not safe here, so the UUID stays: {obstacle}"
            )


def _asked(binding: Binding, name: str, value: str | None, choices: dict[str, str], hint: str) -> str | None:
    choice = choices.get((value or "").lower())
    if value and not choice:
        binding.notices.append(f"{name}={quoted(value)} is ignored; use {hint}")
    return choice


def _shares_slices(task: Task, rows: list[Row]) -> bool:
    """A lone task, or one that Slurm gave a part of its own, keeps all that it has."""
    return (
        len(rows) == task.gpu_count
        and len(rows) > 1
        and task.local_tasks > 1
        and any(r.is_slice for r in rows)
    )


def _why_zero_is_unsafe(rows: list[Row], node_map: NodeMap, access: Access) -> str:
    """CUDA reads 0 as the first instance that it can open on the first GPU that it can open."""
    if len(rows) > 1:
        return f"the task can open {len(rows)} devices; ask for one, or use --gpus-per-task=1"
    live = [row for row in node_map.rows if not row.fault] + node_map.others
    if [row for row in live if DENIED not in [access[path] for path in row.needs]] != rows:
        return "the task can open other devices; ask your admin for ConstrainDevices=yes on every device"
    open_gpus = [minor for minor in node_map.gpu_order if access[f"/dev/nvidia{minor}"] != DENIED]
    if open_gpus[:1] != [rows[0].minor]:
        return "another GPU may come first; ask your admin to list each slice's /dev/nvidiaN in gres.conf"
    return ""
