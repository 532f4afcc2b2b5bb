"""gres.conf and Gres= for a node's live hardware.

text = GresText(survey)                     # in the style of the node's present files
text = GresText(survey, Naming("{MODEL}_{profile}"))
text.gres_conf("gpu[01-04]"), text.node_gres()
"""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from ...errors import Problem, quoted
from ...nodemap.model import Row
from ...nodemap.survey import Survey
from ...slurm import versions
from ...slurm.gres_conf import GresConf
from ...slurm.syntax import escape, join_pairs
from ..live_devices import all_devices, left_out
from .topology import cores_near_gpus
from .type_names import Naming, infer_naming

SHARED = ("mps", "shard")


@dataclass(frozen=True)
class Line:
    """One device."""

    type: str
    files: tuple[str, ...]
    cores: str = ""
    flags: str = ""

    def __str__(self) -> str:
        key = "MultipleFiles" if len(self.files) > 1 else "File"
        pairs = {"Type": self.type, key: ",".join(self.files), "Cores": self.cores, "Flags": self.flags}
        return written([("Name", "gpu"), *((key, value) for key, value in pairs.items() if value)])


class GresText:
    """Raises a Problem unless the whole node can be seen. `remarks` says what was left out, and why."""

    def __init__(self, survey: Survey, naming: Naming | None = None, cores: bool = True) -> None:
        rows = all_devices(survey)
        self.remarks = left_out(survey)
        self.present, self.present_gres = self._present_files(survey)
        gpus = {gpu["minor"]: gpu for gpu in survey.inventory["gpus"]}
        naming = naming or infer_naming(survey)
        near = self._cores(survey) if cores else {}
        # A line without Flags= inherits those above it.
        flags = {record.statement.values.get("flags", "") for record in self.present.gpus} - {""}
        shares = [record for record in self.present.records if record.name in SHARED]
        shared = {path for record in shares for path in record.paths}
        one_file = self._needs_one_file(survey, [row for row in rows if row.is_slice], shared)
        users = Counter(path for row in rows for path in row.needs)
        own_and_shared = {path for path in shared if users[path] == 1}
        self.lines = [
            Line(
                naming.type_of(gpus[minor]["name"], row.profile),
                _one_file(row, own_and_shared) if one_file else row.needs,
                near.get(minor, ""),
                min(flags) if len(flags) == 1 else "",
            )
            for row in rows
            if (minor := row.minor) is not None
        ]
        sharable = {line.files[0] for line in self.lines if len(line.files) == 1}
        self.remarks += [
            f"{record.statement.where} shares a file that no GPU line has now; correct it and Gres= by hand"
            for record in shares
            if not sharable.issuperset(record.paths)
        ]

    def gres_conf(self, node_name: str | None = None) -> str:
        """The node's lines. Those of other resources, such as shards, are carried over."""
        lines = ["AutoDetect=off"] if self.present.autodetect_statement else []
        lines += map(str, self.lines)
        lines += [
            written(
                [pair for pair in record.statement.pairs if pair[0].lower() not in ("nodename", "autodetect")]
            )
            for record in self.present.records
            if record.name.lower() != "gpu"
        ]
        return "".join(f"{node_prefix(node_name)}{line}\n" for line in lines)

    def node_gres(self) -> str:
        return with_gpu_counts(self.present_gres, Counter(line.type for line in self.lines))

    def _present_files(self, survey: Survey) -> tuple[GresConf, str]:
        """A new node has none, and broken ones are a reason to be here."""
        conf, gres = GresConf([], ""), ""
        try:
            if survey.conf_path and survey.slurm_conf:
                conf = survey.gres_conf
        except Problem as problem:
            self.remarks.append(f"nothing is carried over from the present files: {problem.cause}")
        with contextlib.suppress(Problem):
            gres = survey.node_gres[0]
        return conf, gres

    def _cores(self, survey: Survey) -> dict[int, str]:
        try:
            return cores_near_gpus(survey)
        except Problem as problem:
            self.remarks.append(f"Cores= is left out: {problem}")
            return {}

    def _needs_one_file(self, survey: Survey, slices: list[Row], shared: set[str]) -> bool:
        """All slices or none: a parent that only some lines list is denied to the others."""
        reason = ""
        with contextlib.suppress(Problem):
            if slices and splits_multiple_files(survey):
                reason = "this Slurm cannot mix MultipleFiles= with mps or shard"
        if any(not shared.isdisjoint(row.needs[1:]) for row in slices):
            reason = "an mps or shard line can name a slice only by its File="
        if reason:
            self.remarks.append(f"each slice has one file: {reason}")
        return bool(reason)


def _one_file(row: Row, preferred: set[str]) -> tuple[str, ...]:
    return (next((cap for cap in row.needs[1:] if cap in preferred), row.needs[-1]),)


def splits_multiple_files(survey: Survey) -> bool:
    """With mps or shard in GresTypes, an older Slurm will count each of MultipleFiles= as a GPU."""
    shares = not set(survey.slurm_conf.value("grestypes").lower().split(",")).isdisjoint(SHARED)
    return shares and survey.slurm.version() < versions.SHARING_TAKES_MULTIPLE_FILES


def with_gpu_counts(gres: str, counts: Mapping[str, int]) -> str:
    """A Gres= value with other GPUs. Its other resources stay, as does its order, which decides indices."""
    tokens = [token.split(":") for token in re.sub(r"\([^()]*\)", "", gres).split(",") if token]
    order = [fields[1] for fields in tokens if fields[0] == "gpu" and len(fields) > 1]
    kinds = [kind for kind in dict.fromkeys([*order, *counts]) if counts.get(kind)]
    gpus = [f"gpu:{kind}:{counts[kind]}" if kind else f"gpu:{counts[kind]}" for kind in kinds]
    return ",".join(gpus + [":".join(fields) for fields in tokens if fields[0].lower() != "gpu"])


def names_node(conf: GresConf) -> bool:
    """Whether a node's lines start with NodeName=."""
    return any(record.statement.first_key == "nodename" for record in conf.records)


def node_prefix(node_name: str | None) -> str:
    if node_name is not None and not re.fullmatch(r"[][\w.,-]+", node_name, re.ASCII):
        raise Problem(f"{quoted(node_name)} is no node name", "give the name that slurm.conf has")
    return f"NodeName={node_name} " if node_name else ""


def written(pairs: list[tuple[str, str]]) -> str:
    return escape(join_pairs(pairs))
