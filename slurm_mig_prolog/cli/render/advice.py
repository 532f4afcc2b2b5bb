"""How the commands present the next step."""

from __future__ import annotations

from ...admin.explain.advice import NextStep
from ..output import show, show_wrapped


def show_next_step(step: NextStep) -> None:
    show("Next step")
    show_wrapped(step.text, "  ")
    if step.command:
        show(f"    {step.command}")
