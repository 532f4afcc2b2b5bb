"""Slurm's own detection of GPUs."""

from __future__ import annotations

from ...errors import Problem, quoted
from ...nodemap.model import BY_NVML
from . import facts
from .context import CheckContext
from .finding import ERROR, NOTE, WARNING, Remark, Remarks, rule
from .repair import changed

# Debian builds Slurm with NVML and ships the plugin apart. Its 22.05 and 26.05 go on without it.
DEBIAN_THAT_NEEDS_THE_PLUGIN = (24, 11)
_LIST = 'take the lines of "mig-resolve gres-conf"'


@rule("autodetect-missing", ERROR)
def autodetect_missing(node: CheckContext) -> Remarks:
    conf = node.repaired.conf
    cause = f"this Slurm has no plugin for AutoDetect={quoted(conf.autodetect)}"
    if _stops_slurmd(node):
        cure = "install slurm-wlm-nvml-plugin, or " + ("turn it off for this node" if node.records else _LIST)
        fix = _off(node) if node.records else None
        yield Remark(conf.autodetect_statement, f"{cause}, so slurmd will not start", cure, fix)
    elif node.autodetect_plugin_missing and not node.lacks_nvml_link and (node.wanted or node.survey.has_mig):
        yield Remark(conf.autodetect_statement, f"{cause}, so it finds no GPU", f"install it, or {_LIST}")


@rule("autodetect-mixed", WARNING)
def autodetect_mixed(node: CheckContext) -> Remarks:
    conf = node.repaired.conf
    if conf.autodetect and node.lists_slices and not _stops_slurmd(node):
        effect = (
            "Slurm reorders or drops them"
            if node.detection
            else "installing its plugin would reorder or drop them"
        )
        cause = f"AutoDetect is on beside hand-written slices, and {effect}"
        yield Remark(
            conf.autodetect_statement,
            cause,
            "remove the slices' lines, or turn it off for this node",
            _off(node),
        )
    idle = (
        r for r in node.lists_slices if r.statement.first_key == "name" and "autodetect" in r.statement.values
    )
    if not conf.autodetect and (record := next(idle, None)):
        cause = "Slurm ignores AutoDetect= on lines that start with Name=, such as this one"
        yield Remark(
            record.statement, cause, "remove it from each", changed(record.statement, "AutoDetect", "")
        )


@rule("nvml-library", WARNING)
def nvml_library(node: CheckContext) -> Remarks:
    if node.repaired.conf.autodetect == BY_NVML and node.lacks_nvml_link:
        cause = f"this Slurm loads {facts.NVML_LINK}, which is not installed, so it detects nothing"
        yield Remark(node.repaired.conf.autodetect_statement, cause, f"link that name to {facts.NVML_LINK}.1")


@rule("autodetect-available", NOTE)
def autodetect_available(node: CheckContext) -> Remarks:
    if node.survey.has_mig and BY_NVML in node.plugins and not node.lacks_nvml_link:
        state = "uses" if node.detection == BY_NVML else "has"
        cause = f"this Slurm {state} AutoDetect=nvml, which gives jobs their slices' UUIDs by itself"
        yield Remark(None, cause, "with it you may not need mig-task-prolog")


def _stops_slurmd(node: CheckContext) -> bool:
    if node.repaired.conf.autodetect != BY_NVML or node.detection or not node.gpus:
        return False
    try:
        return (
            node.survey.slurm.version()[:2] == DEBIAN_THAT_NEEDS_THE_PLUGIN and node.survey.slurm.is_debians()
        )
    except Problem:
        return False


def _off(node: CheckContext) -> str:
    return f"NodeName={node.survey.node} AutoDetect=off"
