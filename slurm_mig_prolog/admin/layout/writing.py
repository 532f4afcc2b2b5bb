"""The live layout as the text of a file."""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Sequence

from ...errors import Problem, one_line
from ...nvidia.partitions import ComputeInstance, GpuInstance
from . import VERSION
from .live import GpuLayout
from .reading import DYNAMIC

_HEADER = f"""\
# The MIG layout that "mig-resolve layout apply" makes.
# To edit: leave out start and id to have them chosen, or give only counts,
# as in "slices: {{3g.40gb: 1, 1g.10gb: 4}}".
version: {VERSION}
gpus:
"""


def layout_text(gpus: Sequence[GpuLayout]) -> str:
    entries = entries_text(gpus)
    if not entries:
        raise Problem("no GPU here has a MIG mode", "there is no layout to save")
    return _HEADER + textwrap.indent(entries, "  ")


def entries_text(gpus: Sequence[GpuLayout]) -> str:
    """GPUs go by bus id: it is the same on equal nodes and, unlike a number, stays when another GPU dies."""
    lines = []
    for gpu in gpus:
        if gpu.mig is not None:
            lines.append(f'- gpu: "{gpu.bus_id}"  # {gpu.position} in nvidia-smi: {one_line(gpu.model)}')
            if gpu.is_dynamic:
                lines.append(f"  slices: {DYNAMIC}")
            else:
                lines.append(f"  slices:{'' if gpu.instances else ' []'}" if gpu.mig else "  mig: false")
            lines += [f"    {line}" for instance in gpu.instances for line in _instance_lines(instance, gpu)]
    return "".join(f"{line}\n" for line in lines)


def _instance_lines(instance: GpuInstance, gpu: GpuLayout) -> list[str]:
    # A name such as "1g.24gb+me,gfx" would end at its comma.
    profile = (
        instance.profile if re.fullmatch(r"[\w.+-]+", instance.profile) else json.dumps(instance.profile)
    )
    fields = [f"profile: {profile}", f"start: {instance.start}", f"id: {instance.id}"]
    if instance.compute == (ComputeInstance(gpu.profiles[instance.profile].compute, 0, 0),):
        return [f"- {{{', '.join(fields)}}}"]
    parts = [
        ", ".join(f"{key}: {value}" for key, value in part._asdict().items() if value is not None)
        for part in instance.compute or ()
    ]
    return [
        f"- {fields[0]}",
        *(f"  {field}" for field in fields[1:]),
        f"  compute:{'' if parts else ' []'}",
        *(f"    - {{{part}}}" for part in parts),
    ]
