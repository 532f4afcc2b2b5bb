"""gres.conf against the slices and GPUs that exist."""

from __future__ import annotations

import os

from ...errors import quoted
from ...nodemap.model import Row
from ...nvidia import caps
from ...slurm.files import Statement
from ..gres_conf.text import Line, names_node, node_prefix
from ..gres_conf.topology import listed_cores
from ..gres_conf.type_names import infer_naming
from .context import CheckContext
from .entries import Entry, Flaw
from .finding import ERROR, WARNING, Place, Remark, Remarks, rule

REWRITE = 'see "mig-resolve gres-conf --diff"'
APPLY_LAYOUT = 'run "mig-resolve layout apply"'


@rule("driver-fault", ERROR)
def driver_fault(node: CheckContext) -> Remarks:
    for fault in node.driver_faults:
        yield Remark(None, fault, 'see "nvidia-smi -L" and the kernel\'s log')


@rule("no-instances", ERROR)
def no_instances(node: CheckContext) -> Remarks:
    sliced = {minor for minor, _ in node.survey.instances}
    for minor, gpu in node.gpus.items():
        if gpu["mig"] and minor not in sliced:
            yield Remark(
                None, f"GPU {minor} is in MIG mode but has no instances, as after a reboot", APPLY_LAYOUT
            )


@rule("mig-off", ERROR)
def mig_off(node: CheckContext) -> Remarks:
    for minor, entry in {e.named.instances[0][0]: e for e in reversed(node.flawed(Flaw.BARE_GPU))}.items():
        if not node.gpus[minor]["mig"]:
            cause = f"slices of GPU {minor} are listed, but its MIG mode is off, as after a reboot"
            yield Remark(entry.record.statement, cause, f"{APPLY_LAYOUT}, or list the whole GPU")


@rule("no-such-device", ERROR)
def no_such_device(node: CheckContext) -> Remarks:
    for entry in node.flawed(Flaw.GONE):
        address = max(entry.named.addresses, key=lambda address: -address.count(None))
        bare = node.survey.instances.get(entry.named.instances[0]) == [] if entry.named.instances else False
        why = "has no compute instance" if bare else "does not exist"
        yield _about(entry, f"the line names {caps.describe(*address)}, which {why}")
    for entry in [] if node.driver_faults else node.flawed(Flaw.NO_GPU):
        yield _about(
            entry, f"the line names GPU {entry.named.addresses[0][0]}, which the driver does not show"
        )
    for entry in node.flawed(Flaw.FOREIGN) if node.survey.has_mig else []:
        yield _about(entry, f"{quoted(entry.files[0])} is neither an NVIDIA GPU nor the cap of a slice")
    for record in node.records if node.survey.has_mig and not node.detection else []:
        if not record.paths:
            yield Remark(record.statement, "the line names no device file", REWRITE)


@rule("mixed-caps", ERROR)
def mixed_caps(node: CheckContext) -> Remarks:
    for entry in node.flawed(Flaw.MIXED):
        files = [
            path
            for path in entry.files
            if (a := node.addresses[path]) and (a[1] is not None or not entry.named.instances)
        ]
        owners = ", ".join(f"{os.path.basename(path)} is {_owner(node, path)}" for path in files[:4])
        yield _about(entry, f"the line mixes the files of different devices: {owners}")


@rule("wrong-parent", ERROR)
def wrong_parent(node: CheckContext) -> Remarks:
    for entry in node.flawed(Flaw.WRONG_PARENT):
        minor = entry.named.instances[0][0]
        other = next(parent for parent in entry.named.parents if parent != minor)
        yield _about(
            entry, f"the caps belong to {caps.gpu_path(minor)}, but the line has {caps.gpu_path(other)}"
        )


@rule("split-slice", ERROR)
def split_slice(node: CheckContext) -> Remarks:
    for entry in node.flawed(Flaw.SPLIT):
        cause = f"File= makes {len(entry.files)} GPUs out of the files of one slice"
        yield Remark(entry.record.statement, cause, "write MultipleFiles=", entry.fix)


@rule("duplicate-device", ERROR)
def duplicate_device(node: CheckContext) -> Remarks:
    firsts = {entry.device: entry for entry in node.entries if not entry.flaw}
    for entry in node.flawed(Flaw.DUPLICATE):
        if entry.device:
            first = firsts[entry.device]
            is_fatal = len(entry.files) == 1 and entry.files == first.files
            effect = "slurmd will not start" if is_fatal else "two jobs could get it"
            cause = f"{_name(entry.device)} is also on {_short(first.record.statement)}, so {effect}"
            yield _about(entry, cause, "remove one of them")


