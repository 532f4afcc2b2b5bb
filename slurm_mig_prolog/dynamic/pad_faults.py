"""Why a node's pads cannot start, as slurmctld tells it. For check."""

from __future__ import annotations

import os
from collections.abc import Iterator

from ..errors import Problem, quoted
from ..slurm.daemons import running_slurmd
from ..slurm.installation import Installation
from ..slurm.node_record import read_node
from ..slurm.slurm_conf import SlurmConf
from .accounting import CREATE_PAD_QOS
from .names import PAD_PARTITION
from .no_room import PAD_IS_MISSING, is_drained_for_a_pad
from .pads import PAD_QOS, lacks_qos, pad_options, present_pads


def pad_faults(slurm: Installation, conf: SlurmConf, node: str) -> list[Problem]:
    """None where slurmctld cannot be asked, as before slurmd starts."""

    def ask() -> list[list[str]]:
        if not running_slurmd(slurm.machine):
            return []
        return [[fault.cause, fault.cure] for fault in _faults(slurm, conf, node)]

    told: list[list[str]] = slurm.machine.ask_or([], "pad faults", node, ask, list[list[str]])
    return [Problem(*fault[:2]) for fault in told if fault]


def drain_reason(slurm: Installation, name: str) -> str:
    """Empty unless we keep the node drained, because its pads cannot start."""

    def ask() -> str:
        node = read_node(slurm, name)
        return node.reason if is_drained_for_a_pad(node) else ""

    return slurm.machine.ask("pad drain", name, ask, str) if slurm.machine.exists(PAD_IS_MISSING) else ""


def _faults(slurm: Installation, conf: SlurmConf, node: str) -> Iterator[Problem]:
    if conf.enforces_limits and _root_lacks_qos(slurm):
        yield Problem(
            f"root has no QOS {PAD_QOS}, so the limits on other jobs can stop the pads",
            f'run "{CREATE_PAD_QOS}"',
        )
    for pad in present_pads(slurm, node):
        cause = f"the pad {pad.name} cannot start ({quoted(pad.reason)[1:-1]}), so a job may find no room"
        if pad.reason.startswith(("QOS", "Assoc", "Max", "InvalidQOS")):
            move = f"scontrol update JobId={pad.name} QOS={PAD_QOS}"
            yield Problem(cause, f'run "{move}"; if it still waits, set a higher limit on that QOS')
        elif pad.reason.startswith("Partition"):
            yield Problem(cause, f'run "scontrol update PartitionName={PAD_PARTITION} State=UP"')
        elif pad.reason.startswith("JobHeld"):
            yield Problem(cause, f'run "scontrol release {pad.name}"')


def _root_lacks_qos(slurm: Installation) -> bool:
    if os.geteuid():
        return False
    try:
        slurm.run("sbatch", "--test-only", f"--qos={PAD_QOS}", *pad_options("shard:1"))
    except Problem as problem:
        return lacks_qos(problem)
    return False
