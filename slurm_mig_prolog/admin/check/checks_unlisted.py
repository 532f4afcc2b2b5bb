"""Devices that Slurm does not grant as GPUs."""

from __future__ import annotations

from collections import Counter

from ...errors import quoted
from ...nodemap.join import device_files
from ...nodemap.model import Row
from ...nvidia import caps
from ...slurm import autodetect
from ...slurm.gres_conf import SHARED, Record
from ...slurm.order import UNTYPED
from ..gres_conf.text import GpuLine, node_prefix, with_gpu_counts
from ..gres_conf.topology import listed_cores
from ..gres_conf.type_names import PROFILE, fits, infer_naming
from ..words import counted
from .checks_counts import listed_counts
from .checks_devices import device_name
from .context import CheckContext, NodeFiles
from .entries import Flaw
from .finding import SEE_DIFF, WARNING, Place, Remark, Remarks
from .registry import file_check, node_check
from .site_style import files_for


@file_check("other-gres-name", WARNING, "Slices are not listed as Name=gpu, so tasks get no UUIDs.")
def other_gres_name(node: NodeFiles) -> Remarks:
    firsts = {record.name: record for record in reversed(_of_other_names(node)) if node.lists_slice(record)}
    for name, record in firsts.items():
        if name in node.files.gres_types:
            cause = f"Slurm grants these slices as {quoted(name)}, but tasks get UUIDs only for gpu"
            cure = "write Name=gpu with a Type on each such line, and count them as gpu:TYPE:COUNT in Gres="
        else:
            cause = f"Slurm ignores each line with Name={quoted(name)}, which GresTypes lacks"
            cure = "write Name=gpu"
        yield Remark(record.statement, cause, cure)


@node_check("unlisted-device", WARNING, "Slurm does not know a slice or GPU, so every job can open it.")
def unlisted_device(node: CheckContext) -> Remarks:
    if node.lacks_lines:
        return
    unlisted, gres_conf = _unlisted(node), Place(node.files.path("gres.conf"))
    if node.detection:
        # With slices, too low a count is uncounted-device.
        total, count = len(node.devices_for_jobs), sum(node.wanted.values())
        if node.line and count < total and not (count and node.has_mig):
            cause = f"Gres= counts {count} of {total} devices, so every job can open the rest"
            yield Remark(node.gres_place, cause, 'use the Types and counts that "slurmd -G" prints')
        elif not node.is_typed and not node.records and count < len(node.devices):
            cause = "Gres= has no Type, so AutoDetect may take the display card in place of another device"
            yield Remark(node.gres_place, cause, 'use the Types and counts that "slurmd -G" prints')
    elif node.records:
        yield from _with_new_lines(node, unlisted, gres_conf)
    elif unlisted and not (node.wanted and autodetect.word_in(node.conf.autodetect)):
        devices = counted(len(unlisted), "device")
        cause = f"no line lists a GPU of {node.name}, so every job can open its {devices}"
        yield Remark(gres_conf, cause, 'write the lines with "mig-resolve gres-conf"')


def _of_other_names(node: NodeFiles) -> list[Record]:
    return [record for record in node.conf.records if record.name.lower() not in ("gpu", *SHARED)]


def _unlisted(node: CheckContext) -> list[Row]:
    """Less those that another finding already speaks of."""
    covered = {device for entry in node.entries for device in (entry.device, entry.meant)}
    major = caps.caps_major(node.machine)
    otherwise = {
        device_files(node.machine, files, major).device(node.survey.instances)
        for record in _of_other_names(node)
        for files in record.units
    }
    bare = {entry.named.instances[0][0] for entry in node.flawed(Flaw.BARE_GPU)}
    split = {instance for entry in node.flawed(Flaw.SPLIT) for instance in entry.named.instances}
    return [
        row
        for row in node.devices_for_jobs
        if row not in covered
        and (row.minor, row.gi, row.ci) not in otherwise
        and (row.minor, row.gi) not in split
        and row.minor in node.gpus.keys() - bare
    ]


def _with_new_lines(node: CheckContext, unlisted: list[Row], gres_conf: Place) -> Remarks:
    counts = listed_counts(node)
    lines = {}
    for device in unlisted:
        kind = _type_for(node, device, Counter(node.wanted) - counts)
        counts[kind if node.is_typed else UNTYPED] += 1
        lines[device] = _new_line(node, device, kind)
    changes_gres = counts != Counter(node.wanted)
    # A line without its count in Gres= would only turn this warning into uncounted-device.
    is_safe_to_add = all(entry.meant for entry in node.entries if entry.flaw) and (
        node.has_own_gres or not changes_gres
    )
    for device, line in lines.items():
        cause = f"no line has {device_name(device)}, so Slurm never grants it and every job can open it"
        if is_safe_to_add:
            yield Remark(gres_conf, cause, "add this line" + ", and count it in Gres=" * changes_gres, line)
        else:
            yield Remark(gres_conf, cause, f"add it, and count it in Gres= for {node.name} alone: {SEE_DIFF}")
    if lines and is_safe_to_add and changes_gres:
        cause = f"Gres= does not count the {counted(len(lines), 'device')} that gres.conf lacks"
        yield node.gres_correction(cause, "change both files together", with_gpu_counts(node.gres, counts))


def _type_for(node: CheckContext, device: Row, lacking: Counter[str]) -> str:
    """That of an equal device, or one that Gres= counts and no line has, or a new one in the site's style."""
    model = node.gpus[device.minor or 0]["name"]
    if not any(record.type for record in node.records):
        return UNTYPED
    for entry in node.entries:
        if (other := entry.device) and other.profile == device.profile and entry.record.type:
            is_right = fits(entry.record.type, other) and (not lacking or entry.record.type in lacking)
            if is_right and node.gpus[other.minor or 0]["name"] == model:
                return entry.record.type
    fitting = sorted(
        (kind for kind in lacking if kind and fits(kind, device)), key=lambda k: not PROFILE.search(k)
    )
    return fitting[0] if fitting else infer_naming(node.survey).type_of(model, device.profile) or "gpu"


def _new_line(node: CheckContext, device: Row, kind: str) -> str:
    files = files_for(node, device)
    beside = [entry.record for entry in node.entries if entry.device and entry.device.minor == device.minor]
    line = GpuLine(kind, files, listed_cores(beside[-1]) if beside else "")
    by_node = node.may_share_gres_conf or any(r.statement.first_key == "nodename" for r in node.records)
    return node_prefix(node.name if by_node else None) + str(line)
