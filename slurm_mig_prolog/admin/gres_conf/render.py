"""A plan as text: the node's whole file, or the changes to the files in use. No change harms another node."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from ...nodemap.model import Row
from ...slurm.files import Statement
from ...slurm.gres_conf import FaultKind, GresConf, Record
from ...slurm.slurm_conf import ConfValue
from ...slurm.syntax import escape
from ..words import fold
from .edits import Line, Plan
from .model import Kind
from .text import Pairs, node_names, node_prefix, without, written

# Turning AutoDetect off ends these, even where every line stays.
_BY_AUTODETECT = (Kind.AUTODETECT, Kind.UNBOUND, Kind.DETECTED_CORES, Kind.COUNT)


@dataclass(frozen=True)
class FileChange:
    where: str
    remove: list[str]
    add: list[str]
    advice: str = ""  # what the admin must do by hand


def names_node(conf: GresConf) -> bool:
    """Whether a node's lines start with NodeName=."""
    return any(record.statement.first_key == "nodename" for record in conf.records)


def whole_file(plan: Plan, node_name: str | None) -> list[str]:
    """The node's lines. Those of other resources, such as shards, are carried over."""
    files, hardware = plan.comparison.files, plan.comparison.hardware
    first_devices = {entry.record: entry.stands_for for entry in reversed(plan.comparison.entries)}
    lines = [
        line
        for record in files.conf.records
        for line in plan.replaced.get(record, [Line(record.statement.pairs, first_devices.get(record))])
    ]
    places: dict[Row | None, int] = {row: at for at, row in enumerate(hardware.devices if hardware else ())}
    gpus = [line for line in lines if line.device]
    # The order of the lines decides the GRES indices, so we sort only if that moves no line.
    is_sorted = gpus == sorted(gpus, key=lambda line: places[line.device])
    gpus += [line for line in plan.added if line.device]
    if is_sorted:
        gpus.sort(key=lambda line: places[line.device])
    texts = ["AutoDetect=off"] if files.conf.autodetect_statement else []
    texts += [own_text(line.pairs) for line in gpus + [one for one in lines + plan.added if not one.device]]
    return [node_prefix(node_name) + text for text in texts]


def own_text(pairs: Pairs) -> str:
    return written(
        sorted(without(pairs, "nodename", "autodetect"), key=lambda pair: pair[0].lower() != "name")
    )


def in_place_of(
    line: Statement, new: Iterable[Pairs], nodes: Collection[str], neighbours: Collection[str] = ()
) -> list[str]:
    """The lines that give some nodes `new` in place of this one, and leave other nodes as they are.

    A line without NodeName= is also for the `neighbours`.
    """
    has_nodes = line.first_key == "nodename"
    others = set(node_names(line) if has_nodes else neighbours).difference(nodes)
    if not (has_nodes or others):
        return [written(pairs) for pairs in new]
    # Without NodeName= before it, Slurm has ignored AutoDetect= on this line.
    dropped = ("nodename",) if has_nodes else ("autodetect",)
    own = fold(nodes) if others else line.values["nodename"]
    lines = [written([("NodeName", fold(others)), *without(line.pairs, *dropped)])] if others else []
    return lines + [written([("NodeName", own), *without(pairs, *dropped)]) for pairs in new]


