"""How the commands take a layout, and present it beside the hardware."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from ...admin.layout.placing import memory_units
from ...admin.layout.plan import Step, label, summary
from ...nvidia.partitions import Instance
from ..output import show
from .bars import Bar, Piece, show_bars


def layout_path(path: str) -> str:
    """An empty one comes from a shell variable that is not set."""
    if not path:
        raise argparse.ArgumentTypeError("the name is empty")
    return path


def draw_plan(steps: Sequence[Step]) -> None:
    """A bar for each GPU as it is, and one below where the layout wants it otherwise."""
    bars = []
    for step in steps:
        gpu, name = step.gpu, f"GPU {step.gpu.minor}"
        state = "now" if step.differs else "same" if step.entry else "left"
        bars.append(_bar(f"{name}  {state}", step, gpu.mig, gpu.instances))
        if step.differs:
            bars.append(_bar(f"{' ' * len(name)}  new", step, step.mig, step.slices))
    show_bars(bars)
    show()
    for step in steps:
        if step.differs:
            show(f"{step.gpu.name}: {_change(step)}")


def plan_json(steps: Sequence[Step]) -> list[dict[str, object]]:
    return [
        {
            "gpu_minor": step.gpu.minor,
            "bus_id": step.gpu.bus_id,
            "uuid": step.gpu.uuid,
            "model": step.gpu.model,
            "differs": step.differs,
            "pending_mig": step.gpu.pending,
            "live": _state_json(step.gpu.mig, step.gpu.instances),
            "layout": _state_json(step.mig, step.slices) if step.entry else None,
        }
        for step in steps
    ]


def _state_json(mig: bool | None, slices: Sequence[Instance]) -> dict[str, object]:
    return {
        "mig": mig,
        "slices": [
            {**piece._asdict(), "compute": piece.compute and [part._asdict() for part in piece.compute]}
            for piece in slices
        ],
    }


def _bar(title: str, step: Step, mig: bool | None, slices: Sequence[Instance]) -> Bar:
    total = memory_units(step.profiles) or 8
    if not mig:
        return Bar(title, total, [Piece("whole GPU", total)])
    if not step.profiles:
        return Bar(title, total, [Piece("placed once MIG is on", total)])
    pieces = [Piece(label(piece), step.profiles[piece.profile].size, piece.start) for piece in slices]
    return Bar(title, total, pieces)


def _change(step: Step) -> str:
    old, new = summary(step.gpu.mig, step.gpu.instances), summary(step.mig, step.slices)
    if bool(step.gpu.pending) != bool(step.gpu.mig):
        old += f" (MIG {'on' if step.gpu.pending else 'off'} after a reset)"
    return f"{old}, made anew" if old == new else f"{old} -> {new}"
