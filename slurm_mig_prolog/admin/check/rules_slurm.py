"""How Slurm is set up, and what its version does with MIG."""

from __future__ import annotations

from ...errors import Problem
from ...nodemap.model import BY_NVML
from ..loaded_files import changed_since_loaded
from ..words import release
from .context import CheckContext
from .finding import ERROR, NOTE, WARNING, Place, Remark, Remarks, rule

OLDEST_SLURM = (22, 5)

# From Slurm's changelog: the release that mends it, whether only AutoDetect=nvml has it, and the fault.
_KNOWN_FAULTS = (
    ((22, 5, 6), True, "takes the wrong caps where a GPU's minor is not its index"),
    ((23, 2, 0), False, "names no device for a step with a typed --gpus-per-task"),
    ((23, 2, 7), True, "can confine a job to the wrong slices"),
    ((23, 11, 4), True, "gives all tasks the same slice under --gpus-per-task"),
)


@rule("gres-types", ERROR)
def gres_types(node: CheckContext) -> Remarks:
    listed = [name for name in node.survey.slurm_conf.value("grestypes").split(",") if name]
    if (node.wanted or node.records) and "gpu" not in listed:
        fix = "GresTypes=" + ",".join(["gpu", *(name for name in listed if name.lower() != "gpu")])
        yield Remark(
            place_of(node, "grestypes"), "GresTypes lacks gpu, so Slurm ignores the GPUs", "add it", fix
        )


@rule("old-slurm", ERROR)
def old_slurm(node: CheckContext) -> Remarks:
    if node.survey.has_mig and (version := _version_if_known(node)) and version < OLDEST_SLURM:
        yield Remark(
            None,
            f"Slurm {release(version)} lets a task run that the TaskProlog refuses",
            "upgrade to 22.05 or later",
        )


@rule("no-isolation", WARNING)
def no_isolation(node: CheckContext) -> Remarks:
    if not node.survey.has_mig:
        return
    effect = "so a job that sets CUDA_VISIBLE_DEVICES itself can use any slice"
    plugins = [
        name for name in node.survey.slurm_conf.value("taskplugin").split(",") if name and "none" not in name
    ]
    if not any("cgroup" in name for name in plugins):
        fix = f"TaskPlugin={','.join([*plugins, 'task/cgroup'])}"
        yield Remark(place_of(node, "taskplugin"), f"TaskPlugin lacks task/cgroup, {effect}", "add it", fix)
    if not node.survey.cgroup_conf.is_yes("constraindevices"):
        said = node.survey.cgroup_conf.settings.get("constraindevices")
        place = said[-1].statement if said else Place(node.survey.beside_conf("cgroup.conf"))
        yield Remark(place, f"ConstrainDevices is off, {effect}", "turn it on", "ConstrainDevices=yes")


@rule("stale-slurmd", WARNING)
def stale_slurmd(node: CheckContext) -> Remarks:
    if not node.survey.has_mig:
        return
    paths = [
        node.survey.beside_conf("gres.conf"),
        node.survey.beside_conf("cgroup.conf"),
        *(record.statement.path for record in node.records),
    ]
    paths += [node.gres_place.path] if node.gres_place else []
    for path in changed_since_loaded(node.survey, paths) or ():
        cause = "the file changed after slurmd started, so slurmd may number the devices differently"
        yield Remark(Place(path), cause, "restart slurmd when the node is idle")


@rule("slurm-mig-fault", NOTE)
def slurm_mig_fault(node: CheckContext) -> Remarks:
    version = _version_if_known(node) if node.survey.has_mig else ()
    for mended_in, needs_nvml, fault in _KNOWN_FAULTS if version else ():
        if version < mended_in and (node.detection == BY_NVML or not needs_nvml):
            cure = (
                f"upgrade to {release(mended_in)} or later"
                if needs_nvml
                else "use ConstrainDevices=yes, or upgrade"
            )
            yield Remark(None, f"Slurm {release(version)} {fault}", cure)


def place_of(node: CheckContext, key: str) -> Place:
    """The line of slurm.conf that sets a key, or else the file."""
    said = node.survey.slurm_conf.settings.get(key)
    return (
        Place(said[-1].statement.path, said[-1].statement.line)
        if said
        else Place(node.survey.conf_path or "")
    )


def _version_if_known(node: CheckContext) -> tuple[int, ...]:
    """A node may have slurmd without scontrol."""
    try:
        return node.survey.slurm.version()
    except Problem:
        return ()
