"""Shards and MPS, which divide a GPU line further."""

from __future__ import annotations

from ...errors import quoted
from ...slurm import versions
from ...slurm.gres_conf import SHARED, parse_count
from ..words import release
from .context import NodeFiles
from .finding import ERROR, NOTE, Remark, Remarks
from .registry import file_check
from .repair import changed


@file_check("shared-multiple-files", ERROR, "Before 23.02.7, MultipleFiles= fails with mps or shard.")
def shared_multiple_files(node: NodeFiles) -> Remarks:
    record = next((record for record in node.records if record.multiple_files), None)
    if record and node.splits_multiple_files:
        series, fixed_in = release(node.files.version[:2]), release(versions.SHARING_TAKES_MULTIPLE_FILES)
        cause = f"with mps or shard in GresTypes, Slurm {series} counts each file of MultipleFiles= as a GPU"
        cure = f'upgrade to {fixed_in}, or take the File= lines of "mig-resolve gres-conf"'
        yield Remark(record.statement, cause, cure)


@file_check("shared-file-unlisted", ERROR, "An mps or shard line names a file that is no GPU's File=.")
def shared_file_unlisted(node: NodeFiles) -> Remarks:
    """Slurm compares each shared file with a GPU's whole list, so none ever matches MultipleFiles=."""
    shares = [record for record in node.conf.records if record.name in SHARED and record.paths]
    if not shares or node.detection or node.lacks_lines:
        return
    listed = {
        path
        for record in node.records
        if not record.multiple_files or node.splits_multiple_files
        for path in record.paths
    }
    for record in shares:
        if unknown := next((path for path in record.paths if path not in listed), None):
            cause = f"{record.name} is to share {quoted(unknown)}, which no Name=gpu line has as its File="
            yield Remark(record.statement, cause, "name such a file, or leave out File= to share all GPUs")


@file_check("shared-count", ERROR, "The mps or shard lines count less than Gres= does.")
def shared_count(node: NodeFiles) -> Remarks:
    for name in () if node.lacks_lines else SHARED:
        records = [record for record in node.conf.records if record.name == name]
        counts = [parse_count(record.statement.values.get("count", "")) for record in records]
        if counts and None not in counts:
            listed, wanted = sum(filter(None, counts)), sum(node.counts(name).values())
            if listed < wanted:
                cause = f"Gres= has {name}:{wanted} but gres.conf counts {listed}, so slurmd will not start"
                yield Remark(node.gres_place, cause, f"make them agree, or remove the Name={name} lines")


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
