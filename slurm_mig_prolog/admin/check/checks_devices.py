"""gres.conf against the slices and GPUs that exist."""

from __future__ import annotations

import os

from ...errors import quoted
from ...nodemap.model import Row
from ...nvidia import caps
from ...slurm.files import Statement
from .context import CheckContext, NodeFiles
from .entries import Entry, Flaw
from .finding import ERROR, SEE_DIFF, WARNING, Remark, Remarks
from .registry import file_check, node_check
from .site_style import corrected_line, files_for, line_with

APPLY_LAYOUT = 'run "mig-resolve layout apply"'


@node_check("driver-fault", ERROR, "The driver answers, but not for every GPU or slice.")
def driver_fault(node: CheckContext) -> Remarks:
    for fault in node.driver_faults:
        yield Remark(None, fault, 'see "nvidia-smi -L" and the kernel\'s log')


@node_check("no-instances", ERROR, "A GPU is in MIG mode but has no slices, as an A100 is after a reboot.")
def no_instances(node: CheckContext) -> Remarks:
    sliced = {minor for minor, _ in node.survey.instances}
    for minor, gpu in node.gpus.items():
        if gpu["mig"] and minor not in sliced and minor not in node.survey.dynamic_minors:
            cause = f"GPU {minor} is in MIG mode but has no instances, as after a reboot"
            yield Remark(None, cause, APPLY_LAYOUT)


@node_check("mig-off", ERROR, "Slices are listed for a GPU whose MIG mode is off, as after a reboot.")
def mig_off(node: CheckContext) -> Remarks:
    first_entries = {entry.named.instances[0][0]: entry for entry in reversed(node.flawed(Flaw.BARE_GPU))}
    for minor, entry in first_entries.items():
        if not node.gpus[minor]["mig"]:
            cause = f"slices of GPU {minor} are listed, but its MIG mode is off, as after a reboot"
            yield Remark(entry.record.statement, cause, f"{APPLY_LAYOUT}, or list the whole GPU")
    for minor in sorted(node.survey.dynamic_minors & node.gpus.keys()):
        if not node.gpus[minor]["mig"]:
            yield Remark(
                None, f"GPU {minor} is dynamic, but its MIG mode is off, as after a reboot", APPLY_LAYOUT
            )


@node_check("swapped-gpus", ERROR, "GPUs have swapped their /dev/nvidiaN numbers, so gres.conf is wrong.")
def swapped_gpus(node: CheckContext) -> Remarks:
    moved = node.flawed(Flaw.MOVED)
    moves = {entry.address[0]: entry.meant.minor for entry in moved if entry.address and entry.meant}
    if moves:
        each = ", ".join(f"the lines for GPU {old} fit GPU {new}" for old, new in sorted(moves.items()))
        cause = f"GPUs have swapped their minor numbers, which can happen at any boot: {each}"
        yield Remark(
            moved[0].record.statement, cause, f"the slices are right, so change the lines: {SEE_DIFF}"
        )


@node_check("no-such-device", ERROR, "A line of gres.conf names a slice or GPU that does not exist.")
def no_such_device(node: CheckContext) -> Remarks:
    for entry in node.flawed(Flaw.GONE):
        address = min(entry.named.addresses, key=lambda address: address.count(None))
        is_empty = any(node.survey.instances.get(instance) == [] for instance in entry.named.instances)
        why = "has no compute instance" if is_empty else "does not exist"
        yield _about(node, entry, f"the line names {caps.describe(*address)}, which {why}")
    for entry in [] if node.driver_faults else node.flawed(Flaw.NO_GPU):
        minor = entry.named.addresses[0][0]
        yield _about(node, entry, f"the line names GPU {minor}, which the driver does not show")
    for entry in node.flawed(Flaw.FOREIGN) if node.has_mig else []:
        yield _about(node, entry, f"{quoted(entry.files[0])} is neither an NVIDIA GPU nor the cap of a slice")
    for record in node.records if node.has_mig and not node.detection else []:
        if not record.paths:
            yield Remark(record.statement, "the line names no device file", SEE_DIFF)


@file_check("mixed-caps", ERROR, "One line has the device files of different slices.")
def mixed_caps(node: NodeFiles) -> Remarks:
    for entry in node.flawed(Flaw.MIXED):
        owners = [
            f"{os.path.basename(path)} is {caps.describe(*address)}"
            for path in entry.files
            if (address := node.addresses[path]) and (address[1] is not None or not entry.named.instances)
        ]
        yield _about(node, entry, f"the line mixes the files of different devices: {', '.join(owners[:4])}")


@file_check("wrong-parent", ERROR, "A line's caps belong to another GPU than its /dev/nvidiaN.")
def wrong_parent(node: NodeFiles) -> Remarks:
    for entry in node.flawed(Flaw.WRONG_PARENT):
        minor = entry.named.instances[0][0]
        other = next(parent for parent in entry.named.parents if parent != minor)
        cause = f"the caps belong to {caps.gpu_path(minor)}, but the line has {caps.gpu_path(other)}"
        yield _about(node, entry, cause)


