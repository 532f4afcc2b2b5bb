"""Shards and MPS, which divide a GPU line further."""

from __future__ import annotations

from ...errors import quoted
from ...slurm.gres_conf import parse_count
from ..gres_conf.text import SHARED, splits_multiple_files
from .context import CheckContext
from .finding import ERROR, NOTE, Remark, Remarks, rule
from .repair import changed


@rule("shared-multiple-files", ERROR)
def shared_multiple_files(node: CheckContext) -> Remarks:
    record = next((record for record in node.records if record.multiple_files), None)
    if record and splits_multiple_files(node.survey):
        cause = "with mps or shard in GresTypes, Slurm 22.05 counts each file of MultipleFiles= as a GPU"
        yield Remark(
            record.statement, cause, 'upgrade to 23.02, or take the File= lines of "mig-resolve gres-conf"'
        )


@rule("shared-file-unlisted", ERROR)
def shared_file_unlisted(node: CheckContext) -> Remarks:
    """Slurm compares each shared file with a GPU's whole list, so none ever matches MultipleFiles=."""
    shares = [record for record in node.repaired.conf.records if record.name in SHARED and record.paths]
    if not shares or node.detection or node.repaired.lacks_lines:
        return
    listed = {
        path
        for record in node.records
        if not record.multiple_files or splits_multiple_files(node.survey)
        for path in record.paths
    }
    for record in shares:
        if unknown := next((path for path in record.paths if path not in listed), None):
            cause = f"{record.name} is to share {quoted(unknown)}, which no Name=gpu line has as its File="
            yield Remark(record.statement, cause, "name such a file, or leave out File= to share all GPUs")


@rule("shared-count", ERROR)
def shared_count(node: CheckContext) -> Remarks:
    for name in () if node.repaired.lacks_lines else SHARED:
        records = [record for record in node.repaired.conf.records if record.name == name]
        counts = [parse_count(record.statement.values.get("count", "")) for record in records]
        if counts and None not in counts:
            listed, wanted = sum(filter(None, counts)), sum(node.counts(name).values())
            if listed < wanted:
                cause = f"Gres= has {name}:{wanted} but gres.conf counts {listed}, so slurmd will not start"
                yield Remark(node.gres_place, cause, f"make them agree, or remove the Name={name} lines")


@rule("mps-one-gpu", NOTE)
def mps_one_gpu(node: CheckContext) -> Remarks:
    records = [record for record in node.repaired.conf.records if record.name == "mps"]
    if sum(node.wanted.values()) < 2 or any("all_sharing" in record.flags for record in records):
        return
    cause = "Slurm gives MPS jobs only one of the node's GPUs at a time"
    if records:
        statement = records[0].statement
        flags = ",".join(sorted(records[0].flags - {"one_sharing"} | {"all_sharing"}))
        yield Remark(
            statement,
            cause,
            "for all of them, add this flag to each mps line",
            changed(statement, "Flags", flags),
        )
    elif node.counts("mps"):
        yield Remark(
            node.gres_place, cause, "for all of them, give gres.conf a Name=mps line with Flags=all_sharing"
        )
