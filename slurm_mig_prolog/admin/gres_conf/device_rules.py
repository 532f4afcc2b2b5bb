"""The differences between a line and the device that it names."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence

from ...errors import quoted
from ...nodemap.device_files import DeviceFiles
from ...nodemap.model import Row
from ...nvidia import caps
from ...slurm.gres_conf import Record
from .entries import Entry, Flaw
from .model import Difference, GresFiles, Hardware, Intent, Kind
from .type_names import fits

APPLY_LAYOUT = 'run "mig-resolve layout apply"'


def device_differences(
    entries: Sequence[Entry], files: GresFiles, hardware: Hardware | None, intent: Intent
) -> Iterator[Difference]:
    firsts = {entry.address: entry for entry in reversed(entries)}
    for entry in entries:
        if entry.flaw is Flaw.DUPLICATE:
            yield _duplicate(entry, firsts[entry.address])
        elif entry.flaw and (found := _in_the_files(entry, files) or _on_the_hardware(entry, hardware)):
            yield Difference(*found, entry.record, entry.meant)
    yield from _swapped_gpus(entries)
    good = [(entry, entry.device) for entry in entries if entry.device and not entry.flaw]
    listed = {address: entry for entry, _ in reversed(good) for address in entry.named.addresses}
    for entry, device in good:
        kind, typed_uuid = entry.record.type, entry.record.uuid
        if not files.detection and (denied := denied_files(device, entry.named, listed)):
            address, path = next(iter(denied.items()))
            other = _short(listed[address].record)
            cause = f"the slice needs {path}, which a device cgroup denies it because {other} lists it"
            yield Difference(Kind.DENIED_FILE, cause, "list it here too", entry.record)
        if entry.meant:
            yield Difference(Kind.MISSING_FILE, "the line has a misspelt path", "", entry.record, device)
        if device.uuid and not fits(kind, device) and device.minor not in intent.left_alone:
            cause = f"the Type is {quoted(kind)}, but the device is {device.profile or 'a whole GPU'}"
            yield Difference(Kind.TYPE_SIZE, cause, "rename it", entry.record)
        if device.uuid and typed_uuid not in ("", device.uuid):
            cause = f"the line has UUID={quoted(typed_uuid)}, but {device_name(device)} is {device.uuid}"
            yield Difference(Kind.STALE_UUID, cause, "Slurm never compares them, so correct it", entry.record)


def denied_files(device: Row, own: DeviceFiles, listed: Collection[caps.Address]) -> dict[caps.Address, str]:
    """What a slice needs and its line lacks. The cgroup denies a job each file that only other lines list."""
    if device.minor is None or not device.is_slice:
        return {}
    shared = zip([(device.minor, None, None), (device.minor, device.gi, None)], device.needs)
    return {address: path for address, path in shared if address in listed and address not in own.addresses}


def device_name(device: Row) -> str:
    name = caps.describe(device.minor or 0, device.gi, device.ci)
    return f"{name} ({device.profile})" if device.profile else name


def _duplicate(entry: Entry, first: Entry) -> Difference:
    is_fatal = len(entry.files) == 1 and entry.files == first.files
    effect = "slurmd will not start" if is_fatal else "two jobs could get it"
    name = device_name(entry.device) if entry.device else entry.files[-1]
    cause = f"{name} is also on {_short(first.record)}, so {effect}"
    return Difference(Kind.DUPLICATE, cause, "remove one of them", entry.record, entry.meant)


def _in_the_files(entry: Entry, files: GresFiles) -> tuple[Kind, str, str] | None:
    if entry.flaw is Flaw.MIXED:
        owners = [
            f"{os.path.basename(path)} is {caps.describe(*address)}"
            for path in entry.files
            if (address := files.addresses[path]) and (address[1] is not None or not entry.named.instances)
        ]
        return Kind.MIXED_CAPS, f"the line mixes the files of different devices: {', '.join(owners[:4])}", ""
    if entry.flaw is Flaw.WRONG_PARENT:
        minor = entry.named.instances[0][0]
        other = next(parent for parent in entry.named.parents if parent != minor)
        cause = f"the caps belong to {caps.gpu_path(minor)}, but the line has {caps.gpu_path(other)}"
        return Kind.WRONG_PARENT, cause, ""
    if entry.flaw is Flaw.SPLIT:
        cure = "" if files.splits_multiple_files else "write MultipleFiles="
        return Kind.SPLIT_SLICE, f"File= makes {len(entry.files)} GPUs out of the files of one slice", cure
    if entry.flaw is Flaw.SURPLUS:
        paths = quoted(",".join(entry.files))
        cause = f"{paths} adds no usable device, and only the count in Gres= keeps it from jobs"
        return Kind.SURPLUS, cause, "remove it"
    return None


def _on_the_hardware(entry: Entry, hardware: Hardware | None) -> tuple[Kind, str, str] | None:
    if not hardware or entry.flaw is Flaw.MOVED:
        return None
    if entry.flaw is Flaw.NO_FILE:
        return Kind.NO_SUCH_DEVICE, "the line names no device file", ""
    if entry.flaw is Flaw.FOREIGN:
        cause = f"{quoted(entry.files[0])} is neither an NVIDIA GPU nor the cap of a slice"
        return Kind.NO_SUCH_DEVICE, cause, ""
    address = min(entry.named.addresses, key=lambda address: address.count(None))
    minor, gi, _ = address
    cis = hardware.instances.get((minor, gi or 0))
    if entry.flaw is Flaw.NO_GPU:
        cause = f"the line names GPU {minor}, which the driver does not show"
        return (Kind.NO_SUCH_DEVICE, cause, "") if hardware.is_complete else None
    if entry.flaw is Flaw.NOT_WHOLE:
        return Kind.NOT_WHOLE, f"GPU {minor} is listed whole, but is in MIG mode", ""
    if entry.flaw is Flaw.AMBIGUOUS:
        name = caps.describe(minor, gi)
        cause = f"the line has only the cap of {name}, which has {len(cis or ())} compute instances"
        return Kind.AMBIGUOUS, cause, "give each a line with its own cap"
    if entry.flaw is Flaw.BARE_GPU and not hardware.gpus[minor]["mig"]:
        cause = f"slices of GPU {minor} are listed, but its MIG mode is off, as after a reboot"
        return Kind.MIG_OFF, cause, f"{APPLY_LAYOUT}, or list the whole GPU"
    if entry.flaw is Flaw.BARE_GPU and not (hardware.dynamic and minor in hardware.dynamic.minors):
        return Kind.NO_INSTANCES, f"slices of GPU {minor} are listed, but it has none", APPLY_LAYOUT
    why = "has no compute instance" if cis == [] else "does not exist"
    return Kind.NO_SUCH_DEVICE, f"the line names {caps.describe(*address)}, which {why}", ""


def _swapped_gpus(entries: Sequence[Entry]) -> Iterator[Difference]:
    moved = [entry for entry in entries if entry.flaw is Flaw.MOVED]
    if moves := {entry.address[0]: entry.meant.minor for entry in moved if entry.address and entry.meant}:
        each = ", ".join(f"the lines for GPU {old} fit GPU {new}" for old, new in sorted(moves.items()))
        cause = f"GPUs have swapped their minor numbers, which can happen at any boot: {each}"
        yield Difference(
            Kind.SWAPPED_GPUS, cause, "the slices are right, so change the lines", moved[0].record
        )


def _short(record: Record) -> str:
    return f"{os.path.basename(record.statement.path)}:{record.statement.line}"
