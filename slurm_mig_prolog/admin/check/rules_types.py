"""Types, flags and counts: gres.conf against the node's Gres=."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from ...errors import quoted
from ...nodemap.model import BY_NVML, Row
from ...slurm.gres_conf import ENV_FLAGS
from ...slurm.order import UNTYPED
from ..gres_conf.text import with_gpu_counts
from ..gres_conf.type_names import PROFILE, fields_of
from .context import CheckContext
from .entries import Flaw, fits
from .finding import ERROR, NOTE, WARNING, Remark, Remarks, rule
from .repair import changed

_INVALID = "Slurm will not use the node"
_DROPPED = "Slurm drops the rest, which every job can then open"


@rule("count-mismatch", ERROR)
def count_mismatch(node: CheckContext) -> Remarks:
    if (
        node.repaired.lacks_lines
        or _mixes_types(node)
        or (not node.wanted and "gpu" in node.survey.node_gres[0])
    ):
        return
    if node.autodetect_plugin_missing and not node.lacks_nvml_link:
        return
    if node.detection:
        yield from _too_few_detected(node)
        return
    untyped = UNTYPED in node.wanted
    spelling = {kind.lower(): kind for kind in [*(record.type for record in node.records), *node.wanted]}
    listed = Counter(UNTYPED if untyped else spelling[kind.lower()] for kind in _listed_types(node))
    wanted: Counter[str] = Counter()
    for kind, count in node.wanted.items():
        wanted[spelling[kind.lower()]] += count
    wrong = [kind for kind in {**wanted, **listed} if wanted[kind] != listed[kind]]
    if not wrong or (not node.expects_driver and not any(record.paths for record in node.records)):
        return
    too_few = any(listed[kind] < wanted[kind] for kind in wrong)
    effect = _INVALID if too_few else _DROPPED
    cause = f"Gres= has {_counted(wanted, wrong)} but gres.conf lists {_counted(listed, wrong)}, so {effect}"
    if (
        listed
        and all(entry.device and not entry.flaw for entry in node.entries)
        and len(node.entries) == len(node.devices)
    ):
        yield Remark(
            node.gres_place,
            cause,
            "gres.conf fits the hardware, so change Gres=",
            f"Gres={with_gpu_counts(node.survey.node_gres[0], listed)}",
        )
    else:
        yield Remark(node.gres_place, cause, 'see "mig-resolve gres-conf --diff"')


@rule("mixed-types", ERROR)
def mixed_types(node: CheckContext) -> Remarks:
    if UNTYPED in node.wanted and len(node.wanted) > 1:
        yield Remark(node.gres_place, "Gres= has GPUs with and without a Type", "give every GPU a Type")
    if any(record.type for record in node.records):
        for record in node.records:
            if not record.type:
                yield Remark(
                    record.statement, "the line has no Type, though others do", "give every GPU a Type"
                )


@rule("mixed-flags", ERROR)
def mixed_flags(node: CheckContext) -> Remarks:
    """A line without such flags inherits the first line's."""
    for record in node.records[1:]:
        first = node.records[0]
        if (flags := record.flags & ENV_FLAGS) and flags != first.flags & ENV_FLAGS:
            cause = f"the line has {','.join(sorted(flags))}, unlike line {first.statement.line}"
            yield Remark(
                record.statement, f"{cause}, so slurmd will not start", "give all GPUs the same Flags="
            )


@rule("letter-case", ERROR)
def letter_case(node: CheckContext) -> Remarks:
    spelling: dict[str, str] = {}
    for kind in node.wanted:
        if (first := spelling.setdefault(kind.lower(), kind)) != kind:
            cause = f"Gres= has both {quoted(first)} and {quoted(kind)}"
            yield Remark(node.gres_place, cause, "spell them alike, and add up their counts")
    for record in node.records:
        statement = record.statement
        if record.name != "gpu":
            yield Remark(
                statement,
                f"Slurm takes Name={record.name} for no GPU",
                "write it in lower case",
                changed(statement, "Name", "gpu"),
            )
        elif (
            first := spelling.setdefault(record.type.lower(), record.type)
        ) != record.type and not node.detection:
            cause = f"slurmctld counts the Type {quoted(record.type)} apart from {quoted(first)}"
            yield Remark(statement, cause, "spell them alike", changed(statement, "Type", first))


