"""What to change in the files in use, so that they fit the hardware. No change harms another node."""

from __future__ import annotations

from dataclasses import dataclass

from ...errors import Problem
from ...nodemap.model import BY_NVML
from ...nodemap.survey import Survey
from ...slurm.files import Statement
from ...slurm.slurm_conf import expand
from ...slurm.syntax import escape
from ..words import fold
from .present import is_gpu_line
from .text import GresText, names_node, node_prefix, written
from .type_names import detected_types


@dataclass(frozen=True)
class FileChange:
    where: str
    remove: list[str]
    add: list[str]
    advice: str = ""  # what the admin must do by hand


def changes(survey: Survey, text: GresText, named: bool | None = None) -> list[FileChange]:
    """The changes to gres.conf, and then to Gres=. `named` says whether new lines start with NodeName=."""
    conf = survey.gres_conf
    if _autodetect_fits(survey, text):
        return []
    # We cannot see whether other nodes read this same file, unless the admin says that they do not.
    neighbours = (
        [] if named is False else [name for name in survey.slurm_conf.gpu_nodes() if name != survey.node]
    )
    found = [
        FileChange(fault.statement.where, [], [], f"{fault.detail}; {fault.cure}")
        if _other_nodes(survey, fault.statement, neighbours)
        else FileChange(fault.statement.where, [escape(fault.statement.text)], [])
        for fault in conf.faults
    ]
    for record in conf.records:
        if (is_gpu_line(record) and record not in text.kept) or record in text.stale_shards:
            others = _other_nodes(survey, record.statement, neighbours)
            for_others = [_for_nodes(record.statement, others)] if others else []
            found.append(FileChange(record.statement.where, [escape(record.statement.text)], for_others))
    if named is None:
        named = names_node(conf) or bool(neighbours)
    prefix = node_prefix(survey.node if named else None)
    added = [f"{prefix}{line}" for line in [*text.added.values(), *text.added_shards]]
    lists_slices = any(one.named.instances for one in text.present.gpus)
    if conf.autodetect and (found or added or (survey.detection and lists_slices)):
        added.insert(0, f"NodeName={survey.node} AutoDetect=off")
        found += _without_own_autodetect(survey, found)
    if added:
        found.append(FileChange(survey.beside_conf("gres.conf"), [], added))
    return found + _gres_changes(survey, text.node_gres())


def _autodetect_fits(survey: Survey, text: GresText) -> bool:
    """Whether Slurm finds the devices itself, and Gres= counts them under the Types that we would write."""
    present = text.present
    return (
        survey.detection == BY_NVML
        and not present.conf.faults
        and bool(detected_types(survey, present))
        and text.node_gres() == present.gres
        and all(one.device or not one.files for one in present.gpus)
    )


def _without_own_autodetect(survey: Survey, planned: list[FileChange]) -> list[FileChange]:
    """slurmd stops if two lines that name the node differ in AutoDetect=."""
    gone = {change.where for change in planned if change.remove}
    statements = [
        survey.gres_conf.autodetect_statement,
        *(record.statement for record in survey.gres_conf.records),
    ]
    found = []
    for statement in dict.fromkeys(filter(None, statements)):
        if (
            statement.first_key == "nodename"
            and "autodetect" in statement.values
            and statement.where not in gone
        ):
            others = _other_nodes(survey, statement, [])
            lines = [_for_nodes(statement, others)] if others else []
            if "name" in statement.values:
                lines.append(_for_nodes(statement, [survey.node], without="autodetect"))
            found.append(FileChange(statement.where, [escape(statement.text)], lines))
    return found


def _gres_changes(survey: Survey, new: str) -> list[FileChange]:
    old, where = survey.node_gres
    if new == old:
        return []
    if line := survey.slurm_conf.node(survey.node):
        own = line["nodename"].statement
        if others := _other_nodes(survey, own, []):
            advice = (
                f"this line is also for {fold(others)}; give {survey.node} a line of its own, with Gres={new}"
            )
            return [FileChange(own.where, [], [], advice)]
        if "gres" not in own.values:  # It comes from NodeName=DEFAULT, which is for other nodes too.
            return [FileChange(own.where, [], [f"Gres={new}"])]
    return [FileChange(where, [f"Gres={old}"] if old else [], [f"Gres={new}"])]


def _other_nodes(survey: Survey, statement: Statement, neighbours: list[str]) -> list[str]:
    if "nodename" not in statement.values:
        return neighbours
    try:
        return [name for name in expand(statement, "nodename") if name != survey.node]
    except Problem:
        return [statement.values["nodename"]]


def _for_nodes(statement: Statement, names: list[str], without: str = "") -> str:
    # Without NodeName= before it, Slurm has ignored AutoDetect= on this line.
    dropped = ("nodename", without if statement.first_key == "nodename" else "autodetect")
    return written([("NodeName", fold(names)), *(p for p in statement.pairs if p[0].lower() not in dropped)])
