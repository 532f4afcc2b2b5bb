"""Type=, Flags= and Links= of the GPU lines."""

from __future__ import annotations

import re

from ...errors import quoted
from ...slurm import versions
from ...slurm.gres_conf import ENV_FLAGS, SHARED, any_flag_drops_the_default_variables
from ...slurm.order import UNTYPED
from ..gres_conf.topology import listed_cores
from ..gres_conf.type_names import PROFILE, fields_of, fits
from .checks_counts import listed_counts
from .context import CheckContext, NodeFiles
from .finding import ERROR, NOTE, WARNING, Remark, Remarks
from .registry import file_check, node_check
from .repair import changed

_LINK = re.compile(r"-[12]|[0-9]{1,3}")


@file_check("mixed-types", ERROR, "Some GPUs have a Type and some have none, which Slurm refuses.")
def mixed_types(node: NodeFiles) -> Remarks:
    if UNTYPED in node.wanted and len(node.wanted) > 1:
        yield Remark(node.gres_place, "Gres= has GPUs with and without a Type", "give every GPU a Type")
    if any(record.type for record in node.records):
        for record in node.records:
            if not record.type:
                cause = "the line has no Type, though others do"
                yield Remark(record.statement, cause, "give every GPU a Type")


@file_check("mixed-flags", ERROR, "The GPU lines have different environment flags, which Slurm refuses.")
def mixed_flags(node: NodeFiles) -> Remarks:
    """A line without Flags= inherits the first line's."""
    any_flag_counts = any_flag_drops_the_default_variables(node.files.version)
    in_force = ENV_FLAGS - {"no_gpu_env"}
    for record in node.records:
        flags, first = record.flags & ENV_FLAGS, node.records[0]
        if "no_gpu_env" in flags and len(flags) > 1:
            cause = "the line has no_gpu_env beside another such flag, so slurmd will not start"
            yield Remark(record.statement, cause, "keep one of them")
        elif flags or (record.flags and any_flag_counts):
            if record is first:
                in_force = flags
            elif flags != in_force:
                said = quoted(record.statement.values["flags"]) if not flags else ",".join(sorted(flags))
                cause = f"the line has {said}, unlike line {first.statement.line}, so slurmd will not start"
                yield Remark(record.statement, cause, "give all GPUs the same Flags=")


@file_check("bad-links", ERROR, "Links= has more entries than the node has GPUs, which Slurm refuses.")
def bad_links(node: NodeFiles) -> Remarks:
    """slurmd drops a Links= that it cannot read. slurmctld reads it only if it must tell the GPUs apart."""
    count = sum(node.wanted.values())
    is_shared = node.files.version >= versions.SHARING_READS_LINKS and any(map(node.counts, SHARED))
    if not count or not (node.is_typed or is_shared or any(map(listed_cores, node.records))):
        return
    for record in node.records:
        links = record.links
        is_kept = links.count("-1") == 1 and all(map(_LINK.fullmatch, filter(None, links)))
        if is_kept and len(links) > count:
            cause = (
                f"Links= has {len(links)} entries, but Gres= counts {count}, so Slurm will not use the node"
            )
            fix = changed(record.statement, "Links", "", ("link",))
            yield node.correction(
                record.statement, cause, "give it one entry for each GPU, or remove it", fix
            )


@file_check("letter-case", ERROR, "Two Types differ only in case, or a line says Name=GPU.")
def letter_case(node: NodeFiles) -> Remarks:
    spelling: dict[str, str] = {}
    for kind in node.wanted:
        if (first := spelling.setdefault(kind.lower(), kind)) != kind:
            cause = f"Gres= has both {quoted(first)} and {quoted(kind)}"
            yield Remark(node.gres_place, cause, "spell them alike, and add up their counts")
    for record in node.records:
        statement = record.statement
        first = spelling.setdefault(record.type.lower(), record.type)
        if record.name != "gpu":
            cause = f"Slurm takes Name={record.name} for no GPU"
            yield Remark(statement, cause, "write it in lower case", changed(statement, "Name", "gpu"))
        elif first != record.type and node.is_typed and not node.detection:
            cause = f"slurmctld counts the Type {quoted(record.type)} apart from {quoted(first)}"
            yield node.correction(statement, cause, "spell them alike", changed(statement, "Type", first))


@node_check("type-size", WARNING, "A Type names another size than its slice has.")
def type_size(node: CheckContext) -> Remarks:
    for entry in node.entries:
        kind, device, statement = entry.record.type, entry.device, entry.record.statement
        said = PROFILE.search(kind)
        if not (said and device and device.uuid) or entry.flaw or fits(kind, device):
            continue
        cause = f"the Type is {quoted(kind)}, but the device is {device.profile or 'a whole GPU'}"
        profile = fields_of("", device.profile)["profile"].replace(".", said["dot"])
        right = kind[: said.start()] + profile + kind[said.end() :]
        if not profile or len(entry.record.units) > 1:
            yield Remark(statement, cause, "give the device another Type, here and in Gres=")
        elif node.is_typed and node.wanted.get(right, 0) <= listed_counts(node)[right]:
            # The new line alone would make the node invalid.
            yield Remark(statement, cause, f"rename it to {quoted(right)} here and in Gres= together")
        else:
            yield node.correction(statement, cause, "rename it", changed(statement, "Type", right))


@file_check("dotted-type", NOTE, "A Type has a dot, so Open OnDemand's status page does not count it.")
def dotted_type(node: NodeFiles) -> Remarks:
    if dotted := next((kind for kind in node.wanted if "." in kind), None):
        cause = (
            f"Open OnDemand's status page does not count GPUs whose Type has a dot, such as {quoted(dotted)}"
        )
        cure = 'if you use it, name Types with {profile_} in "mig-resolve gres-conf --type"'
        yield Remark(node.gres_place, cause, cure)
