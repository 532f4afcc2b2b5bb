"""What a snapshot keeps of configuration files: no comments, no keys that we do not read.

Every line stays on its line number, so that messages about it stay true.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from ..dynamic.names import PAD_PARTITION
from ..slurm.files import Statement, included_name
from ..slurm.slurm_conf import CGROUP_KEYS, CLUSTER_KEYS, NODE_KEYS
from ..slurm.syntax import MAX_LINES, MAX_SETTINGS, escape, is_utf16, join_pairs, logical_lines


def _rewrite(text: str, keep: Callable[[str], str]) -> str:
    if is_utf16(text):
        return "\0"
    if text.count("\n") > MAX_LINES or text.count("=") > MAX_SETTINGS:
        return "\n" * (MAX_LINES + 1)  # A replay refuses it too.
    kept = {number: line if included_name(line) else keep(line) for number, line in logical_lines(text)}
    for number, line in enumerate(text.split("\n"), 1):
        if "\0" in line:
            kept[number] = kept.get(number, "") + "\0" * 4
    last = max((number for number, line in kept.items() if line), default=0)
    return "".join(escape(kept.get(number, "")) + "\n" for number in range(1, last + 1))


def _without_comments(text: str) -> str:
    return _rewrite(text, lambda line: line)


def _only(keys: frozenset[str], name_others: bool = False) -> Callable[[str], str]:
    def keep(line: str) -> str:
        statement = Statement("", 0, line)
        is_node = statement.first_key == "nodename"
        read = NODE_KEYS if is_node else keys
        pairs = [
            (key, value if key.lower() in read else "-")
            for key, value in statement.pairs
            if name_others or key.lower() in read
        ]
        if statement.first_key == "partitionname" and pairs and pairs[0][1] not in ("DEFAULT", PAD_PARTITION):
            pairs[0] = (pairs[0][0], "-")  # It may name a group or a project.
        return join_pairs(pairs) + (" ..." if statement.rest else "")

    return lambda text: "\ufeff" * text.startswith("\ufeff") + _rewrite(text.removeprefix("\ufeff"), keep)


REDACTORS: dict[str, Callable[[Any], Any]] = {
    "slurm.conf": _only(CLUSTER_KEYS),
    "cgroup.conf": _only(CGROUP_KEYS, name_others=True),
    "gres.conf": _without_comments,
    "settings": _without_comments,
    "limits": lambda limits: [{**limit, "owner": "a QOS"} for limit in limits],  # It may name a group.
    "layout": lambda text: re.sub(r"(?<![^\s\ufeff])#.*", "", text),
}
