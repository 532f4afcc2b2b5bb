"""Checking many nodes at once: from Slurm's files alone, or with the hardware that their snapshots show."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from ...errors import Problem, quoted
from ...nodemap.survey import Survey
from ...slurm.files import Statement
from ...snapshot.replay import DamagedSnapshot, read_snapshot
from ..gres_conf.text import node_names
from ..words import fold
from . import file_findings, node_findings, status
from .cluster_files import KINDS, ClusterFiles
from .differences import Difference, Traits, differences, traits_of
from .finding import ERROR, NOT_CHECKED, Finding

MAX_CORRECTED_LINES = 100  # of one finding on many nodes

_NODE = "\0"  # stands for the node's own name, so that findings can be compared


@dataclass(frozen=True)
class FoldedFinding:
    """A finding that some nodes have in common. `finding` is at the first of the `lines`."""

    finding: Finding
    nodes: list[str]  # none if it is about a snapshot that cannot be read
    lines: list[int]


@dataclass(frozen=True)
class ClusterReport:
    statuses: dict[str, int]  # by node
    findings: list[FoldedFinding]
    differences: list[Difference] = field(default_factory=list)

    @property
    def status(self) -> int:
        return status([folded.finding for folded in self.findings])


def check_files(survey: Survey, nodes: list[str] | None, ignore: Collection[str]) -> ClusterReport:
    """These nodes, or else every GPU node of slurm.conf."""
    found = file_findings(survey, _gpu_nodes(survey) if nodes is None else nodes, ignore)
    return ClusterReport({name: status(own) for name, own in found.items()}, fold_findings(found))


def check_snapshots(paths: Iterable[str], slurm_conf: str | None, ignore: Collection[str]) -> ClusterReport:
    """With `slurm_conf`, their hardware meets the files on this machine."""
    found: dict[str, list[Finding]] = {}
    traits: dict[str, Traits] = {}
    sources: dict[str, str] = {}
    unreadable = []
    files = None
    for path in paths:
        try:
            replay = read_snapshot(path, local_config=bool(slurm_conf))
            survey = replay.survey(slurm_conf=slurm_conf)
            name = node_name(survey)
            if name in sources:
                raise Problem(f"{sources[name]} and {path} both show {quoted(name)}", "give one of them")
            files = _shared_files(ClusterFiles(survey), files)
            own, traits[name] = node_findings(survey, files, ignore), traits_of(survey, replay.written_by)
            found[name], sources[name] = own, path
        except (Problem, DamagedSnapshot) as problem:
            unreadable.append(FoldedFinding(Finding(NOT_CHECKED, ERROR, problem.cause, problem.cure), [], []))
    statuses = {name: status(own) for name, own in found.items()}
    return ClusterReport(statuses, unreadable + fold_findings(found), differences(traits))


def _shared_files(own: ClusterFiles, previous: ClusterFiles | None) -> ClusterFiles:
    """Each snapshot may hold the lines of all nodes. Equal files are judged once, not once for each node."""
    with contextlib.suppress(Problem):
        if previous and all(own.parsed(kind).texts == previous.parsed(kind).texts for kind in KINDS):
            return previous if own.version == previous.version else own
    return own


def node_name(survey: Survey) -> str:
    """Its host name where Slurm's files are too broken to tell."""
    with contextlib.suppress(Problem):
        return survey.node
    return survey.machine.hostname()


def fold_findings(by_node: Mapping[str, list[Finding]]) -> list[FoldedFinding]:
    """Findings are equal if they differ only in the node's name, the line number and the corrected line."""
    groups: dict[Finding, list[tuple[str, Finding]]] = {}
    for name, own in by_node.items():
        own_name = re.compile(rf"(?<![\w./-]){re.escape(name)}(?![\w/-])")
        for one in own:
            cause, cure = (own_name.sub(_NODE, text.replace(_NODE, "")) for text in (one.cause, one.cure))
            common = replace(one, cause=cause, cure=cure, line=None, fix=None, shared_line=None)
            groups.setdefault(common, []).append((name, one))
    folded = [one for common, members in groups.items() for one in _by_corrected_line(common, members)]
    return sorted(folded, key=lambda one: one.finding.sort_key)


def _by_corrected_line(common: Finding, members: list[tuple[str, Finding]]) -> list[FoldedFinding]:
    by_fix: dict[tuple[str | None, Statement | None], list[tuple[str, Finding]]] = {}
    for name, one in members:
        by_fix.setdefault((one.fix, one.shared_line), []).append((name, one))
    if len(by_fix) > MAX_CORRECTED_LINES:
        cure = f"{common.cure}; the corrected lines differ, so check one node at a time to see them"
        return [_folded(replace(common, cure=cure), members)]
    return [
        _folded(replace(common, fix=fix, shared_line=line), alike) for (fix, line), alike in by_fix.items()
    ]


def _folded(common: Finding, members: list[tuple[str, Finding]]) -> FoldedFinding:
    nodes = list(dict.fromkeys(name for name, _ in members))
    lines = sorted({one.line for _, one in members if one.line})
    cause, cure = (text.replace(_NODE, fold(nodes)) for text in (common.cause, common.cure))
    finding = replace(common, cause=cause, cure=cure, line=min(lines, default=None))
    return FoldedFinding(finding.for_nodes(nodes), nodes, lines)


def _gpu_nodes(survey: Survey) -> list[str]:
    """Those with GPUs in Gres=, and those that lack them there but have GPU lines in gres.conf."""
    conf = survey.slurm_conf
    names = dict.fromkeys(conf.gpu_nodes(or_mistyped=True))
    with contextlib.suppress(Problem):  # Each node will report a gres.conf that cannot be read.
        lines = survey.parsed("gres.conf").statements
        by_host_list = {
            line.values["nodename"]: line
            for line in lines
            if line.first_key == "nodename" and line.values.get("name", "").lower() == "gpu"
        }
        for line in by_host_list.values():
            names.update(dict.fromkeys(name for name in node_names(line) if conf.has_node(name)))
    if not names:
        conf.require_readable_names()
        raise Problem(
            survey.with_likely_mistake(f"{survey.conf_path} has no node with GPUs"), "add gpu to their Gres="
        )
    return list(names)
