"""Draining a node for a fault, and lifting that drain. The reason's first word marks it as ours."""

from __future__ import annotations

from ..errors import one_line
from .installation import Installation
from .node_record import NodeRecord, read_node

PROLOG, HEALTH_CHECK = "mig-prolog", "mig-health-check"


def is_drained_for_fault(node: NodeRecord) -> bool:
    return "DRAIN" in node.flags and node.reason.startswith((f"{PROLOG}: ", f"{HEALTH_CHECK}: "))


def drain(slurm: Installation, node: str, program: str, cause: str, cure: str) -> bool:
    """False if the node is already out of service. Its reason then stays, since it may be someone else's."""
    if read_node(slurm, node).is_out_of_service:
        return False
    reason = f"{program}: {_reason_text(cause, cure)}"
    slurm.run("scontrol", "update", f"NodeName={node}", "State=DRAIN", f"Reason={reason}")
    return True


def update_reason(slurm: Installation, node: NodeRecord, cause: str, cure: str) -> None:
    """One repair can uncover the next fault: a driver that is loaded again has no slices."""
    text = _reason_text(cause, cure)
    if text != node.reason.partition(": ")[2] and read_node(slurm, node.name).reason == node.reason:
        slurm.run(
            "scontrol", "update", f"NodeName={node.name}", "State=DRAIN", f"Reason={HEALTH_CHECK}: {text}"
        )


def _reason_text(cause: str, cure: str) -> str:
    # scontrol drops a quote at either end of a reason, so the commands in it get backquotes.
    return one_line(f"{cause}; {cure}").replace('"', "`")


def lift(slurm: Installation, node: NodeRecord) -> bool:
    """False if the reason is no longer that of `node`: someone has drained it for their own."""
    if read_node(slurm, node.name).reason != node.reason:
        return False
    slurm.run("scontrol", "update", f"NodeName={node.name}", "State=UNDRAIN")
    return True
