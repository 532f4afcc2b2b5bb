"""Cores=, and its old name CPUs=, against the node's sockets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...errors import quoted
from ...slurm import versions
from ...slurm.gres_conf import Record
from ..gres_conf.text import changed
from ..gres_conf.topology import CpuGeometry, parse_cores
from ..words import as_ranges, release
from .context import NodeFiles
from .finding import ERROR, NOTE, WARNING, Remark, Remarks
from .registry import file_check


@file_check("bad-cores", ERROR, "Cores= is not a list of ranges, or goes past the last core of the node.")
def bad_cores(node: NodeFiles) -> Remarks:
    if not _takes_any_cores(node.files.version):
        yield from _no_such_cores(node.records, node.comparison.files.geometry)


@file_check("unusable-cores", WARNING, "From Slurm 24.11 on, this would be the error bad-cores.")
def unusable_cores(node: NodeFiles) -> Remarks:
    if _takes_any_cores(node.files.version):
        yield from _no_such_cores(node.records, node.comparison.files.geometry)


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


def _takes_any_cores(version: tuple[int, ...]) -> bool:
    return () < version < versions.CORES_MUST_BE_WHOLE_SOCKETS


def _no_such_cores(records: Sequence[Record], geometry: CpuGeometry | None) -> Remarks:
    for record in records:
        if not geometry or not record.cores:
            continue
        cores = parse_cores(record.cores)
        if cores is None:
            cause = f"cannot read the cores {quoted(record.cores)}"
            yield Remark(record.statement, cause, "write a range, as in Cores=0-15")
        elif max(cores) >= geometry.cores:
            cause = f"the line names core {max(cores)}, but by slurm.conf the last is {geometry.cores - 1}"
            yield Remark(record.statement, cause, 'count cores, not threads, as "mig-resolve gres-conf" does')


def _off_socket(node: NodeFiles) -> Iterator[tuple[tuple[int, int], Remark]]:
    """With the first Slurm that refuses the line."""
    geometry = node.comparison.files.geometry
    for record in node.records:
        statement, cores = record.statement, parse_cores(record.cores)
        if not (
            geometry and cores and max(cores) < geometry.cores and (since := geometry.refused_since(cores))
        ):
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
