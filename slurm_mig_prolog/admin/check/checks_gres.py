"""The differences between gres.conf, Gres= and the hardware, as findings with corrected lines."""

from __future__ import annotations

import functools
from collections import Counter

from ...nodemap.model import Row
from ...slurm.autodetect import word_in
from ...slurm.gres_conf import Record
from ..gres_conf.device_rules import device_name
from ..gres_conf.model import Difference, Kind, is_display_card
from ..gres_conf.render import names_node
from ..gres_conf.text import Pairs, node_prefix, written
from ..words import counted
from .checks_autodetect import lacks_nvml_link
from .checks_hooks import no_task_prolog
from .checks_layout import lost_slices_cure
from .context import CheckContext, NodeFiles
from .finding import ERROR, SEE_DIFF, WARNING, Place, Remark, Remarks
from .registry import file_check, node_check

_FROM_THE_FILES = {
    Kind.BAD_GRES: (ERROR, "An entry of Gres= has no usable count, as in gpu:1g.10gb."),
    Kind.COUNT: (ERROR, "Slurm refuses the counts of Gres=, mostly for too few devices."),
    Kind.UNCOUNTED: (WARNING, "Gres= counts too few devices, so every job can open the rest."),
    Kind.MIXED_CAPS: (ERROR, "One line has the device files of different slices."),
    Kind.WRONG_PARENT: (ERROR, "A line's caps belong to another GPU than its /dev/nvidiaN."),
    Kind.SPLIT_SLICE: (ERROR, "The files of one slice are in File=, which makes a GPU of each."),
    Kind.DUPLICATE: (ERROR, "gres.conf lists one device twice."),
    Kind.SURPLUS: (WARNING, "gres.conf has a useless entry, which Slurm drops."),
    Kind.MIXED_TYPES: (ERROR, "Some GPUs have a Type and some have none, which Slurm refuses."),
    Kind.LETTER_CASE: (ERROR, "Two Types differ only in case, or Name=gpu is misspelt."),
    Kind.MIXED_FLAGS: (ERROR, "The GPU lines have different environment flags, which Slurm refuses."),
    Kind.COUNT_ONLY: (ERROR, "A line with device files has Flags=CountOnly, so jobs are told no GPU."),
    Kind.LINKS: (ERROR, "Links= has more entries than the node has GPUs, which Slurm refuses."),
    Kind.BAD_UUID: (ERROR, "UUID= is not that of exactly one device, which Slurm refuses."),
    Kind.SHARED_MULTIPLE_FILES: (ERROR, "Before 23.02.7, MultipleFiles= fails with mps or shard."),
    Kind.SHARED_FILE: (ERROR, "An mps or shard line names a file that is no GPU's File=."),
    Kind.SHARED_COUNT: (ERROR, "The mps or shard lines count less than Gres= does."),
}
_FROM_THE_HARDWARE = {
    Kind.NO_SUCH_DEVICE: (ERROR, "A line of gres.conf names a slice or GPU that does not exist."),
    Kind.SWAPPED_GPUS: (ERROR, "GPUs have swapped their /dev/nvidiaN numbers, so gres.conf is wrong."),
    Kind.NOT_WHOLE: (ERROR, "A GPU in MIG mode is listed as a whole GPU."),
    Kind.AMBIGUOUS: (ERROR, "A line names only a GPU instance, which has several slices."),
    Kind.CORES_NOT_DETECTED: (ERROR, "AutoDetect finds other cores than Cores=, so Slurm drops the GPU."),
    Kind.DETECTED_CORES: (ERROR, "AutoDetect finds a GPU near cores that are not one socket."),
    Kind.UNBOUND: (ERROR, "Under AutoDetect, some jobs would get no device, or another job's."),
    Kind.TYPE_SIZE: (WARNING, "A Type names another size than its slice has."),
}
# One corrected line cannot cure these: several lines must change together.
_NEED_SEVERAL_LINES = (
    Kind.SWAPPED_GPUS,
    Kind.MIXED_FLAGS,
    Kind.SHARED_MULTIPLE_FILES,
    Kind.SHARED_FILE,
    Kind.UNBOUND,
)


def remarks(kind: Kind, node: NodeFiles) -> Remarks:
    for difference in node.differences(kind):
        if difference.record:
            yield _about_line(node, difference, difference.record)
        elif difference.cure:
            yield Remark(node.gres_place, difference.cause, difference.cure)
        else:
            yield from _about_count(node, difference)


for _register, _rules in ((file_check, _FROM_THE_FILES), (node_check, _FROM_THE_HARDWARE)):
    for _kind, (_severity, _summary) in _rules.items():
        _register(_kind.value, _severity, _summary)(functools.partial(remarks, _kind))


@file_check("parent-denied", ERROR, "The device cgroup denies a slice a file that only other lines list.")
def parent_denied(node: NodeFiles) -> Remarks:
    if node.survey.constrains_devices:
        yield from remarks(Kind.DENIED_FILE, node)


@file_check("parent-at-risk", WARNING, "With ConstrainDevices=yes, this would be the error parent-denied.")
def parent_at_risk(node: NodeFiles) -> Remarks:
    for remark in () if node.survey.constrains_devices else remarks(Kind.DENIED_FILE, node):
        yield remark._replace(cause=remark.cause.replace(" denies ", " would deny "))


@node_check("wrong-uuid", ERROR, "UUID= is not that of the line's device, and Slurm gives it to jobs.")
def wrong_uuid(node: CheckContext) -> Remarks:
    if _jobs_get_typed_uuids(node):
        yield from remarks(Kind.STALE_UUID, node)