@rule("mig-gpu-as-whole", ERROR)
def mig_gpu_as_whole(node: CheckContext) -> Remarks:
    for entry in node.flawed(Flaw.NOT_WHOLE):
        cause = f"GPU {entry.named.parents[0]} is listed whole, but is in MIG mode"
        yield Remark(entry.record.statement, cause, f"list its slices instead: {REWRITE}")


@rule("ambiguous-instance", ERROR)
def ambiguous_instance(node: CheckContext) -> Remarks:
    for entry in node.flawed(Flaw.AMBIGUOUS):
        count = len(node.survey.instances[entry.named.instances[0]])
        instance = caps.describe(*entry.named.instances[0])
        cause = f"the line has only the cap of {instance}, which has {count} compute instances"
        yield Remark(entry.record.statement, cause, "give each a line with its own cap", entry.fix)


@rule("parent-denied", ERROR)
def parent_denied(node: CheckContext) -> Remarks:
    """The cgroup denies a job each listed file that none of its own lines has."""
    listed = {
        address: entry.record.statement
        for entry in reversed(node.entries)
        for address in entry.named.addresses
    }
    for entry in [] if node.detection else node.entries:
        if entry.flaw or not (device := entry.device) or device.minor is None:
            continue
        for path, address in zip(device.needs, [(device.minor, None, None), (device.minor, device.gi, None)]):
            if address in listed and address not in entry.named.addresses:
                other = _short(listed[address])
                cause = f"the slice needs {path}, which a device cgroup denies it because {other} lists it"
                yield Remark(entry.record.statement, cause, "list it here too", entry.naming(device))
                break


@rule("unlisted-device", WARNING)
def unlisted_device(node: CheckContext) -> Remarks:
    if node.detection or node.repaired.lacks_lines or not node.survey.has_mig:
        return
    if not node.records:
        if not node.repaired.conf.autodetect:
            cause = f"no line lists a GPU of {node.survey.node}, so every job can open all its slices"
            yield Remark(
                Place(node.survey.beside_conf("gres.conf")), cause, 'write them with "mig-resolve gres-conf"'
            )
        return
    covered = {device for entry in node.entries for device in (entry.device, entry.meant)}
    told = {entry.named.instances[0][0] for entry in node.flawed(Flaw.BARE_GPU)}
    unlisted = [device for device in node.devices if device not in covered and device.minor not in told]
    naming = infer_naming(node.survey) if unlisted else None
    by_node = names_node(node.repaired.conf)
    beside = {entry.device.minor: listed_cores(entry.record) for entry in node.entries if entry.device}
    for device in unlisted:
        if naming and device.minor in node.gpus:
            kind = naming.type_of(node.gpus[device.minor]["name"], device.profile)
            line = Line(kind, device.needs, beside.get(device.minor, ""))
            cause = f"no line has {_name(device)}, so Slurm never grants it and every job can open it"
            fix = node_prefix(node.survey.node if by_node else None) + str(line)
            yield Remark(
                Place(node.survey.beside_conf("gres.conf")), cause, "add it, and count it in Gres=", fix
            )


@rule("gi-without-ci", WARNING)
def gi_without_ci(node: CheckContext) -> Remarks:
    for (minor, gi), cis in node.survey.instances.items():
        if not cis:
            cause = f"{caps.describe(minor, gi)} has no compute instance, so no job can use it"
            gpu = node.gpus[minor]["uuid"] if minor in node.gpus else "GPU"
            yield Remark(None, cause, f'run "nvidia-smi mig -i {gpu} -gi {gi} -cci"')


def _about(entry: Entry, cause: str, cure: str = REWRITE) -> Remark:
    if entry.meant and entry.fix:
        cure = f"it probably means {_name(entry.meant)}"
    return Remark(entry.record.statement, cause, cure, entry.fix)


def _name(device: Row) -> str:
    return caps.describe(device.minor or 0, device.gi, device.ci) + (
        f" ({device.profile})" if device.profile else ""
    )


def _owner(node: CheckContext, path: str) -> str:
    return caps.describe(*(node.addresses[path] or (0,)))


def _short(statement: Statement) -> str:
    return f"{os.path.basename(statement.path)}:{statement.line}"
