"""The differences that need no hardware: what Slurm refuses in the lines' other keys, and in Gres=."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ...errors import Problem, quoted
from ...slurm import versions
from ...slurm.gres_conf import ENV_FLAGS, SHARED, Record, any_flag_drops_the_default_variables, parse_count
from ...slurm.order import UNTYPED, wanted_counts
from ..words import release
from .model import Difference, GresFiles, Kind
from .text import counts_in, without
from .topology import slurm_takes_cores
from .type_names import can_be_asked_for, without_collisions

_LINK = re.compile(r"-[12]|[0-9]{1,3}")


def line_differences(files: GresFiles) -> Iterator[Difference]:
    for rule in (_syntax, _fileless, _types, _flags, _links, _cores, _uuids, _shares):
        yield from rule(files)


def _syntax(files: GresFiles) -> Iterator[Difference]:
    for fault in files.conf.faults:
        yield Difference(Kind.SYNTAX, fault.cause, fault.cure)
    unused = () if files.is_typed else ("type",)
    for line in files.mistyped:
        if line.is_refused or without(line.pieces[0].pairs, *unused) != without(
            line.statement.pairs, *unused
        ):
            yield Difference(
                Kind.SYNTAX, f"{line.statement.where}: Slurm cannot read the line as it is meant"
            )
    try:
        wanted_counts(files.gres)
    except Problem as problem:
        yield Difference(Kind.BAD_GRES, problem.cause, problem.cure)


def _fileless(files: GresFiles) -> Iterator[Difference]:
    for name in ("gpu", *SHARED):
        records = [record for record in files.conf.records if record.name == name]
        fileless = [record for record in records if not record.paths]
        if name in files.gres_types and fileless and len(records) > 1:
            if len(fileless) < len(records):
                cause = f"the line has no File=, though other Name={name} lines do, so slurmd will not start"
                yield Difference(Kind.BAD_RECORD, cause, "give all of them files, or none", fileless[0])
            elif not any(record.type for record in records):
                cause = f"this is a second Name={name} line without Type= or File=, so slurmd will not start"
                yield Difference(Kind.BAD_RECORD, cause, "keep one of them", records[1])


def _types(files: GresFiles) -> Iterator[Difference]:
    if UNTYPED in files.wanted and len(files.wanted) > 1:
        yield Difference(Kind.MIXED_TYPES, "Gres= has GPUs with and without a Type", "give every GPU a Type")
    for kind in files.wanted:
        if not can_be_asked_for(kind):
            yield Difference(Kind.BAD_GRES, f"no job can ask for the Type {quoted(kind)}", "rename it")
        if (first := files.spelling[kind.lower()]) != kind:
            cause = f"Gres= has both {quoted(first)} and {quoted(kind)}"
            yield Difference(Kind.LETTER_CASE, cause, "spell them alike, and add up their counts")
    for kind, other in without_collisions(files.wanted, files.cluster_types).items():
        if other != kind:
            yield Difference(Kind.TYPE_COLLISION, f"Slurm takes the Type {quoted(kind)} for another one")
    has_types = any(record.type for record in files.records)
    for record in files.records:
        first = files.spelling[record.type.lower()]
        if has_types and not record.type:
            cause = "the line has no Type, though others do"
            yield Difference(Kind.MIXED_TYPES, cause, "give every GPU a Type", record)
        if record.name != "gpu" and (record.paths or not files.detection):
            cause = f"Slurm takes Name={record.name[:100]} for no GPU"
            yield Difference(Kind.LETTER_CASE, cause, "write Name=gpu, in lower case", record)
        elif first != record.type and files.is_typed:
            cause = f"slurmctld counts the Type {quoted(record.type)} apart from {quoted(first)}"
            yield Difference(Kind.LETTER_CASE, cause, "spell them alike", record)


def _flags(files: GresFiles) -> Iterator[Difference]:
    """A line without Flags= inherits the first line's, if Slurm knows any of those."""
    any_flag_counts = any_flag_drops_the_default_variables(files.version)
    compared = ENV_FLAGS | {"one_sharing", "explicit"} if any_flag_counts else ENV_FLAGS
    in_force = by_default = ENV_FLAGS - {"no_gpu_env"}
    for record in files.records:
        flags, first = record.flags & compared, files.records[0]
        sets_variables = flags or (record.flags and any_flag_counts)
        if sets_variables and record is first:
            in_force, source = flags, record
        elif record is first or not (record.flags or in_force or "countonly" in first.flags):
            in_force, source = by_default, record
        if "no_gpu_env" in flags and len(flags & ENV_FLAGS) > 1:
            cause = "the line has no_gpu_env beside another such flag, so slurmd will not start"
            yield Difference(Kind.MIXED_FLAGS, cause, "keep one of them", record)
        elif sets_variables and flags != in_force:
            said = ",".join(sorted(flags)) or quoted(record.statement.values["flags"])
            cause = f"the line has {said}, unlike line {source.statement.line}, so slurmd will not start"
            yield Difference(Kind.MIXED_FLAGS, cause, "give all GPUs the same Flags=", record)
        elif "countonly" in record.flags and files.named_by(record.paths).addresses:
            cause = "with Flags=CountOnly, Slurm tells no job which GPU it has"
            yield Difference(Kind.COUNT_ONLY, cause, "remove that flag", record)