@file_check("split-slice", ERROR, "The files of one slice are in File=, which makes a GPU of each.")
def split_slice(node: NodeFiles) -> Remarks:
    for entry in node.flawed(Flaw.SPLIT):
        cause = f"File= makes {len(entry.files)} GPUs out of the files of one slice"
        cure = SEE_DIFF if node.splits_multiple_files else "write MultipleFiles="
        yield Remark(entry.record.statement, cause, cure, line_with(node, entry, [entry.files]))


@file_check("duplicate-device", ERROR, "gres.conf lists one device twice.")
def duplicate_device(node: NodeFiles) -> Remarks:
    firsts = {entry.address: entry for entry in reversed(node.entries)}
    for entry in node.flawed(Flaw.DUPLICATE):
        first = firsts[entry.address]
        is_fatal = len(entry.files) == 1 and entry.files == first.files
        effect = "slurmd will not start" if is_fatal else "two jobs could get it"
        name = device_name(entry.device) if entry.device else caps.describe(*entry.address or (0,))
        cause = f"{name} is also on {_short(first.record.statement)}, so {effect}"
        yield _about(node, entry, cause, "remove one of them")


@node_check("mig-gpu-as-whole", ERROR, "A GPU in MIG mode is listed as a whole GPU.")
def mig_gpu_as_whole(node: CheckContext) -> Remarks:
    for entry in node.flawed(Flaw.NOT_WHOLE):
        cause = f"GPU {entry.named.parents[0]} is listed whole, but is in MIG mode"
        yield Remark(entry.record.statement, cause, f"list its slices instead: {SEE_DIFF}")


@node_check("ambiguous-instance", ERROR, "A line names only a GPU instance, which has several slices.")
def ambiguous_instance(node: CheckContext) -> Remarks:
    for entry in node.flawed(Flaw.AMBIGUOUS):
        instance = entry.named.instances[0]
        count = len(node.survey.instances[instance])
        cause = (
            f"the line has only the cap of {caps.describe(*instance)}, which has {count} compute instances"
        )
        cure = "give each a line with its own cap"
        yield node.correction(entry.record.statement, cause, cure, corrected_line(node, entry))


@file_check("parent-denied", ERROR, "The device cgroup denies a slice a file that only other lines list.")
def parent_denied(node: NodeFiles) -> Remarks:
    if node.survey.constrains_devices:
        yield from denied_files(node, "denies")


@file_check("parent-at-risk", WARNING, "With ConstrainDevices=yes, this would be the error parent-denied.")
def parent_at_risk(node: NodeFiles) -> Remarks:
    if not node.survey.constrains_devices:
        yield from denied_files(node, "would deny")


def denied_files(node: NodeFiles, denies: str) -> Remarks:
    """The cgroup denies a job each listed file that none of its own lines has."""
    good = [] if node.detection else [entry for entry in node.entries if not entry.flaw]
    listed = {address: entry for entry in reversed(good) for address in entry.named.addresses}
    for entry in good:
        minor, gi, ci = entry.address or (0, None, None)
        parts = [(minor, None, None), (minor, gi, None), (minor, gi, ci)]
        needed = {path: part for path, part in zip(caps.needed_files(minor, gi, ci), parts) if part in listed}
        if path := next((path for path, part in needed.items() if part not in entry.named.addresses), None):
            other = _short(listed[needed[path]].record.statement)
            cause = f"the slice needs {path}, which a device cgroup {denies} it because {other} lists it"
            fix = line_with(node, entry, [tuple(needed)]) if len(entry.record.units) == 1 else None
            cure = "list it here too" if fix else "list it on the lines of all the GPU's slices, or on none"
            yield node.correction(entry.record.statement, cause, cure, fix)


@file_check("surplus-entry", WARNING, "gres.conf has a useless entry, which Slurm drops.")
def surplus_entry(node: NodeFiles) -> Remarks:
    for entry in node.flawed(Flaw.SURPLUS):
        files = quoted(",".join(entry.files))
        cause = f"{files} adds no usable device, and only the count in Gres= keeps it from jobs"
        yield Remark(entry.record.statement, cause, "remove it")


@node_check("gi-without-ci", WARNING, "A GPU instance has no compute instance, so no job can use it.")
def gi_without_ci(node: CheckContext) -> Remarks:
    for (minor, gi), cis in node.survey.instances.items():
        if not cis:
            cause = f"{caps.describe(minor, gi)} has no compute instance, so no job can use it"
            gpu = node.gpus[minor]["uuid"] if minor in node.gpus else "GPU"
            yield Remark(None, cause, f'run "nvidia-smi mig -i {gpu} -gi {gi} -cci"')


def device_name(device: Row) -> str:
    name = caps.describe(device.minor or 0, device.gi, device.ci)
    return f"{name} ({device.profile})" if device.profile else name


def _about(node: NodeFiles, entry: Entry, cause: str, cure: str = SEE_DIFF) -> Remark:
    if not entry.meant:
        return Remark(entry.record.statement, cause, cure)
    cure = f"it probably means {device_name(entry.meant)}"
    statement, line = entry.record.statement, corrected_line(node, entry)
    if not node.correction(statement, cause, cure, line).fix:
        cure += f", which is {','.join(files_for(node, entry.meant, entry))}"
    return node.correction(statement, cause, cure, line)


def _short(statement: Statement) -> str:
    return f"{os.path.basename(statement.path)}:{statement.line}"
