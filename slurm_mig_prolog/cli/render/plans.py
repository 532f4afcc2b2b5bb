"""How the commands take a layout, show its plan, and ask whether to go on."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from ...admin.layout.live import GpuLayout
from ...admin.layout.placing import memory_units
from ...admin.layout.plan import GpuPlan, label, summary
from ...admin.reslice.steps import SlicePlan, Step
from ...errors import Problem, WrongCall
from ...nvidia.partitions import GpuInstance
from ..output import show, show_wrapped
from .bars import Bar, Segment, show_bars


def layout_path(path: str) -> str:
    """An empty one comes from a shell variable that is not set."""
    if not path:
        raise argparse.ArgumentTypeError("the name is empty")
    return path


def add_plan_options(parser: argparse.ArgumentParser, metavar: str) -> None:
    add = parser.add_argument
    add("layout", metavar=metavar, type=layout_path, help="the new layout")
    add(
        "--gres-conf",
        metavar="FILE",
        help="this node's own gres.conf, to be written (default: print the lines)",
    )
    add("--dry-run", action="store_true", help="show the plan, and change nothing")
    add("--yes", action="store_true", help="do not ask")


def require_way_to_ask(arguments: argparse.Namespace) -> None:
    if not (arguments.yes or arguments.dry_run) and (arguments.json or not os.isatty(0)):
        raise WrongCall("cannot ask without a terminal, or with --json", "add --yes or --dry-run")


def ask_to_go_on(arguments: argparse.Namespace) -> None:
    sys.stdout.flush()
    require_way_to_ask(arguments)
    try:
        agreed = arguments.yes or input("Go on? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        agreed = False
    if not agreed:
        raise Problem("nothing was changed", 'answer "yes" to go on')


def show_plan(slices: SlicePlan, steps: Sequence[Step]) -> None:
    old_gres, new_gres = slices.old_gres, slices.new_gres
    if any(plan.differs for plan in slices.gpus):
        draw_plan(slices.gpus)
    if old_gres and old_gres != new_gres:
        show_wrapped(f"old Gres={old_gres}", indent=9)
    if old_gres != new_gres:
        show_wrapped(f"new Gres={new_gres or '(known once MIG is on)'}", indent=9)
    show("The plan:")
    for number, step in enumerate(steps, 1):
        show_wrapped(f"  {number}. {step.text}", indent=5)


def show_warnings(warnings: Sequence[str]) -> None:
    for warning in warnings:
        show_wrapped(f"Warning: {warning}", indent=2)


def draw_plan(plans: Sequence[GpuPlan]) -> None:
    draw_gpus(plans)
    show()
    for plan in plans:
        if plan.differs:
            show_wrapped(f"{plan.gpu.name}: {_change(plan)}", indent=2)


def draw_gpus(plans: Sequence[GpuPlan]) -> None:
    """A bar for each GPU as it is, and one below where the layout wants it otherwise."""
    bars = []
    for plan in plans:
        gpu, name = plan.gpu, f"GPU {plan.gpu.minor}"
        state = "now" if plan.differs else "same" if plan.entry else "kept"
        bars.append(_bar(f"{name}  {state}", plan, gpu.mig, gpu.instances, gpu.is_dynamic))
        if plan.differs:
            bars.append(_bar(f"{' ' * len(name)}  new", plan, plan.mig, plan.slices, plan.is_dynamic))
    show_bars(bars)


def plan_json(plans: Sequence[GpuPlan]) -> list[dict[str, object]]:
    return [
        {
            **gpu_json(plan.gpu),
            "differs": plan.differs,
            "pending_mig": plan.gpu.pending,
            "live": _state_json(plan.gpu.mig, plan.gpu.instances, plan.gpu.is_dynamic),
            "layout": _state_json(plan.mig, plan.slices, plan.is_dynamic) if plan.entry else None,
        }
        for plan in plans
    ]


def gpu_json(gpu: GpuLayout) -> dict[str, object]:
    return {"gpu_minor": gpu.minor, "bus_id": gpu.bus_id, "uuid": gpu.uuid, "model": gpu.model}


def _state_json(mig: bool | None, slices: Sequence[GpuInstance], is_dynamic: bool) -> dict[str, object]:
    return {
        "mig": mig,
        "dynamic": is_dynamic,
        "slices": [
            {
                **instance._asdict(),
                "compute": instance.compute and [part._asdict() for part in instance.compute],
            }
            for instance in slices
        ],
    }


def _bar(title: str, plan: GpuPlan, mig: bool | None, slices: Sequence[GpuInstance], is_dynamic: bool) -> Bar:
    total = memory_units(plan.profiles) or 8
    if not mig:
        return Bar(title, total, [Segment("whole GPU", total)])
    if is_dynamic:
        return Bar(title, total, [Segment("made for each job", total)])
    if not plan.profiles:
        return Bar(title, total, [Segment("placed once MIG is on", total)])
    segments = [
        Segment(label(instance), plan.profiles[instance.profile].size, instance.start) for instance in slices
    ]
    return Bar(title, total, segments)


def _change(plan: GpuPlan) -> str:
    old = summary(plan.gpu.mig, plan.gpu.instances, plan.gpu.is_dynamic)
    new = summary(plan.mig, plan.slices, plan.is_dynamic)
    if bool(plan.gpu.pending) != bool(plan.gpu.mig):
        old += f" (MIG {'on' if plan.gpu.pending else 'off'} after a reset)"
    return f"{old}, made again" if old == new else f"{old} -> {new}"
