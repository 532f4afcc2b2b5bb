"""What setup and reslice do for dynamic slices, besides the GPUs' own lines."""

from __future__ import annotations

import os
from collections.abc import Sequence

from ...dynamic import cli_filter
from ...dynamic.accounting import pad_qos_notes
from ...dynamic.fence import kernel_fault
from ...dynamic.gres import gres_by_node, offered_sizes
from ...dynamic.slurm_conf import partition_line, why_pads_cannot_start
from ...errors import Problem
from ...nodemap.survey import Survey
from ...slurm import versions
from ...slurm.daemons import running_slurmd
from ...slurm.gres_conf import PAD_PARTITION, SHARED, is_dynamic_type
from ...slurm.slurm_conf import SlurmConf
from ..layout.plan import GpuPlan
from ..words import fold

EXPERIMENTAL = "dynamic slices are experimental: they have not run on real cards yet"


def refuse_unfit_node(survey: Survey, gpus: Sequence[GpuPlan], old_gres: str, detected: bool) -> None:
    if not any(plan.is_dynamic for plan in gpus):
        return
    cure = "give the node fixed slices"
    if survey.conf_path and survey.slurm.version() < versions.SHARDS_SURVIVE_A_RESTART:
        raise Problem("dynamic slices need Slurm 24.11 or later", f"upgrade Slurm, or {cure}")
    if fault := kernel_fault(survey):
        raise Problem(fault.cause, f"{fault.cure}, or {cure}")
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


def cluster_gres(survey: Survey, own_gres: str) -> dict[str, str]:
    """Each GPU node's Gres=, once this node has its new one."""
    return (gres_by_node(survey.slurm_conf) if survey.conf_path else {}) | {survey.node: own_gres}


def missing_partition(survey: Survey, conf: SlurmConf, own_gres: str) -> tuple[str, str] | None:
    """The pads' line for slurm.conf, and the place of the line that it replaces, if any."""
    if not why_pads_cannot_start(conf, survey.node):
        return None
    nodes = [node for node, gres in cluster_gres(survey, own_gres).items() if offered_sizes(gres)]
    old = [
        one.statement.where for one in conf.settings.get("partitionname", []) if one.value == PAD_PARTITION
    ]
    return partition_line(fold(nodes)), old[-1] if old else ""


def filter_path(survey: Survey, own_gres_conf: str) -> str:
    """On a node that has no slurm.conf yet, it goes beside gres.conf."""
    return cli_filter.our_file(_called_filter(survey, own_gres_conf or "/etc/slurm/gres.conf"))


def _called_filter(survey: Survey, neighbour: str) -> str:
    conf = survey.slurm_conf if survey.conf_path else SlurmConf([])
    return cli_filter.called_file(conf, os.path.dirname(survey.conf_path or neighbour))


def outdated_filter(survey: Survey, own_gres: str, path: str) -> str | None:
    """The text that the file should have and has not. A node without dynamic GPUs needs no new file."""
    old = cli_filter.text_of(path)
    if not (old or offered_sizes(own_gres)):
        return None
    new = cli_filter.filter_text(cluster_gres(survey, own_gres).values())
    return None if new == old else new


def admin_notes(survey: Survey, own_gres: str, path: str) -> list[str]:
    notes = []
    if outdated_filter(survey, own_gres, path):
        notes.append(f'Save the output of "mig-resolve gres-conf --cli-filter" as {path}.')
    if not cli_filter.reaches_ours(called := _called_filter(survey, path)):
        notes.append(f"Call {path} from your own {os.path.basename(called)}, as its first lines show.")
    notes.append(
        f"Copy {path} to every machine that runs sbatch, srun or salloc, before slurm.conf has "
        "CliFilterPlugins=lua. Without it they cannot submit any job."
    )
    return notes + (pad_qos_notes(survey.slurm_conf) if survey.conf_path else [])
