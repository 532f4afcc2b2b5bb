"""Spread and Format: two ways to export less than a task's full list of UUIDs."""

from __future__ import annotations

from ..errors import quoted
from ..nodemap.model import NodeMap, Row
from ..settings import YES_OR_NO, Settings
from ..slurm.task import Task
from ..system.machine import DENIED
from .model import Access, Binding, Outcome


def with_options(
    binding: Binding, node_map: NodeMap, task: Task, access: Access, settings: Settings
) -> Binding:
    """The job's MIG_RESOLVE_SPREAD and MIG_RESOLVE_FORMAT win over the settings."""
    asked_spread = YES_OR_NO.get((task.asked_spread or "").lower())
    asked_format = (task.asked_format or "").lower()
    if task.asked_spread and not asked_spread:
        binding = _with_notice(
            binding, f"MIG_RESOLVE_SPREAD={quoted(task.asked_spread)} is ignored; use 1 or 0"
        )
    if task.asked_format and asked_format not in ("index", "uuid"):
        binding = _with_notice(
            binding, f"MIG_RESOLVE_FORMAT={quoted(task.asked_format)} is ignored; use index or uuid"
        )
        asked_format = ""

    held = binding.rows
    if (asked_spread == "yes" if asked_spread else settings.spread) and _shares_slices(task, held):
        row = held[(task.local_rank or 0) % len(held)]
        reason = f"{binding.reason}; spread gives local rank {task.local_rank} one of the {len(held)}"
        binding = binding._replace(outcome=Outcome.BOUND, reason=reason, rows=(row,), value=row.uuid)

    if (asked_format or settings.format) == "index" and held:
        # Spread closes no device to the task, so all that it held count.
        danger = _why_zero_is_unsafe(held, node_map, access)
        if not danger:
            reason = f"{binding.reason}; 0 can mean no other device"
            return binding._replace(outcome=Outcome.BOUND, reason=reason, value="0")
        if asked_format:
            return _with_notice(
                binding, f"MIG_RESOLVE_FORMAT=index is not safe here, so the UUID stays: {danger}"
            )
    return binding


def _with_notice(binding: Binding, notice: str) -> Binding:
    return binding._replace(notices=(*binding.notices, notice))


def _shares_slices(task: Task, rows: tuple[Row, ...]) -> bool:
    """A lone task, or one that Slurm gave a part of its own, keeps all that it has."""
    return 1 < len(rows) == task.gpu_count and task.local_tasks > 1 and any(row.is_slice for row in rows)


def _why_zero_is_unsafe(rows: tuple[Row, ...], node_map: NodeMap, access: Access) -> str:
    """CUDA reads 0 as the first instance that it can open on the first GPU that it can open."""
    if len(rows) > 1:
        return f"the task can open {len(rows)} devices; ask for one, or use --gpus-per-task=1"
    live = [*(row for row in node_map.rows if not row.fault), *node_map.others]
    if tuple(row for row in live if all(access[path] != DENIED for path in row.needs)) != rows:
        return "the task can open other devices; ask your admin for ConstrainDevices=yes on every device"
    open_gpus = [minor for minor in node_map.gpu_order if access[f"/dev/nvidia{minor}"] != DENIED]
    if open_gpus[:1] != [rows[0].minor]:
        return "another GPU may come first; ask your admin to list each slice's /dev/nvidiaN in gres.conf"
    return ""
