"""What must fit together across all of slurm.conf: the names of nodes, and the Types that they have."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ...dynamic.names import SIZE_GRES
from ...errors import Problem, quoted
from ...slurm import hostlist
from ...slurm.files import Statement
from ...slurm.gres_conf import SHARED
from ...slurm.limits import Limit, read_limits
from ...slurm.type_ids import collisions
from ..gres_conf.text import counts_in
from ..words import first_of
from .checks_syntax import for_all_nodes
from .cluster_files import ClusterFiles
from .context import CheckContext, NodeFiles
from .finding import ERROR, WARNING, Remark, Remarks
from .registry import file_check

MAX_PARTITION_MEMBERS = 1_000_000  # Those of further partitions are not looked up.

_RESOURCES = ("gpu", *SHARED, SIZE_GRES)
_TYPED_TRES = re.compile(rf"\bgres[/:]({'|'.join(_RESOURCES)}):([^,=\s]+)", re.IGNORECASE)
_TRES_KEYS = ("AccountingStorageTRES", "TRESBillingWeights", "PriorityWeightTRES")
_STOPS = "so slurmctld will not start"

GresType = tuple[str, str]  # such as ("gpu", "1g.10gb")


@file_check("bad-node-list", ERROR, "slurm.conf has a node twice, too many, or one that it does not define.")
def bad_node_list(node: NodeFiles) -> Remarks:
    yield from _bad_node_lists(node.files)


@file_check("type-collision", ERROR, "Slurm takes two different Types for one, as their hashes are equal.")
def type_collision(node: NodeFiles) -> Remarks:
    own = _types_in(node.gres)
    for resource, first, second in _collisions(node.files, frozenset(own if node.line is None else ())):
        mine = [kind for kind in (first, second) if (resource, kind) in own]
        if mine:
            effect = "refuses the node or " * (len(mine) == 2) + "gives a job that asks for one the other"
            cause = f"{quoted(first)} and {quoted(second)} have the same hash, so Slurm {effect}"
            if node.detection:
                cure = "write a longer or shorter part of the detected name for one of them"
            else:
                cure = f"rename one in Gres= and gres.conf together, for example to {quoted(second + '_b')}"
            yield Remark(node.gres_place, cause, cure)


@file_check("unknown-tres-type", WARNING, "Accounting, a weight or a limit names a Type that no node has.")
def unknown_tres_type(node: NodeFiles) -> Remarks:
    # MaxNodeCount= makes room for dynamic nodes, whose Types are in no file.
    if node.line is not None and not node.survey.slurm_conf.value("maxnodecount"):
        # Each node runs its own check often, so it does not read the associations, which may be thousands.
        yield from _unknown_tres_types(node.files, not isinstance(node, CheckContext))


@for_all_nodes
def _bad_node_lists(files: ClusterFiles) -> list[Remark]:
    statements = files.parsed("slurm.conf").statements
    has_dynamic_nodes = bool(files.survey.slurm_conf.value("maxnodecount"))
    return [*_repeated_partitions(statements), *_bad_nodes(statements, has_dynamic_nodes)]


def _bad_nodes(statements: Sequence[Statement], has_dynamic_nodes: bool) -> Remarks:
    defined: dict[str, Statement] = {}
    room = hostlist.MAX_NAMES
    for line in statements:
        if line.first_key != "nodename" or line.values["nodename"].upper() == "DEFAULT":
            continue
        try:
            room -= hostlist.count(line.values["nodename"])
        except Problem:
            return  # That is a syntax error.
        if room < 0:
            cause = f"the line makes more than {hostlist.MAX_NAMES} nodes, {_STOPS}"
            yield Remark(line, cause, "write a shorter range")
            return
        names = hostlist.expand(line.values["nodename"])
        if mismatch := _with_too_few_hosts(line, len(names)):
            yield Remark(line, mismatch, "give one for each node")
        repeated = []
        for name in names:
            if name in defined:
                repeated.append(name)
            defined.setdefault(name, line)
        if repeated:
            cause = f"{defined[repeated[0]].where} has the node {quoted(repeated[0])} already, {_STOPS}"
            yield Remark(line, cause, "name each node once")
    if defined and not has_dynamic_nodes:
        yield from _undefined_nodes(statements, defined)


def _with_too_few_hosts(line: Statement, nodes: int) -> str | None:
    """Slurm also takes one for all the nodes."""
    for key in ("NodeAddr", "NodeHostname"):
        with contextlib.suppress(Problem):
            if 1 < (hosts := hostlist.count(line.values.get(key.lower(), ""))) < nodes:
                return f"the line has {nodes} nodes, but {key}= has {hosts}, {_STOPS}"
    return None


def _repeated_partitions(statements: Iterable[Statement]) -> Remarks:
    seen: dict[str, Statement] = {}
    for line in statements:
        name = line.values["partitionname"] if line.first_key == "partitionname" else "-"
        # A snapshot has "-" in place of a partition's name.
        if name.upper() not in ("-", "DEFAULT") and seen.setdefault(name, line) is not line:
            cause = f"{seen[name].where} has the partition {quoted(name)} already, {_STOPS}"
            yield Remark(line, cause, "join the two lines")


def _undefined_nodes(statements: Sequence[Statement], defined: Mapping[str, Statement]) -> Remarks:
    node_sets = {line.values["nodeset"] for line in statements if line.first_key == "nodeset"}
    lines = {line.values.get("nodes", ""): line for line in statements if line.first_key == "partitionname"}
    room = MAX_PARTITION_MEMBERS
    for nodes, line in lines.items():
        try:
            names = hostlist.expand(nodes, min(room, hostlist.MAX_NAMES))
        except Problem:
            continue
        room -= len(names)
        unknown = [name for name in names if name not in defined and name not in node_sets]
        if unknown and unknown[0].upper() != "ALL":
            cause = f"the partition has the node {quoted(unknown[0])}, which no NodeName= has, {_STOPS}"
            yield Remark(line, cause, "correct the name on one of the lines")


@functools.lru_cache(maxsize=256)
def _types_in(gres: str) -> tuple[GresType, ...]:
    return tuple((name, kind) for name in _RESOURCES for kind in counts_in(gres, name) if kind)


@for_all_nodes
def _cluster_types(files: ClusterFiles) -> list[GresType]:
    lines = (line for line in files.parsed("slurm.conf").statements if line.first_key == "nodename")
    return list(dict.fromkeys(one for line in lines for one in _types_in(line.values.get("gres", ""))))


@for_all_nodes
def _collisions(files: ClusterFiles, of_dynamic_node: frozenset[GresType]) -> list[tuple[str, str, str]]:
    types = [*_cluster_types(files), *sorted(of_dynamic_node)]
    return [
        (resource, *pair)
        for resource in _RESOURCES
        for pair in collisions(kind for name, kind in types if name == resource)
    ]


@for_all_nodes
def _unknown_tres_types(files: ClusterFiles, with_associations: bool) -> list[Remark]:
    types = _cluster_types(files)
    remarks = []
    for key in _TRES_KEYS:
        for said in files.survey.slurm_conf.settings.get(key.lower(), ()):
            # slurmctld stops at a weight for a TRES that the database has never tracked.
            cure = "change it, and name each new Type in AccountingStorageTRES before you give it a weight"
            remarks += [Remark(said.statement, cause, cure) for cause in _stale(key, said.value, types)]
    for limit in _limits(files, with_associations):
        cure = "add the new Types to AccountingStorageTRES, then limit them with sacctmgr"
        causes = _stale(f"a limit of {limit['owner']}", limit["tres"], types)
        remarks += [Remark(None, cause, cure) for cause in causes]
    return remarks


def _limits(files: ClusterFiles, with_associations: bool) -> list[Limit]:
    survey = files.survey
    if survey.slurm_conf.enforces_limits:
        with contextlib.suppress(Problem):  # check needs no running daemon.
            cluster = survey.slurm_conf.value("clustername") if with_associations else None
            return read_limits(survey.slurm, cluster)
    return []


def _stale(subject: str, tres: str, types: Sequence[GresType]) -> Iterator[str]:
    """The cause, if a list such as "cpu=1,gres/gpu:a100=4" has Types that are not among these."""
    named = dict.fromkeys(f"{name}:{kind}".lower() for name, kind in _TYPED_TRES.findall(tres))
    live = dict.fromkeys(f"{name}:{kind}".lower() for name, kind in types)
    if gone := [one for one in named if one not in live]:
        left_out = [one for one in live if one not in named]
        but = f", and leaves out {first_of(left_out, 3)}" if left_out else ""
        yield f"{subject} names {first_of(gone, 3)}, which no node has{but}"
