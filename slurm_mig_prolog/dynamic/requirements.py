"""What a node must be like before any of its GPUs becomes dynamic."""

from __future__ import annotations

from ..errors import Problem
from ..nodemap.survey import Survey
from ..slurm import versions
from ..slurm.daemons import running_slurmd
from ..slurm.gres_conf import SHARED
from .fence import CONFINE, UNCONFINED, kernel_fault
from .gres import offered_sizes
from .names import is_dynamic_type


def refuse_unfit_node(survey: Survey, old_gres: str, detected: bool, in_service: bool) -> None:
    """With `detected`, Slurm finds the devices itself. For a new node, setup prints what the files lack."""
    cure = "give the node fixed slices"
    if survey.conf_path and survey.slurm.version() < versions.SHARDS_SURVIVE_A_RESTART:
        raise Problem("dynamic slices need Slurm 24.11 or later", f"upgrade Slurm, or {cure}")
    if fault := kernel_fault(survey):
        raise Problem(fault.cause, f"{fault.cure}, or {cure}")
    if in_service and not survey.constrains_devices:
        raise Problem(UNCONFINED, f"first {CONFINE}")
    if detected:
        raise Problem(
            "AutoDetect cannot find dynamic GPUs", f"set AutoDetect=off for {survey.node} in gres.conf"
        )
    if (slurmd := running_slurmd(survey.machine)) and slurmd["dynamic"]:
        raise Problem("dynamic slices need a node that is in slurm.conf, not one of slurmd -Z", cure)
    records = survey.gres_conf.records if survey.conf_path else []
    has_own_shares = any(record.name in SHARED and not is_dynamic_type(record.type) for record in records)
    in_gres = not offered_sizes(old_gres) and any(
        item.split(":")[0] in SHARED for item in old_gres.split(",")
    )
    if has_own_shares or in_gres:
        raise Problem(
            f"{survey.node} has shards or MPS, which a job that asks for a dynamic size could land on",
            f"remove them from gres.conf and Gres=, or {cure}",
        )
