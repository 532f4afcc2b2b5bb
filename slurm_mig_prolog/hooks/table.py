"""The node map as a table that bin/mig-task-prolog sources, with the settings that it needs."""

from __future__ import annotations

import re
import shlex
from collections import Counter

from ..binding.model import CONTAINER_VARIABLES
from ..nodemap.model import BY_NVML, NodeMap, Row
from ..nvidia import procfs
from ..settings import Settings

VERSION = 2
_SAFE_WORD = re.compile(r"[\w./:-]+", re.ASCII)
_UNUSABLE = "-"


def shell_table(node_map: NodeMap, settings: Settings) -> str | None:
    """None for a node on which only Python can bind a task."""
    uses = Counter(path for row in node_map.rows for path in set(row.files))
    rows = [_words(row, [path for path in row.files if uses[path] == 1]) for row in node_map.rows]
    words = [node_map.node, *(word for row in rows for word in row)]
    names_uuids = node_map.detection == BY_NVML and node_map.slurm_sets_cuda
    if (node_map.detection and not names_uuids) or not all(map(_SAFE_WORD.fullmatch, words)):
        return None
    exports = list(dict.fromkeys(["CUDA_VISIBLE_DEVICES", *settings.also_export]))
    variables = {
        "mode": settings.mode,
        "exports": " ".join(exports),
        "lasting_exports": " ".join(exports[1:] if node_map.slurm_sets_cuda else exports),
        "container_exports": " ".join(name for name in CONTAINER_VARIABLES if name not in exports),
        "autodetect": _yes_no(names_uuids),
        "spread": _yes_no(settings.spread),
        "needs_python": _yes_no(settings.format != "uuid" or bool(settings.complaints)),
        "has_mig": _yes_no(node_map.has_mig),
        "confined": _yes_no(node_map.constrain_devices),
    }
    lines = [
        f"first_line='table {VERSION} of {node_map.node}'",
        *(f"{name}={shlex.quote(value)}" for name, value in variables.items()),
        *(f"row {shlex.join(row)}" for row in rows),
        f"last_line='table {VERSION} of {node_map.node}'",
    ]
    return "\n".join(lines) + "\n"


def _words(row: Row, own_files: list[str]) -> list[str]:
    """INDEX UUID OWN_FILE PROCFS_ENTRY OTHER_FILE... The shell tells a row by a file that no other has."""
    own_file = own_files[-1] if own_files else ""
    entry = "/" if row.minor is None or row.gi is None else procfs.access_file(row.minor, row.gi, row.ci)
    others = [path for path in dict.fromkeys(row.files + row.needs) if path != own_file]
    uuid = row.uuid if row.can_be_bound else _UNUSABLE
    return [uuid if row.index is None else str(row.index), uuid, own_file, entry, *others]


def _yes_no(value: bool) -> str:
    return "yes" if value else "no"
