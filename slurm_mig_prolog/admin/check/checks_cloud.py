"""Cloud nodes, whose devices slurmctld must know before they are up."""

from __future__ import annotations

from ...slurm import autodetect
from .context import NodeFiles
from .finding import ERROR, Remark, Remarks
from .registry import file_check


@file_check("autodetect-cloud", ERROR, "Slurm cannot use AutoDetect on a node with State=CLOUD.")
def autodetect_cloud(node: NodeFiles) -> Remarks:
    state = node.line["state"].value if node.line and "state" in node.line else ""
    if "cloud" in state.lower() and node.wanted and autodetect.word_in(node.conf.autodetect):
        cause = (
            "slurmctld cannot use AutoDetect for a cloud node, so a job that it grants before the node has"
            " registered is told no device, and before Slurm 24.05 it does not start"
        )
        cure = 'turn AutoDetect off for this node, and list its devices with "mig-resolve gres-conf"'
        yield Remark(node.conf.autodetect_statement, cause, cure)
