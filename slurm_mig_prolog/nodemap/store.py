"""A job's node map as a file, which the Prolog writes and each task reads.

It is text with tabs between fields: a version line, a line for the node, a line for each row,
and a checksum. JSON would cost a task more to import than all the rest of its work.
"""

from __future__ import annotations

from ..system.machine import Machine
from .model import NodeMap, Row

FOLDER = "/run/slurm-mig-prolog"
_HEADER = "slurm-mig-prolog map 1"
_PRIME = 1073741789


def path_for(job_id: int) -> str:
    return f"{FOLDER}/job-{job_id}.map"


def load(machine: Machine, job_id: int) -> NodeMap | None:
    """None for a map that is missing, damaged, of another version or not root's."""
    try:
        return loads(machine.read_trusted(path_for(job_id)))
    except (OSError, ValueError):
        return None


def dumps(node_map: NodeMap) -> str:
    """Raises ValueError where a name holds a tab or a line break."""
    flags = (node_map.has_mig, node_map.slurm_sets_cuda, node_map.constrain_devices)
    counts = (len(node_map.rows), node_map.sure_rows)
    words = (node_map.node, node_map.detection, node_map.shortfall)
    lines = [_line(_HEADER), _line(*words, *map(int, flags), node_map.gpu_order, *counts)]
    for row in node_map.rows + node_map.others:
        numbers = (row.index, row.minor, row.gi, row.ci, row.memory_mib, row.witness_time)
        lines.append(
            _line(
                row.uuid,
                row.type,
                row.profile,
                row.source,
                row.fault,
                row.witness,
                row.files,
                row.needs,
                *numbers,
            )
        )
    body = "".join(lines)
    return f"{body}{_checksum(body)}\n"


def loads(text: str) -> NodeMap:
    header, node_line, *row_lines, checksum, end = text.split("\n")
    if header != _HEADER or end or checksum != _checksum(text[: -len(checksum) - 1]):
        raise ValueError("damaged, or of another version")
    node, detection, shortfall, has_mig, sets_cuda, constrain, order, count, sure = node_line.split("\t")
    rows = [_row(line) for line in row_lines]
    node_map = NodeMap(node, rows[: int(count)], rows[int(count) :])
    node_map.detection, node_map.shortfall = detection, shortfall
    node_map.sure_rows = int(sure) if sure else None
    node_map.has_mig = has_mig == "1"
    node_map.slurm_sets_cuda = sets_cuda == "1"
    node_map.constrain_devices = constrain == "1"
    node_map.gpu_order = tuple(map(int, order.split(","))) if order else ()
    return node_map


def _row(line: str) -> Row:
    row = Row(())
    row.uuid, row.type, row.profile, row.source, row.fault, row.witness, files, needs, *numbers = line.split(
        "\t"
    )
    row.files = tuple(files.split(","))
    row.needs = tuple(needs.split(",")) if needs else ()
    row.index, row.minor, row.gi, row.ci, row.memory_mib, row.witness_time = [
        int(number) if number else None for number in numbers
    ]
    return row


def _line(*values: object) -> str:
    fields = [
        "" if value is None else ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
        for value in values
    ]
    if any("\t" in field or "\n" in field for field in fields):
        raise ValueError("a name holds a tab or a line break")
    return "\t".join(fields) + "\n"


def _checksum(body: str) -> str:
    return str(int.from_bytes(body.encode("utf-8", "surrogateescape"), "big") % _PRIME)
