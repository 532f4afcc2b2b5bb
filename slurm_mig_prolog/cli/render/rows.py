"""How the commands present a row of the node map."""

from __future__ import annotations

from ...nodemap.model import Row


def row_json(row: Row) -> dict[str, object]:
    return {
        "index": row.index,
        "type": row.type or None,
        "source": row.source or None,
        "files": list(row.files),
        "gpu_minor": row.minor,
        "gi": row.gi,
        "ci": row.ci,
        "profile": "dynamic" if row.is_dynamic else row.profile or None,
        "memory_mib": row.memory_mib,
        "uuid": row.uuid or None,
        "fault": f"{row.name} {row.fault}" if row.fault else None,
    }


def profile_text(row: Row) -> str:
    if row.is_dynamic:
        return "dynamic"
    return row.profile or ("whole GPU" if row.uuid and not row.is_slice else "")


def memory_text(row: Row) -> str:
    return "" if row.memory_mib is None else f"{row.memory_mib} MiB"
