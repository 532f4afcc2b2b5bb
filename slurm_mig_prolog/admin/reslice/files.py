"""The files that must follow a new layout, and which of them are this node's to write."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping, Sequence

import psutil

from ...errors import Problem, WrongCall
from ...nodemap.survey import Survey
from ...slurm.files import Statement
from ...slurm.slurm_conf import expand
from ...slurm.syntax import logical_lines
from ...system.machine import read_text
from ..gres_conf.render import FileChange
from ..gres_conf.text import with_gpu_counts

# Where the units of Slurm and of the distributions look for slurmd's options.
OPTIONS_FILES = ("/etc/default/slurmd", "/etc/sysconfig/slurmd")

_NETWORK_FILE_SYSTEMS = re.compile(
    r"nfs\d?|lustre|gpfs|beegfs|ceph|cifs|smb3|panfs|wekafs|afs|fuse\.(ceph|gluster|ssh).*"
)
_GRES_OPTION = re.compile(r"""^([^#\n]*\bGres=)([\w:.,+-]+)(?=[\s"']|$)""", re.IGNORECASE | re.MULTILINE)


def why_not_own_gres_conf(path: str | None, survey: Survey) -> str | None:
    """Why we must not write a gres.conf; None if it is this node's own."""
    if path is None:
        return "you gave no --gres-conf"
    if survey.conf_path:
        if is_configless_copy(survey.beside_conf("gres.conf")):
            return "slurmctld hands it out (configless)"
        _require_read_by_slurmd(path, survey)
    if not os.path.isdir(os.path.dirname(path)):
        raise WrongCall(f"there is no directory {os.path.dirname(path)}", "create it, or name another file")
    for statement in statements_of(path):
        if "nodename" in statement.values and expand(statement, "nodename") != [survey.node]:
            return f"it is shared: line {statement.line} names other nodes"
    return why_unwritable(path, survey.node)


def is_configless_copy(path: str) -> bool:
    return "conf-cache" in os.path.realpath(path).split("/")


def _require_read_by_slurmd(path: str, survey: Survey) -> None:
    real, usual = os.path.realpath(path), survey.beside_conf("gres.conf")
    # A survey of its own reads gres.conf and its Includes, but not slurm.conf.
    fresh = survey.reread()
    records = fresh.gres_conf.gpus
    if real not in map(os.path.realpath, [usual, *fresh.files_read]):
        raise WrongCall(f"slurmd does not read {path} as gres.conf", f"name {usual}, or its Include")
    for record in records:
        if os.path.realpath(record.statement.path) != real:
            raise WrongCall(f"this node's GPUs are in {record.statement.path}", "give that to --gres-conf")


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


def edited_gres_conf(path: str, changes: Sequence[FileChange], minors: Collection[int]) -> str:
    """The file's text after the changes. The only comments that go point at these GPUs' old caps."""
    starts = {statement.line for statement in statements_of(path)}
    added = [line for change in changes if not change.remove for line in change.add]
    replaced = {}
    for change in filter(lambda change: change.remove, changes):
        other_path, _, line_number = change.where.rpartition(":")
        if os.path.realpath(other_path) != os.path.realpath(path):
            raise Problem(f"{change.where} must change too", 'see "mig-resolve gres-conf --diff"')
        replaced[int(line_number)] = change.add
    lines: list[str] = []
    is_replaced = False
    for number, line in enumerate(re.findall(r".*\n|.+", _text(path)), 1):
        if number in starts:
            is_replaced = number in replaced
            lines += replaced.get(number, [])
        if line.lstrip().startswith("#") or not line.strip():
            if not any(f"/capabilities/gpu{minor}/" in line for minor in minors):
                lines.append(line)
        elif not is_replaced:
            lines.append(line)
    return "".join(line.removesuffix("\n") + "\n" for line in [*lines, *added])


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


def statements_of(path: str) -> list[Statement]:
    return [Statement(path, number, line) for number, line in logical_lines(_text(path))]


def _text(path: str) -> str:
    try:
        return read_text(path)
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise Problem(f"cannot read {path}: {error.strerror}", "name a plain file") from None
