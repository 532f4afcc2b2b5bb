"""The node's Gres= against what gres.conf lists, or what AutoDetect finds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

from ...errors import Problem
from ...nodemap.model import BY_NVML, Row
from ...slurm import autodetect
from ...slurm.order import UNTYPED, wanted_counts
from ..gres_conf.devices import is_display_card
from ..gres_conf.text import with_gpu_counts
from ..gres_conf.type_names import detected_names
from .checks_autodetect import lacks_nvml_link
from .context import CheckContext, NodeFiles
from .entries import Flaw
from .finding import ERROR, SEE_DIFF, WARNING, Remark, Remarks, Severity
from .registry import file_check

_INVALID = "Slurm will not use the node"
_DROPPED = "Slurm drops the uncounted devices, which every job can then open"
_ASK_SLURMD = 'use the Types and counts that "slurmd -G" prints'


@file_check("bad-gres", ERROR, "An entry of Gres= has no usable count, as in gpu:1g.10gb.")
def bad_gres(node: NodeFiles) -> Remarks:
    gres = node.gres
    try:
        wanted_counts(gres)
    except Problem as problem:
        yield Remark(node.gres_place, problem.cause, problem.cure)


@file_check("count-mismatch", ERROR, "Slurm refuses the counts of Gres=, mostly for too few devices.")
def count_mismatch(node: NodeFiles) -> Remarks:
    return (remark for severity, remark in _wrong_counts(node) if severity is ERROR)


@file_check("uncounted-device", WARNING, "Gres= counts too few devices, so every job can open the rest.")
def uncounted_device(node: NodeFiles) -> Remarks:
    return (remark for severity, remark in _wrong_counts(node) if severity is WARNING)


def _wrong_counts(node: NodeFiles) -> Iterator[tuple[Severity, Remark]]:
    mixes_types = len({bool(record.type) for record in node.records}) > 1 or (
        UNTYPED in node.wanted and len(node.wanted) > 1
    )
    if node.lacks_lines or mixes_types or (not node.wanted and "gpu" in node.gres):
        return  # Other checks name these causes.
    if not node.detection:
        yield from _against_lines(node)
    elif isinstance(node, CheckContext) and node.detection in (BY_NVML, "nvidia"):
        yield from _against_detected(node)


def listed_counts(node: NodeFiles) -> Counter[str]:
    """What gres.conf lists, by Type as Gres= spells it."""
    spelling = {kind.lower(): kind for kind in [*(record.type for record in node.records), *node.wanted]}
    try:
        records = [entry.record for entry in node.entries if entry.flaw is not Flaw.SURPLUS]
    except Problem:  # The files can be counted without the driver.
        records = [record for record in node.records for _ in record.units]
    return Counter(spelling[record.type.lower()] if node.is_typed else UNTYPED for record in records)


def _against_lines(node: NodeFiles) -> Iterator[tuple[Severity, Remark]]:
    if not any(record.paths for record in node.records) and not node.needs_files:
        return
    relies_on_autodetect = autodetect.word_in(node.conf.autodetect) and not node.records
    if relies_on_autodetect and isinstance(node, CheckContext) and not lacks_nvml_link(node):
        return  # That is autodetect-missing.
    spelling = {kind.lower(): kind for kind in node.wanted}
    listed, wanted = listed_counts(node), Counter[str]()
    for kind, count in node.wanted.items():
        wanted[spelling[kind.lower()]] += count
    too_few = wanted - listed
    wrong = [kind for kind in {**wanted, **listed} if wanted[kind] != listed[kind]]
    if not wrong or (not too_few and _drops_only_display_cards(node)):
        return
    severity, effect = (ERROR, _INVALID) if too_few else (WARNING, _DROPPED)
    if any(wanted[kind] for kind in wrong):
        cause = f"Gres= has {_counted(wanted, wrong)} but gres.conf lists {_counted(listed, wrong)}"
    else:
        cause = f"Gres= does not count the {_counted(listed, wrong)} that gres.conf lists"
    cause += f", so {effect}"
    if not isinstance(node, CheckContext):
        yield severity, Remark(node.gres_place, cause, f"on that node, {SEE_DIFF}")
    elif listed and _fits_the_hardware(node):
        cure = "gres.conf fits the hardware, so change Gres="
        yield severity, node.gres_correction(cause, cure, with_gpu_counts(node.gres, listed))
    else:
        yield severity, Remark(node.gres_place, cause, SEE_DIFF)


def _drops_only_display_cards(node: NodeFiles) -> bool:
    dropped = [entry.device for entry in node.entries if entry.is_dropped]
    return bool(dropped) and all(device and is_display_card(device) for device in dropped)


def _fits_the_hardware(node: CheckContext) -> bool:
    listed = {entry.device for entry in node.entries}
    return not any(entry.flaw for entry in node.entries) and listed.issuperset(node.devices_for_jobs)


def _counted(counts: Mapping[str, int], kinds: list[str]) -> str:
    return with_gpu_counts("", {kind[:100]: counts[kind] for kind in kinds[:16]}) or "none"


def _against_detected(node: CheckContext) -> Iterator[tuple[Severity, Remark]]:
    """AutoDetect gives a Type any device whose name contains it, and starts with the longest of both."""
    found = [device for device in node.devices if node.detection == BY_NVML or not device.is_slice]
    written = {entry.device for entry in node.entries}
    names = {device: _detected_names(node, device) for device in found if device not in written}
    free = sorted(names, key=lambda device: -len(names[device][0])) if node.is_typed else list(names)
    listed = listed_counts(node)  # Slurm keeps a line with files, whether or not it detects them.
    detected = ", ".join(dict.fromkeys(choices[0] for choices in names.values()))[:300]
    for kind in sorted(node.wanted, key=len, reverse=True):
        matching = [device for device in free if any(kind.lower() in name for name in names[device])]
        for device in matching[: max(node.wanted[kind] - listed[kind], 0)]:
            free.remove(device)
        if node.wanted[kind] > (matches := len(matching) + listed[kind]):
            cause = f"Gres= has {_counted(node.wanted, [kind])} but AutoDetect finds {matches}, so {_INVALID}"
            cure = f"count them again, and write the Types in full: {detected}"
            yield ERROR, Remark(node.gres_place, cause, cure if detected else _ASK_SLURMD)
    total = sum(node.wanted.values())
    takes_a_whole_gpu = any(not device.is_slice for device in names.keys() - free)
    if node.detection == BY_NVML and takes_a_whole_gpu and total < len(node.gpus):
        cause = (
            f"AutoDetect gives each whole GPU {len(node.gpus)} Links, but Gres= counts {total}, so {_INVALID}"
        )
        cure = "count every GPU, or turn AutoDetect off and list those for jobs"
        yield ERROR, Remark(node.gres_place, cause, cure)
    elif 0 < total < len(node.devices_for_jobs) and node.has_mig:
        cause = f"Gres= counts {total} of {len(node.devices_for_jobs)} devices, so {_DROPPED}"
        yield WARNING, Remark(node.gres_place, cause, _ASK_SLURMD)


def _detected_names(node: CheckContext, device: Row) -> list[str]:
    gpu_name = node.gpus[device.minor]["name"] if device.minor in node.gpus else ""
    return detected_names(gpu_name, device, node.files.version)
