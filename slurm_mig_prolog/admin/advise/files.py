"""A node's advised slices as a layout file."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence

from ...errors import one_line
from ..layout import VERSION
from .cards import WHOLE, Filling, Node


def layout_text(node: Node, fillings: Sequence[Filling]) -> str | None:
    """It does not name the GPUs that the advice leaves alone. None if those are all."""
    entries = []
    for gpu, filling in zip(node.gpus, fillings):
        if gpu.position not in node.unusual:
            counts = Counter(device.profile for device in filling)
            state = "mig: false" if WHOLE in counts else f"slices: {json.dumps(counts)}"
            name = json.dumps(gpu.bus_id or gpu.uuid)
            entries.append(
                f"  - gpu: {name}  # {gpu.position} in nvidia-smi: {one_line(gpu.model)}\n    {state}\n"
            )
    header = f'# The slices that "mig-resolve layout advise" chose for {one_line(node.name)}.\n'
    return f"{header}version: {VERSION}\ngpus:\n{''.join(entries)}" if entries else None