def gres_conf_changes(
    plan: Plan, node: str, path: str, neighbours: Collection[str], named: bool | None = None
) -> list[FileChange]:
    """`neighbours` may read the same file. `named` says whether new lines start with NodeName=."""
    files, differences = plan.comparison.files, plan.comparison.differences
    if files.detection and not differences and plan.gres == files.gres and not any(plan.replaced.values()):
        return []  # AutoDetect finds the devices, so they need no lines.
    if named is None:
        named = names_node(files.conf) or bool(neighbours)
    edits, added = _edits_by_line(plan)
    new_lines = [node_prefix(node if named else None) + written(pairs) for pairs in added]
    if files.conf.autodetect and (edits or added or any(one.kind in _BY_AUTODETECT for one in differences)):
        new_lines.insert(0, f"NodeName={node} AutoDetect=off")
        edits |= _without_own_autodetect(edits, files.conf)
    pieces = {line.statement: line.pieces for line in files.mistyped}
    texts = {line: [escape(line.text)] for line in pieces if differences}
    texts |= _named_in_their_order(files.records, edits, [node, *neighbours]) if neighbours else {}
    texts |= {line: in_place_of(line, new, [node], neighbours) for line, new in edits.items()}
    changes = [
        FileChange(one.record.statement.where if one.record else path, [], [], f"{one.cause}; {one.cure}")
        for one in plan.by_hand
    ]
    for fault in files.conf.faults:
        line = fault.statement
        is_shared = set(node_names(line) if line.first_key == "nodename" else neighbours) - {node}
        is_replaced = line.values.get("name", "gpu").lower() == "gpu"  # We write no other resource's lines.
        if is_shared or fault.kind is FaultKind.UNKNOWN_KEY or not is_replaced:
            changes.append(FileChange(line.where, [], [], f"{fault.detail}; {fault.cure}"))
        else:
            texts[line] = []
    for line in sorted(texts, key=lambda line: (line.path, line.line)):
        first, *wrapped = pieces.get(line, [line])
        changes.append(FileChange(first.where, [escape(first.text)], texts[line]))
        changes += [FileChange(piece.where, [escape(piece.text)], []) for piece in wrapped]
    return changes + ([FileChange(path, [], new_lines)] if new_lines else [])


def _named_in_their_order(
    records: Iterable[Record], edited: Collection[Statement], nodes: Collection[str]
) -> dict[Statement, list[str]]:
    """Slurm takes the lines without NodeName= first. Once one gets it, those after it need it too."""
    unnamed = [record.statement for record in records if record.statement.first_key != "nodename"]
    later = itertools.dropwhile(lambda line: line not in edited, unnamed)
    return {line: [node_prefix(fold(nodes)) + own_text(line.pairs)] for line in later}


def _edits_by_line(plan: Plan) -> tuple[dict[Statement, list[Pairs]], list[Pairs]]:
    """A GPU's new lines go where its old ones were, if those go."""
    edits = {record.statement: [line.pairs for line in lines] for record, lines in plan.replaced.items()}
    gone = [entry for entry in plan.comparison.entries if entry.flaw and not entry.stands_for]
    places: dict[int | None, list[Pairs]] = {
        minor: edits[entry.record.statement] for entry in reversed(gone) for minor in entry.minors
    }
    added: list[Pairs] = []
    for line in plan.added:
        places.get(line.device.minor if line.device else None, added).append(line.pairs)
    return edits, added


def _without_own_autodetect(
    edits: Mapping[Statement, list[Pairs]], conf: GresConf
) -> dict[Statement, list[Pairs]]:
    """slurmd stops if two lines that name the node differ in AutoDetect=."""
    lines = filter(None, [conf.autodetect_statement, *(record.statement for record in conf.records)])
    return {
        line: [
            without(pairs, "autodetect") for pairs in edits.get(line, [line.pairs]) if "name" in line.values
        ]
        for line in lines
        if line.first_key == "nodename" and "autodetect" in line.values
    }


def gres_changes(
    new: str, old: str, where: str, node: str, line: Mapping[str, ConfValue] | None
) -> list[FileChange]:
    """`line` has the node's settings in slurm.conf."""
    if new == old:
        return []
    if line:
        own = line["nodename"].statement
        if others := set(node_names(own)) - {node}:
            advice = f"this line is also for {fold(others)}; give {node} a line of its own, with Gres={new}"
            return [FileChange(own.where, [], [], advice)]
        if "gres" not in own.values:  # It comes from NodeName=DEFAULT, which is for other nodes too.
            return [FileChange(own.where, [], [f"Gres={new}"])]
    return [FileChange(where, [f"Gres={old}"] if old else [], [f"Gres={new}"])]
