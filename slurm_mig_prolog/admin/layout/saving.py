"""Bringing some GPUs' entries in the saved layout up to date. All other entries and comments stay."""

from __future__ import annotations

import contextlib
import json
import os
import textwrap
from collections.abc import Collection, Sequence

from ...errors import Problem
from ...system.machine import read_text
from . import DEFAULT_PATH
from .document import in_block_style, read_document
from .live import GpuLayout
from .plan import GpuPlan, names_of, plan_working_gpus
from .reading import LayoutEntry, parse_layout
from .writing import entries_text, layout_text


def make_directory() -> None:
    directory = os.path.dirname(DEFAULT_PATH)
    if not os.path.exists(directory):
        os.mkdir(directory)
        os.chmod(directory, 0o755)  # Whatever root's umask: every task reads the settings there.


def updated_saved_layout(gpus: Sequence[GpuLayout], uuids: Collection[str]) -> str | None:
    """The new text for these GPUs' live state. None if the next boot brings that state back as it is."""
    chosen = [gpu for gpu in gpus if gpu.uuid in uuids and gpu.mig is not None]
    if not os.path.exists(DEFAULT_PATH):
        return layout_text(chosen) if chosen else None
    text = read_text(DEFAULT_PATH)
    at_boot, _ = plan_working_gpus(_parse(text), gpus, rebuild=True)
    saved = {plan.gpu.uuid for plan in at_boot if gives_live_state(plan)}
    unsaved = [gpu for gpu in chosen if gpu.uuid not in saved]
    return with_live_entries(text, unsaved) if unsaved else None


def with_live_entries(text: str, gpus: Sequence[GpuLayout]) -> str:
    old_names = {name for gpu in gpus for name in names_of(gpu)}
    wanted = {name: entry for name, entry in _meaning(text).items() if name not in old_names}
    wanted.update(_meaning(layout_text(gpus)))
    with contextlib.suppress(Problem):
        if _meaning(edited := _edited(text, gpus)) == wanted:
            return edited
    # JSON, aliases or UTF-16 cannot be edited line by line. The entries stay, but the comments are lost.
    return _edited(in_block_style(_bytes(text)), gpus)


def _edited(text: str, gpus: Sequence[GpuLayout]) -> str:
    """Each GPU's entry goes where the GPU was named, or else to the end."""
    items = read_document(DEFAULT_PATH, _bytes(text)).pairs("the layout")["gpus"].items("gpus")
    text += "" if text.endswith("\n") else "\n"
    remaining, pieces, position, indent = list(gpus), [], 0, ""
    for item, entry in zip(items, _parse(text)):
        dash = text.rfind("-", 0, item.start)
        start, end = text.rfind("\n", 0, dash) + 1, text.find("\n", item.end) + 1
        indent = " " * (dash - start)
        here = [gpu for gpu in remaining if not names_of(gpu).isdisjoint(entry.gpus)]
        others = [name for name in entry.gpus if not any(name in names_of(gpu) for gpu in here)]
        pieces.append(text[position : start if here else end])
        if here and others:
            names = item.pairs("an entry")["gpu"]
            pieces.append(text[start : names.start] + json.dumps(",".join(others)) + text[names.end : end])
        pieces.append(textwrap.indent(entries_text(here), indent))
        remaining, position = [gpu for gpu in remaining if gpu not in here], end
    return "".join(pieces) + textwrap.indent(entries_text(remaining), indent) + text[position:]


def gives_live_state(plan: GpuPlan) -> bool:
    """The places count too, since the instance ids in gres.conf follow them."""
    new, live = (
        [(one.profile, one.start, sorted(part.size for part in one.compute or ())) for one in instances]
        for instances in (plan.slices, plan.gpu.instances)
    )
    same_mode = (plan.mig, plan.is_dynamic) == (plan.gpu.mig, plan.gpu.is_dynamic)
    return plan.entry is not None and same_mode and new == live


def _meaning(text: str) -> dict[str, LayoutEntry]:
    return {name: entry._replace(where="", gpus=()) for entry in _parse(text) for name in entry.gpus}


def _parse(text: str) -> list[LayoutEntry]:
    return parse_layout(DEFAULT_PATH, _bytes(text))


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
