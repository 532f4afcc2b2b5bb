"""cgroup.conf, and the confinement of jobs."""

from __future__ import annotations

import difflib

from ...errors import quoted
from ...slurm import versions
from ..gres_conf.model import Kind
from ..gres_conf.repair import lookalike
from ..words import release
from .cluster_files import ClusterFiles
from .context import NodeFiles
from .finding import WARNING, Place, Remark, Remarks
from .registry import file_check

_ALWAYS, _NEVER = (0,), (99,)
# The keys of cgroup.conf, by the first version that may know them and the first that surely does not.
_KEYS_BY_VERSIONS = {
    (_ALWAYS, _NEVER): (
        "AllowedDevicesFile AllowedRAMSpace AllowedSwapSpace CgroupAutomount CgroupMountpoint CgroupPlugin "
        "ConstrainCores ConstrainDevices ConstrainRAMSpace ConstrainSwapSpace IgnoreSystemd "
        "IgnoreSystemdOnFailure MaxRAMPercent MaxSwapPercent MemoryLimitEnforcement MemoryLimitThreshold "
        "MemorySwappiness MinRAMSpace"
    ),
    (
        _ALWAYS,
        versions.CGROUP_CONF_REFUSES_KMEM,
    ): "AllowedKmemSpace ConstrainKmemSpace MaxKmemPercent MinKmemSpace",
    (
        versions.CGROUP_CONF_MAY_KNOW_CONTROLLERS,
        _NEVER,
    ): "EnableControllers SignalChildrenProcesses SystemdTimeout",
    (versions.CGROUP_CONF_MAY_KNOW_SLICE, _NEVER): "CgroupJobIdPaths CgroupSlice EnableExtraControllers",
    (versions.CGROUP_CONF_KNOWS_DEVICE_MEMORY, _NEVER): "ConstrainDeviceMemory",
    (_ALWAYS, versions.CGROUP_CONF_REFUSES_TASK_AFFINITY): "CgroupReleaseAgentDir TaskAffinity",
}
_KEYS = {key.lower(): (key, span) for span, keys in _KEYS_BY_VERSIONS.items() for key in keys.split()}
# A snapshot has "-" in place of a value that we do not read.
_YES_OR_NO = ("yes", "up", "true", "1", "no", "down", "false", "0", "-")


@file_check("no-isolation", WARNING, "No device cgroup confines jobs, so a job can use any slice.")
def no_isolation(node: NodeFiles) -> Remarks:
    if not node.has_mig or node.survey.constrains_devices:
        return
    effect = "so a job that sets CUDA_VISIBLE_DEVICES itself can use any slice"
    first = ""
    if node.differences(Kind.DENIED_FILE):
        first = "fix parent-at-risk first, then "
    elif node.files.has_several_gpu_nodes:  # They will be confined too.
        first = 'make sure that "mig-resolve check --files-only" finds no parent-at-risk, then '
    if plugins := node.survey.slurm_conf.with_task_cgroup():
        cause, fix = f"TaskPlugin lacks task/cgroup, {effect}", None if first else f"TaskPlugin={plugins}"
        yield Remark(node.files.place_of("taskplugin"), cause, f"{first}add task/cgroup", fix)
    if not node.survey.cgroup_conf.is_yes("constraindevices"):
        said = node.survey.cgroup_conf.settings.get("constraindevices")
        place = said[-1].statement if said else Place(node.files.path("cgroup.conf"))
        fix = "ConstrainDevices=yes" if not first else None
        yield Remark(place, f"ConstrainDevices is off, {effect}", f"{first}set ConstrainDevices=yes", fix)


def unknown_cgroup_keys(files: ClusterFiles) -> Remarks:
    version = files.version
    for statement in files.parsed("cgroup.conf").statements:
        for key, _ in statement.pairs:
            cause = f"has no key {quoted(key)}, so its daemons will not start"
            if key.lower() in _KEYS:
                since, until = _KEYS[key.lower()][1]
                if version and not since <= version < until:
                    yield Remark(statement, f"Slurm {release(version[:2])} {cause}", "remove it")
            elif version[:2] <= versions.NEWEST_KNOWN_SERIES:  # A later Slurm may have new keys.
                close = difflib.get_close_matches(key[:40].lower(), _KEYS, 1, cutoff=0.8)
                cure = f"perhaps you mean {_KEYS[close[0]][0]}" if close else "remove or correct it"
                yield Remark(statement, f"Slurm {cause}", cure)


def bad_cgroup_values(files: ClusterFiles) -> Remarks:
    for statement in files.parsed("cgroup.conf").statements:
        for key, value in statement.values.items():
            is_a_switch = key in _KEYS and key.startswith(("constrain", "ignore"))
            if is_a_switch and value.lower() not in _YES_OR_NO and not lookalike(f"={value}"):
                yield Remark(statement, f"{quoted(value)} is neither yes nor no", "write one of them")
