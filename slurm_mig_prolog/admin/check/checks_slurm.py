"""How Slurm is set up, and what its version does with MIG."""

from __future__ import annotations

from ...nodemap.loaded_files import changed_since_loaded
from ...nodemap.model import BY_NVML
from ...slurm import versions
from ..words import release
from .context import CheckContext, NodeFiles
from .finding import ERROR, NOTE, WARNING, Place, Remark, Remarks
from .registry import file_check, node_check

# By the release that fixes each.
_FAULTS_OF_NVML = {
    versions.NVML_FINDS_CAPS_BY_MINOR: "takes the wrong caps where a GPU's minor is not its index",
    versions.NVML_CONFINES_TO_THE_RIGHT_SLICES: "can confine a job to the wrong slices",
    versions.NVML_GIVES_EACH_TASK_ITS_UUID: "gives all tasks the same slice under --gpus-per-task",
}


@file_check("gres-types", ERROR, "GresTypes= lacks gpu, so Slurm ignores the GPUs.")
def gres_types(node: NodeFiles) -> Remarks:
    listed = node.files.gres_types
    if (node.wanted or node.records) and "gpu" not in listed:
        fix = "GresTypes=" + ",".join(["gpu", *(name for name in listed if name.strip("'").lower() != "gpu")])
        cause = "GresTypes lacks gpu, so Slurm ignores the GPUs"
        yield Remark(node.files.place_of("grestypes"), cause, "add it", None if "'" in fix else fix)


@node_check("old-slurm", ERROR, "Slurm is older than 22.05, and ignores the TaskProlog's refusal.")
def old_slurm(node: CheckContext) -> Remarks:
    if node.has_mig and () < node.files.version < versions.TASK_PROLOG_CAN_REFUSE:
        cause = f"Slurm {release(node.files.version)} lets a task run that the TaskProlog refuses"
        yield Remark(None, cause, f"upgrade to {release(versions.TASK_PROLOG_CAN_REFUSE)} or later")


@node_check("stale-slurmd", WARNING, "One of Slurm's files changed after slurmd loaded it.")
def stale_slurmd(node: CheckContext) -> Remarks:
    if not node.has_mig:
        return
    paths = [node.files.path("gres.conf"), node.files.path("cgroup.conf")]
    paths += [record.statement.path for record in node.records]
    paths += [node.gres_place.path] if node.gres_place else []
    for path in changed_since_loaded(node.survey, paths) or ():
        cause = "the file changed after slurmd started, so slurmd may number the devices differently"
        yield Remark(Place(path), cause, "restart slurmd when the node is idle")


@node_check("slurm-mig-fault", NOTE, "This version of Slurm has a known bug with MIG.")
def slurm_mig_fault(node: CheckContext) -> Remarks:
    version = node.files.version if node.has_mig else ()
    if () < version < versions.TYPED_GPUS_PER_TASK_NAMES_DEVICES:
        cause = f"Slurm {release(version)} names no device for a step with a typed --gpus-per-task"
        yield Remark(None, cause, "use ConstrainDevices=yes, or upgrade")
    for fixed_in, fault in _FAULTS_OF_NVML.items():
        if () < version < fixed_in and node.detection == BY_NVML:
            yield Remark(
                None, f"Slurm {release(version)} {fault}", f"upgrade to {release(fixed_in)} or later"
            )
