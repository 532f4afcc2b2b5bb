"""The files in use against those that fit the hardware, by meaning: order and spelling do not count."""

from __future__ import annotations

from dataclasses import dataclass

from ...errors import Problem
from ...nodemap.survey import Survey
from ...slurm.gres_conf import Record
from ...slurm.order import wanted_counts
from ...slurm.syntax import escape
from .text import GresText, Line, node_prefix
from .topology import listed_cores, parse_cores


@dataclass(frozen=True)
class Change:
    where: str
    remove: list[str]
    add: list[str]


def changes(survey: Survey, text: GresText, node_name: str | None) -> list[Change]:
    """Lines to take out, each at its own place, and then lines to add. Then Gres=."""
    conf = survey.gres_conf
    missing = {(line.type, frozenset(line.files)): line for line in text.lines}
    stale = [fault.statement for fault in conf.faults]
    for record in conf.records:
        keys = {(record.type, frozenset(unit)) for unit in record.units}
        fit = record.name == "gpu" and all(
            key in missing and _same_cores(record, missing[key]) for key in keys
        )
        if fit and 0 < len(keys) == len(record.units):
            for key in keys:
                del missing[key]
        elif record.name.lower() == "gpu":
            stale.append(record.statement)
    stale.sort(key=lambda statement: (statement.path, statement.line))
    found = [Change(statement.where, [escape(statement.text)], []) for statement in stale]
    prefix = node_prefix(node_name)
    if conf.autodetect and conf.autodetect_statement:
        found.append(Change(conf.autodetect_statement.where, [], [f"NodeName={survey.node} AutoDetect=off"]))
    if missing:
        found.append(
            Change(survey.beside_conf("gres.conf"), [], [f"{prefix}{line}" for line in missing.values()])
        )
    gres, where = survey.node_gres
    if _counts(gres) != _counts(text.node_gres()):
        found.append(Change(where, [f"Gres={gres}"] if gres else [], [f"Gres={text.node_gres()}"]))
    return found


def _same_cores(record: Record, line: Line) -> bool:
    return not line.cores or parse_cores(listed_cores(record)) == parse_cores(line.cores)


def _counts(gres: str) -> dict[str, int] | None:
    try:
        return wanted_counts(gres)
    except Problem:
        return None
