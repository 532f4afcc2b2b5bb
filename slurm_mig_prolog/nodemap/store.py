"""A job's node map as a file, which the Prolog writes and each task reads."""

from __future__ import annotations

import json
import zlib
from dataclasses import asdict

from ..system.files import RUN_DIR
from ..system.machine import Machine
from ..system.schema import parse
from .model import NodeMap


def path_for(job_id: int) -> str:
    return f"{RUN_DIR}/job-{job_id}.map"


def load(machine: Machine, job_id: int) -> NodeMap | None:
    """None for a map that is missing, damaged, of another version or not root's."""
    try:
        return loads(machine.read_trusted(path_for(job_id)))
    except (OSError, ValueError):
        return None


def dumps(node_map: NodeMap) -> str:
    body = json.dumps(asdict(node_map))
    return f"{_header(body)}\n{body}"


def loads(text: str) -> NodeMap:
    header, _, body = text.partition("\n")
    if header != _header(body):
        raise ValueError("damaged, or of another version")
    node_map: NodeMap = parse(NodeMap, json.loads(body))
    return node_map


def _header(body: str) -> str:
    return f"slurm-mig-prolog map 2 {zlib.crc32(body.encode())}"