def _links(files: GresFiles) -> Iterator[Difference]:
    """slurmd drops a Links= that it cannot read. slurmctld reads it only if it must tell the GPUs apart."""
    count = sum(files.wanted.values())
    is_shared = any(counts_in(files.gres, name) for name in SHARED)
    is_read = files.is_typed or (is_shared and files.version >= versions.SHARING_READS_LINKS)
    for record in files.records if count and (is_read or any(one.cores for one in files.records)) else ():
        links = record.links
        if len(links) > count and links.count("-1") == 1 and all(map(_LINK.fullmatch, filter(None, links))):
            cause = (
                f"Links= has {len(links)} entries, but Gres= counts {count}, so Slurm will not use the node"
            )
            yield Difference(Kind.LINKS, cause, "give it one entry for each GPU, or remove it", record)


def _cores(files: GresFiles) -> Iterator[Difference]:
    texts = {record.cores for record in files.records if record.cores}
    refused = {text for text in texts if not slurm_takes_cores(text, files.geometry, files.version)}
    for record in files.records:
        if record.cores in refused:
            yield Difference(
                Kind.CORES, f"the cores {quoted(record.cores)} do not fit the node's sockets", "", record
            )


def _uuids(files: GresFiles) -> Iterator[Difference]:
    seen = set()
    for record in files.records:
        if record.uuid and len(record.units) != 1:
            cause = f"the line has UUID= and {len(record.units)} devices, so slurmd will not start"
            yield Difference(Kind.BAD_UUID, cause, "give each device a line of its own", record)
        elif "uuid" in record.statement.values and (
            not record.uuid or "," in record.uuid or record.uuid in seen
        ):
            cause = "the line's UUID= is empty, a list, or that of another line, so slurmd will not start"
            yield Difference(Kind.BAD_UUID, cause, "give each line its own device's UUID", record)
        seen.add(record.uuid)
    uuids = {record.paths: record.uuid for record in files.records}
    for record in files.shares:
        if record.uuid and record.uuid != uuids.get(record.paths):
            cause = "the line has another UUID= than its GPU's line, so slurmd will not start"
            yield Difference(Kind.BAD_UUID, cause, "remove it here", record)


def split_files(version: tuple[int, ...], record: Record | None) -> Difference:
    series, fixed_in = release(version[:2]), release(versions.SHARING_TAKES_MULTIPLE_FILES)
    files = "MultipleFiles=" if record else "a detected slice"
    cause = f"with mps or shard in GresTypes, Slurm {series} counts each file of {files} as a GPU"
    cure = f'upgrade to {fixed_in}, or take the File= lines of "mig-resolve gres-conf"'
    return Difference(Kind.SHARED_MULTIPLE_FILES, cause, cure, record)


def _shares(files: GresFiles) -> Iterator[Difference]:
    multiple = next((record for record in files.records if record.multiple_files), None)
    if multiple and files.splits_multiple_files:
        yield split_files(files.version, multiple)
    shares = files.shares_in_force
    if not shares or files.lacks_lines:
        return
    # Slurm compares each shared file with a GPU's whole list, so none ever matches MultipleFiles=.
    single = [record for record in files.records if not record.multiple_files or files.splits_multiple_files]
    listed = {path for record in single for path in record.paths}
    for record in () if files.detection else shares:
        if unknown := next((path for path in record.paths if path not in listed), None):
            cause = f"{record.name} is to share {quoted(unknown)}, which no Name=gpu line has as its File="
            cure = "name such a file, or leave out File= to share all GPUs"
            yield Difference(Kind.SHARED_FILE, cause, cure, record)
    for name in SHARED:
        counts = [parse_count(one.statement.values.get("count", "")) for one in shares if one.name == name]
        have, wanted = sum(filter(None, counts)), sum(counts_in(files.gres, name).values())
        if counts and None not in counts and have < wanted:
            cause = f"Gres= has {name}:{wanted} but gres.conf counts {have}, so slurmd will not start"
            yield Difference(Kind.SHARED_COUNT, cause, f"make them agree, or remove the Name={name} lines")