@rule("type-size", WARNING)
def type_size(node: CheckContext) -> Remarks:
    for entry in node.entries:
        kind, device, statement = entry.record.type, entry.device, entry.record.statement
        if device and device.uuid and not entry.flaw and not fits(kind, device):
            cause = f"the Type is {quoted(kind)}, but the device is {device.profile or 'a whole GPU'}"
            profile = fields_of("", device.profile)["profile"]
            right = PROFILE.sub(lambda said, name=profile: name.replace(".", said["dot"]), kind, count=1)  # type: ignore[misc]
            fix = changed(statement, "Type", right) if profile and len(entry.record.units) == 1 else None
            yield Remark(statement, cause, "rename it here and in Gres=", fix)


@rule("dotted-type", NOTE)
def dotted_type(node: CheckContext) -> Remarks:
    if dotted := next((kind for kind in node.wanted if "." in kind), None):
        cause = (
            f"Open OnDemand's status page does not count GPUs whose Type has a dot, such as {quoted(dotted)}"
        )
        yield Remark(
            node.gres_place,
            cause,
            'if you use it, name Types with {profile_} in "mig-resolve gres-conf --type"',
        )


def _mixes_types(node: CheckContext) -> bool:
    in_gres_conf = len({bool(record.type) for record in node.records}) > 1
    return in_gres_conf or (UNTYPED in node.wanted and len(node.wanted) > 1)


def _listed_types(node: CheckContext) -> list[str]:
    split = {entry.record for entry in node.flawed(Flaw.SPLIT)}
    return [record.type for record in node.records for _ in ([0] if record in split else record.units)]


def _counted(counts: Mapping[str, int], kinds: list[str]) -> str:
    return with_gpu_counts("", {kind[:100]: counts[kind] for kind in kinds[:16]}) or "none"


def _too_few_detected(node: CheckContext) -> Remarks:
    """AutoDetect matches a Type to any device whose name contains it."""
    if node.detection not in (BY_NVML, "nvidia"):
        return
    found = [device for device in node.devices if node.detection == BY_NVML or not device.is_slice]
    # Slurm may keep a hand-written line that matches nothing detected, so each could add a device.
    names = [_detected_names(node, device) for device in found] + [
        kind.lower() for kind in _listed_types(node)
    ]
    for kind, count in node.wanted.items():
        if count > (matches := sum(kind.lower() in name for name in names)):
            cause = f"Gres= has {_counted(node.wanted, [kind])} but AutoDetect finds {matches}, so {_INVALID}"
            yield Remark(node.gres_place, cause, 'use the Types and counts that "slurmd -G" prints')
    if 0 < (total := sum(node.wanted.values())) < len(node.devices) and node.survey.has_mig:
        cause = f"Gres= counts {total} of {len(node.devices)} devices, so {_DROPPED}"
        yield Remark(node.gres_place, cause, 'use the Types and counts that "slurmd -G" prints')


def _detected_names(node: CheckContext, device: Row) -> str:
    """All that some Slurm may call a device: 22.05 rounds a slice's memory for itself."""
    name = fields_of(node.gpus[device.minor]["name"])["name"] if device.minor in node.gpus else ""
    gb = (device.memory_mib or 0) // 1024
    profiles = [device.profile, *(f"{device.profile.partition('g.')[0]}g.{size}gb" for size in (gb, gb + 1))]
    return " ".join(f"{name}_{profile}" for profile in profiles) if device.profile else name
