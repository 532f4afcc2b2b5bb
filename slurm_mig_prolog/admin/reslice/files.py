"""The files that must follow a new layout, and which of them are this node's to write."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

import psutil

from ...errors import Problem, WrongCall
from ...nodemap.survey import Survey
from ...slurm.files import Statement
from ...slurm.slurm_conf import expand
from ...slurm.syntax import logical_lines
from ...system.machine import read_text
from ..gres_conf.text import node_prefix, with_gpu_counts

# Where the units of Slurm and of the distributions look for slurmd's options.
OPTIONS_FILES = ("/etc/default/slurmd", "/etc/sysconfig/slurmd")

_NETWORK_FILE_SYSTEMS = re.compile(
    r"nfs\d?|lustre|gpfs|beegfs|ceph|cifs|smb3|panfs|wekafs|afs|fuse\.(ceph|gluster|ssh).*"
)
_GRES_OPTION = re.compile(r"""^([^#\n]*\bGres=)([\w:.,+-]+)(?=[\s"']|$)""", re.IGNORECASE | re.MULTILINE)


def why_not_own_gres_conf(path: str | None, survey: Survey) -> str | None:
    """Why we must not write a gres.conf; None if it is this node's own."""
    if path is None:
        return "no --gres-conf names it as this node's own"
    real = os.path.realpath(path)
    if "conf-cache" in os.path.realpath(survey.beside_conf("gres.conf")).split("/"):
        return "slurmctld hands it out (configless)"
    records = survey.gres_conf.gpus
    if real not in map(os.path.realpath, [survey.beside_conf("gres.conf"), *survey.files_read]):
        raise WrongCall(
            f"slurmd does not read {path}", f"name {survey.beside_conf('gres.conf')}, or its Include"
        )
    for record in records:
        if os.path.realpath(record.statement.path) != real:
            raise WrongCall(f"this node's GPUs are in {record.statement.path}", "give that to --gres-conf")
    for statement in _statements(path):
        if "nodename" in statement.values and expand(statement, "nodename") != [survey.node]:
            return f"it is shared: line {statement.line} names other nodes"
    return why_unwritable(path, survey.node)


def why_unwritable(path: str, node: str) -> str | None:
    """On a network file system, only a file with the node's name in its path counts as the node's own."""
    real = os.path.realpath(path)
    mounts = [
        m for m in psutil.disk_partitions(all=True) if f"{real}/".startswith(m.mountpoint.rstrip("/") + "/")
    ]
    kind = max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype if mounts else ""
    if _NETWORK_FILE_SYSTEMS.fullmatch(kind) and not re.search(
        rf"(?<![a-zA-Z0-9]){re.escape(node)}(?![a-zA-Z0-9])", real
    ):
        return f"it is on a shared file system ({kind})"
    directory = os.path.dirname(real)
    return (
        "its directory is read-only"
        if os.path.isdir(directory) and not os.access(directory, os.W_OK)
        else None
    )


def with_gpu_lines(path: str, survey: Survey, lines: Sequence[str]) -> str:
    """The file's text with other GPU lines. All else stays, but for comments that point at old instances."""
    physical = re.findall(r".*\n|.+", _text(path))
    old = {record.statement.line for record in survey.gres_conf.gpus}
    starts = {statement.line for statement in _statements(path)}
    new = [f"{line}\n" for line in lines]
    detect = survey.gres_conf.autodetect_statement
    if detect and any(record.statement is detect for record in survey.gres_conf.gpus):
        new.insert(0, f"{node_prefix(survey.node)}AutoDetect={detect.values['autodetect']}\n")
    result: list[str] = []
    inside = False
    for number, line in enumerate(physical, 1):
        inside = number in old if number in starts else inside
        if line.lstrip().startswith("#") or not line.strip():
            result += [] if "/capabilities/gpu" in line else [line]
        elif inside:
            result, new = result + new, []
        else:
            result.append(line)
    return "".join(line if line.endswith("\n") else f"{line}\n" for line in result + new)


def find_options_file(named: str | None) -> str | None:
    """The file that gives "slurmd -Z --conf" its Gres=."""
    for path in [named] if named else OPTIONS_FILES:
        if _GRES_OPTION.search(_text(path)):
            return path
    if named:
        raise WrongCall(f"{named} has no Gres=", "name the file that holds slurmd's --conf")
    return None


def with_gres_option(path: str, counts: Mapping[str, int]) -> str:
    return _GRES_OPTION.sub(lambda found: found[1] + with_gpu_counts(found[2], counts), _text(path))


def _statements(path: str) -> list[Statement]:
    return [Statement(path, number, line) for number, line in logical_lines(_text(path))]


def _text(path: str) -> str:
    try:
        return read_text(path)
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise Problem(f"cannot read {path}: {error.strerror}", "name a plain file") from None
