"""Shards and MPS, which divide a GPU line further."""

from __future__ import annotations

from ..gres_conf.text import changed
from .context import NodeFiles
from .finding import NOTE, Remark, Remarks
from .registry import file_check


@file_check("mps-one-gpu", NOTE, "Without Flags=all_sharing, MPS jobs get only one GPU of a node at a time.")
def mps_one_gpu(node: NodeFiles) -> Remarks:
    records = [record for record in node.conf.records if record.name == "mps"]
    if sum(node.wanted.values()) < 2 or any("all_sharing" in record.flags for record in records):
        return
    cause = "Slurm gives MPS jobs only one of the node's GPUs at a time"
    if records:
        statement = records[0].statement
        flags = ",".join(sorted(records[0].flags - {"one_sharing"} | {"all_sharing"}))
        yield node.correction(
            statement,
            cause,
            "for all of them, add this flag to each mps line",
            changed(statement, "Flags", flags),
        )
    elif node.counts("mps"):
        yield Remark(
            node.gres_place, cause, "for all of them, give gres.conf a Name=mps line with Flags=all_sharing"
        )
