"""Cores=, and its old name CPUs=, against the sockets in slurm.conf and against what AutoDetect finds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ...errors import Problem, quoted
from ...nodemap.model import BY_NVML
from ...slurm import versions
from ...slurm.files import Statement
from ..gres_conf.text import changed
from ..gres_conf.topology import CpuGeometry, configured_geometry, cores_near_gpus, listed_cores, parse_cores
from ..words import as_ranges, release
from .context import CheckContext, NodeFiles
from .finding import ERROR, NOTE, WARNING, Remark, Remarks
from .registry import file_check, node_check


@file_check("bad-cores", ERROR, "Cores= is not a list of ranges, or goes past the last core of the node.")
def bad_cores(node: NodeFiles) -> Remarks:
    if not _takes_any_cores(node):
        yield from _no_such_cores(node)


@file_check("unusable-cores", WARNING, "From Slurm 24.11 on, this would be the error bad-cores.")
def unusable_cores(node: NodeFiles) -> Remarks:
    if _takes_any_cores(node):
        yield from _no_such_cores(node)


def _takes_any_cores(node: NodeFiles) -> bool:
    return () < node.files.version < versions.CORES_MUST_BE_WHOLE_SOCKETS


def _no_such_cores(node: NodeFiles) -> Remarks:
    for statement, text, geometry in _lines_with_cores(node):
        cores = parse_cores(text)
        if cores is None:
            yield Remark(
                statement, f"cannot read the cores {quoted(text)}", "write a range, as in Cores=0-15"
            )
        elif max(cores) >= geometry.cores:
            cause = f"the line names core {max(cores)}, but by slurm.conf the last is {geometry.cores - 1}"
            yield Remark(statement, cause, 'count cores, not threads, as "mig-resolve gres-conf" does')


@file_check("cores-off-socket", ERROR, "This Slurm refuses a Cores= that does not fit the node's sockets.")
def cores_off_socket(node: NodeFiles) -> Remarks:
    for since, remark in _off_socket(node):
        if node.files.version >= since:
            yield remark._replace(cause=f"{remark.cause}, so Slurm will not use the node")


@file_check("cores-after-upgrade", NOTE, "A newer Slurm will refuse this Cores=.")
def cores_after_upgrade(node: NodeFiles) -> Remarks:
    for since, remark in _off_socket(node):
        if node.files.version < since:
            yield remark._replace(cause=f"{remark.cause}, which Slurm {release(since)} refuses")
            return


@node_check("cores-not-detected", ERROR, "AutoDetect finds other cores than Cores=, so Slurm drops the GPU.")
def cores_not_detected(node: CheckContext) -> Remarks:
    lines = list(_lines_with_cores(node))
    if not lines or node.detection != BY_NVML:
        return
    try:
        near = cores_near_gpus(node.survey)
    except Problem:
        return  # We cannot tell what AutoDetect finds.
    minors = defaultdict(set)
    for entry in node.entries:
        if entry.device and entry.device.minor in near:
            minors[entry.record.statement].add(entry.device.minor)
    for statement, text, geometry in lines:
        cores = parse_cores(text)
        if not cores or max(cores) >= geometry.cores:
            continue  # That is bad-cores.
        # Within a socket, what Slurm detects depends on its version and on the NUMA nodes.
        sockets = as_ranges(sorted(geometry.whole_sockets(cores)))
        if wrong := [minor for minor in sorted(minors[statement]) if near[minor] != sockets]:
            found = f"GPU {wrong[0]} near cores {near[wrong[0]]}"
        elif not minors[statement] and near.keys() == node.gpus.keys() and sockets not in near.values():
            found = "no GPU near these cores"
        else:
            continue
        cause = (
            f"the line has the cores {quoted(text)}, but AutoDetect finds {found}, so Slurm drops the line"
        )
        fix = changed(statement, "Cores", "", ("cpus",))
        yield node.correction(statement, cause, "leave the cores to AutoDetect", fix)


def _lines_with_cores(node: NodeFiles) -> Iterator[tuple[Statement, str, CpuGeometry]]:
    geometry = configured_geometry(node.line)
    for record in node.records:
        if geometry and (text := listed_cores(record)):
            yield record.statement, text, geometry


def _off_socket(node: NodeFiles) -> Iterator[tuple[tuple[int, int], Remark]]:
    """With the first Slurm that refuses the line."""
    for statement, text, geometry in _lines_with_cores(node):
        cores = parse_cores(text)
        if not cores or max(cores) >= geometry.cores or not (since := geometry.refused_since(cores)):
            continue
        whole = geometry.whole_sockets(cores)
        sockets = len(whole) // geometry.cores_per_socket
        cause = f"cores {as_ranges(sorted(cores))} are not one whole socket"
        if geometry.cores_per_socket == 1:
            cure = 'give the node\'s line the Sockets= and CoresPerSocket= of "slurmd -C"'
            yield since, Remark(statement, f"{cause} (slurm.conf makes each core a socket)", cure)
        else:
            fix = changed(statement, "Cores", as_ranges(sorted(whole)) if sockets == 1 else "", ("cpus",))
            cure = "widen the range" if sockets == 1 else "leave them out"
            yield since, node.correction(statement, cause, cure, fix)