@node_check("stale-uuid", WARNING, "Without our TaskProlog, this would be the error wrong-uuid.")
def stale_uuid(node: CheckContext) -> Remarks:
    if not _jobs_get_typed_uuids(node):
        yield from remarks(Kind.STALE_UUID, node)


def _jobs_get_typed_uuids(node: CheckContext) -> bool:
    if not any("env_uuid" in record.flags for record in node.records):
        return False
    return not node.has_mig or node.survey.settings.mode != "enforce" or any(no_task_prolog(node))


@node_check("unlisted-gpu-first", ERROR, "Confined jobs land on a whole GPU that Slurm does not know.")
def unlisted_gpu_first(node: CheckContext) -> Remarks:
    """Without MIG we leave Slurm's 0, and CUDA takes the fastest GPU that it can open, then by PCI order."""
    if node.has_mig or node.detection or not node.survey.constrains_devices:
        return

    def place(gpu: Row) -> tuple[bool, int]:
        return is_display_card(gpu), node.gpus[gpu.minor or 0]["index"]

    listed = [place(entry.device) for entry in node.entries if entry.device and not entry.flaw]
    for gpu in node.comparison.unlisted:
        if listed and place(gpu) < max(listed):
            cause = f"no line has {device_name(gpu)}, so CUDA gives it to jobs in place of their own GPU"
            cure = 'list it: see "mig-resolve gres-conf --all --diff"'
            yield Remark(Place(node.files.path("gres.conf")), cause, cure)


@node_check("unlisted-device", WARNING, "Slurm does not know a slice or GPU, so every job can open it.")
def unlisted_device(node: CheckContext) -> Remarks:
    found, gres_conf = node.differences(Kind.UNLISTED), Place(node.files.path("gres.conf"))
    if node.detection or not found:
        yield from remarks(Kind.UNLISTED, node)
        return
    devices = counted(len(found), "device")
    if not node.records:
        cause = f"no line lists a GPU of {node.name}, so every job can open its {devices}"
        yield Remark(gres_conf, cause, 'write the lines with "mig-resolve gres-conf"')
        return
    changes_gres = node.plan.gres != node.gres
    # A line without its count in Gres= would only turn this warning into uncounted-device.
    is_safe_to_add = (node.has_own_gres or not changes_gres) and all(
        _corrected_lines(node, record) for record in node.plan.replaced
    )
    prefix = node_prefix(node.name if node.may_share_gres_conf or names_node(node.conf) else None)
    lines = {line.device: prefix + written(line.pairs) for line in node.plan.added}
    for one in found:
        if is_safe_to_add:
            cure = "add this line" + ", and count it in Gres=" * changes_gres
            yield Remark(gres_conf, one.cause, cure, lines[one.device])
        else:
            yield Remark(
                gres_conf, one.cause, f"add it, and count it in Gres= for {node.name} alone: {SEE_DIFF}"
            )
    if is_safe_to_add and changes_gres:
        cause = f"Gres= does not count the {devices} that gres.conf lacks"
        yield node.gres_correction(cause, "change both files together", node.plan.gres)


def _about_count(node: NodeFiles, difference: Difference) -> Remarks:
    if not isinstance(node, CheckContext):
        yield Remark(node.gres_place, difference.cause, f"on that node, {SEE_DIFF}")
    elif word_in(node.conf.autodetect) and not node.records and not lacks_nvml_link(node):
        return  # That is autodetect-missing.
    elif node.comparison.hardware and node.plan.types and not (node.plan.replaced or node.plan.added):
        cure = "gres.conf fits the hardware, so change Gres="
        yield node.gres_correction(difference.cause, cure, node.plan.gres)
    else:
        yield Remark(node.gres_place, difference.cause, SEE_DIFF)


def _about_line(node: NodeFiles, difference: Difference, record: Record) -> Remark:
    line, cause, cure = record.statement, difference.cause, difference.cure
    new = [] if difference.kind in _NEED_SEVERAL_LINES else _corrected_lines(node, record)
    start = [("NodeName", line.values["nodename"])] if line.first_key == "nodename" else []
    corrected = "\n".join(written(start + pairs) for pairs in new)
    if difference.device and record.paths:
        cure = f"it probably means {device_name(difference.device)}"
        if not node.correction(line, cause, cure, corrected).fix:
            cure += f", which is {','.join(node.plan.files[difference.device])}"
    elif corrected:
        cure = cure or "replace it"
    elif isinstance(node, CheckContext) and (restore := lost_slices_cure(node, difference)):
        cure = restore
    elif difference.kind is not Kind.SURPLUS and record in node.records:
        cure = f"{cure}: {SEE_DIFF}" if cure else SEE_DIFF
    return node.correction(line, cause, cure, corrected or None)


def _corrected_lines(node: NodeFiles, record: Record) -> list[Pairs]:
    """The plan's lines in place of this one, if Slurm takes them without the plan's other edits."""
    plan, files = node.plan, node.comparison.files
    entries = node.comparison.entries_of.get(record.statement, [])
    devices = [entry.stands_for for entry in entries if entry.stands_for in plan.types]
    if len(devices) < len(entries) or (
        files.splits_multiple_files and any(r.multiple_files for r in files.records)
    ):
        return []
    kept_files = {plan.files[device][0] for device in devices if device and len(plan.files[device]) == 1}
    if any(path in record.paths and path not in kept_files for share in files.shares for path in share.paths):
        return []
    new_types = Counter(plan.types[device].lower() for device in devices if device)
    del new_types[record.type.lower()]
    lacking = Counter({kind.lower(): count for kind, count in node.comparison.lacking.items()})
    if files.is_typed and new_types - lacking:
        return []  # Gres= must change with it.
    return [line.pairs for line in plan.replaced.get(record, [])]
