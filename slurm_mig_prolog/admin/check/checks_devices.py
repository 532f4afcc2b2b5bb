"""The GPUs and their instances, and devices that Slurm does not grant as GPUs."""

from __future__ import annotations

from ...dynamic.survey import dynamic_minors
from ...errors import quoted
from ...nvidia import caps
from ..gres_conf.device_rules import APPLY_LAYOUT
from ..gres_conf.model import Kind
from .context import CheckContext, NodeFiles
from .finding import ERROR, WARNING, Remark, Remarks
from .registry import file_check, node_check


@node_check("driver-fault", ERROR, "The driver answers, but not for every GPU or slice.")
def driver_fault(node: CheckContext) -> Remarks:
    for fault in node.survey.inventory["faults"] if node.expects_driver else ():
        yield Remark(None, fault, 'see "nvidia-smi -L" and the kernel\'s log')


@node_check("no-instances", ERROR, "A GPU is in MIG mode but has no slices, as an A100 is after a reboot.")
def no_instances(node: CheckContext) -> Remarks:
    sliced = {minor for minor, _ in node.survey.instances}
    for minor, gpu in node.gpus.items():
        if gpu["mig"] and minor not in sliced and minor not in dynamic_minors(node.machine):
            cause = f"GPU {minor} is in MIG mode but has no instances, as after a reboot"
            yield Remark(None, cause, APPLY_LAYOUT)


@node_check("mig-off", ERROR, "Slices are listed for a GPU whose MIG mode is off, as after a reboot.")
def mig_off(node: CheckContext) -> Remarks:
    for first in {one.cause: one for one in reversed(node.differences(Kind.MIG_OFF))}.values():
        yield Remark(first.record and first.record.statement, first.cause, first.cure)
    for minor in sorted(dynamic_minors(node.machine) & node.gpus.keys()):
        if not node.gpus[minor]["mig"]:
            cause = f"GPU {minor} is dynamic, but its MIG mode is off, as after a reboot"
            yield Remark(None, cause, APPLY_LAYOUT)


@node_check("gi-without-ci", WARNING, "A GPU instance has no compute instance, so no job can use it.")
def gi_without_ci(node: CheckContext) -> Remarks:
    for (minor, gi), cis in node.survey.instances.items():
        if not cis:
            cause = f"{caps.describe(minor, gi)} has no compute instance, so no job can use it"
            gpu = node.gpus[minor]["uuid"] if minor in node.gpus else "GPU"
            yield Remark(None, cause, f'run "nvidia-smi mig -i {gpu} -gi {gi} -cci"')


@file_check("other-gres-name", WARNING, "A device is not listed as Name=gpu, so no task gets its UUID.")
def other_gres_name(node: NodeFiles) -> Remarks:
    others = node.comparison.files.other_records
    for name, record in {one.name: one for one in reversed(others)}.items():
        if name not in node.files.gres_types:
            cause = f"Slurm ignores each line with Name={quoted(name)}, which GresTypes lacks"
            cure = "write Name=gpu"
        elif any(node.lists_slice(one) for one in others if one.name == name):
            cause = f"Slurm grants these slices as {quoted(name)}, but tasks get UUIDs only for gpu"
            cure = "write Name=gpu with a Type on each such line, and count them as gpu:TYPE:COUNT in Gres="
        else:
            continue
        yield Remark(record.statement, cause, cure)
