"""Lines that Slurm, or we, cannot read."""

from __future__ import annotations

import functools

from ...errors import quoted
from ...settings import PATH as SETTINGS_PATH
from ...slurm.gres_conf import FaultKind
from ..gres_conf.model import Kind
from . import slurm_conf_syntax, syntax_faults
from .checks_cgroup import bad_cgroup_values, unknown_cgroup_keys
from .cluster_files import KINDS, ClusterFiles
from .context import NodeFiles
from .finding import ERROR, WARNING, Place, Remark, Remarks
from .registry import CHECKS, file_check, hint_for_unknown

# These look at whole files, whose faults are the same for every node.
for_all_nodes = functools.lru_cache(maxsize=1)


@file_check("syntax", ERROR, "Slurm cannot read a line of one of its files as it was meant.")
def syntax(node: NodeFiles) -> Remarks:
    for path in node.files.read_as_one_line:
        cause = "its lines end in carriage returns, so Slurm reads it as one line"
        yield Remark(Place(path), cause, "save it with Unix line ends")
    if not node.files.read_as_one_line:
        refused = _gres_conf_faults(node.files)[FaultKind.SYNTAX]
        yield from refused
        yield from _other_files_faults(node.files)[FaultKind.SYNTAX]
        misread = list(syntax_faults.misread_gres_lines(node.conf, node.gres_lines, node.is_typed))
        yield from syntax_faults.on_other_lines(misread, refused) if misread else ()


@file_check("unknown-key", ERROR, "One of Slurm's files has a key that this Slurm does not know.")
def unknown_key(node: NodeFiles) -> Remarks:
    yield from _gres_conf_faults(node.files)[FaultKind.UNKNOWN_KEY]
    yield from _other_files_faults(node.files)[FaultKind.UNKNOWN_KEY]


@file_check("wrapped-line", ERROR, "A line was broken in two, as mail programs do.")
def wrapped_line(node: NodeFiles) -> Remarks:
    yield from _gres_conf_faults(node.files)[FaultKind.WRAPPED]
    yield from _other_files_faults(node.files)[FaultKind.WRAPPED]


@file_check("bad-record", ERROR, "Count=, File= and MultipleFiles= do not fit together.")
def bad_record(node: NodeFiles) -> Remarks:
    for fault in node.conf.faults:
        if fault.kind is FaultKind.RECORD:
            yield Remark(fault.statement, fault.detail, fault.cure)
    for difference in node.differences(Kind.BAD_RECORD):
        yield Remark(difference.record and difference.record.statement, difference.cause, difference.cure)


@file_check("nameless-line", WARNING, "A NodeName= line of gres.conf has no Name=, so Slurm ignores it.")
def nameless_line(node: NodeFiles) -> Remarks:
    for statement in node.conf.nameless:
        cause = "the line has no Name=, so Slurm ignores it"
        yield Remark(statement, cause, "add Name=gpu, or join it to the next")


@file_check("bad-node-range", WARNING, "A NodeName= of gres.conf has a bad range, and names no node.")
def bad_node_range(node: NodeFiles) -> Remarks:
    yield from _ignored_ranges(node.files)


@file_check("nul-bytes", WARNING, "A file has NUL bytes, as after a crash, so a part of it may be lost.")
def nul_bytes(node: NodeFiles) -> Remarks:
    yield from _nul_bytes(node.files)


@file_check("bad-setting", WARNING, "A line of mig-resolve.conf, or a name in IgnoreRules=, is ignored.")
def bad_setting(node: NodeFiles) -> Remarks:
    for line, cause, cure in node.survey.settings.complaints:
        subject = "" if line else "the file "
        yield Remark(Place(SETTINGS_PATH, line or None), f"{subject}{cause}, so it is ignored", cure)
    for name in node.survey.settings.ignore_rules[:20]:
        if name not in CHECKS:
            cause = f"IgnoreRules has {quoted(name)}, which is no check that can be ignored"
            yield Remark(Place(SETTINGS_PATH), cause, hint_for_unknown(name))


@for_all_nodes
def _gres_conf_faults(files: ClusterFiles) -> dict[FaultKind, list[Remark]]:
    return syntax_faults.refused_gres_lines(list(files.repaired_gres_conf.lines.values()), files.version)


@for_all_nodes
def _other_files_faults(files: ClusterFiles) -> dict[FaultKind, list[Remark]]:
    slurm_conf, cgroup_conf = files.parsed("slurm.conf"), files.parsed("cgroup.conf")
    lines, path = slurm_conf.statements, files.path("slurm.conf")
    complaints = slurm_conf_syntax.slurms_complaints(files.survey.slurm)
    unreadable = [
        *bad_cgroup_values(files),
        *syntax_faults.byte_order_marks(slurm_conf.texts | cgroup_conf.texts),
        *syntax_faults.unreadable_settings(lines, is_slurm_conf=True),
        *syntax_faults.unreadable_settings(cgroup_conf.statements, is_slurm_conf=False),
        *syntax_faults.bad_ranges(lines, "Slurm's daemons will not start"),
    ]
    by_slurm = slurm_conf_syntax.other_complaints(lines, complaints, path)
    return {
        FaultKind.SYNTAX: [*unreadable, *syntax_faults.on_other_lines(by_slurm, unreadable)],
        FaultKind.UNKNOWN_KEY: [
            *unknown_cgroup_keys(files),
            *slurm_conf_syntax.unknown_keys(lines, complaints, path),
        ],
        FaultKind.WRAPPED: list(slurm_conf_syntax.wrapped_node_lines(lines)),
    }


@for_all_nodes
def _ignored_ranges(files: ClusterFiles) -> list[Remark]:
    lines = files.parsed("gres.conf").statements
    return list(syntax_faults.bad_ranges(lines, "Slurm ignores the line on every node"))


@for_all_nodes
def _nul_bytes(files: ClusterFiles) -> list[Remark]:
    return [remark for kind in KINDS for remark in syntax_faults.nul_bytes(files.parsed(kind).texts)]
