"""Slurm's own detection of GPUs."""

from __future__ import annotations

from collections.abc import Iterable

from ...errors import quoted
from ...nodemap.model import BY_NVML
from ...slurm import autodetect
from ...slurm.autodetect import NVML_LINK
from ...slurm.files import Statement
from ...slurm.slurm_conf import position
from ..gres_conf.repair import RepairedLine
from ..gres_conf.text import changed
from .context import CheckContext, NodeFiles
from .finding import ERROR, NOTE, WARNING, Place, Remark, Remarks
from .registry import file_check, node_check

_LIST = 'take the lines of "mig-resolve gres-conf"'


@node_check("autodetect-missing", ERROR, "The node needs AutoDetect, but this Slurm lacks the plugin.")
def autodetect_missing(node: CheckContext) -> Remarks:
    line, is_idle = node.conf.autodetect_statement, _idle_plugin(node.conf.autodetect, node.detection)
    cause = f"this Slurm has no plugin for AutoDetect={quoted(node.conf.autodetect)}"
    if _stops_slurmd(node):
        cause, install = f"{cause}, so slurmd will not start", "install slurm-wlm-nvml-plugin"
        yield (
            _turn_off(node, cause, install) if node.records else Remark(line, cause, f"{install}, or {_LIST}")
        )
    elif is_idle and not node.records and node.wanted and not lacks_nvml_link(node):
        yield Remark(line, f"{cause}, so it finds no GPU", f"install it, or {_LIST}")


@file_check("autodetect-conflict", ERROR, "Two lines give the node different values of AutoDetect=.")
def autodetect_conflict(node: NodeFiles) -> Remarks:
    lines = _own_autodetect_lines(node.gres_lines, node.name)
    for line in lines[1:]:
        if autodetect.word_in(line.values["autodetect"]) != autodetect.word_in(lines[0].values["autodetect"]):
            cause = f"line {lines[0].line} gives the node another AutoDetect=, so slurmd will not start"
            yield Remark(line, cause, "keep one of them")


@file_check("unknown-autodetect", WARNING, "Slurm does not know this value of AutoDetect=, and ignores it.")
def unknown_autodetect(node: NodeFiles) -> Remarks:
    if (value := node.conf.autodetect) and not autodetect.word_in(value):
        cause = f"Slurm does not know AutoDetect={quoted(value)}, so it detects nothing"
        cure = "remove it" if node.records else f"write AutoDetect=nvml, or {_LIST}"
        yield Remark(node.conf.autodetect_statement, cause, cure)


@node_check("autodetect-mixed", WARNING, "AutoDetect is on beside listed slices, or Slurm ignores it.")
def autodetect_mixed(node: CheckContext) -> Remarks:
    slices = [record.statement for record in node.records if node.lists_slice(record)]
    if slices and autodetect.word_in(node.conf.autodetect) and not _stops_slurmd(node):
        missing = NVML_LINK if lacks_nvml_link(node) else "its plugin"
        effect = (
            "Slurm reorders or drops" if node.detection else f"installing {missing} would reorder or drop"
        )
        cause = f"AutoDetect is on beside hand-written slices, and {effect} them"
        yield _turn_off(node, cause, "remove the slices' lines" if node.detection else "")
    ignored = [line for line in slices if line.first_key == "name" and "autodetect" in line.values]
    for line in [] if node.conf.autodetect else ignored[:1]:
        cause = "Slurm ignores AutoDetect= on lines that start with Name=, such as this one"
        yield Remark(line, cause, "remove it from each", changed(line, "AutoDetect", ""))


@node_check("nvml-library", WARNING, "AutoDetect=nvml needs libnvidia-ml.so, which is not installed.")
def nvml_library(node: CheckContext) -> Remarks:
    # Beside hand-written slices the link would do harm, as autodetect-mixed says.
    if lacks_nvml_link(node) and not any(map(node.lists_slice, node.records)):
        cause = f"this Slurm loads {NVML_LINK}, which is not installed, so it detects nothing"
        yield Remark(node.conf.autodetect_statement, cause, f"link that name to {NVML_LINK}.1")


@node_check("autodetect-available", NOTE, "This Slurm has AutoDetect=nvml, so you may not need our hooks.")
def autodetect_available(node: CheckContext) -> Remarks:
    if node.has_mig and _has_nvml_plugin(node) and not autodetect.lacks_nvml_link(node.survey.slurm):
        state = "uses" if node.detection == BY_NVML else "has"
        cause = f"this Slurm {state} AutoDetect=nvml, which gives jobs their slices' UUIDs by itself"
        yield Remark(None, cause, "with it you may not need mig-task-prolog")


def lacks_nvml_link(node: CheckContext) -> bool:
    """Whether only the library's name keeps AutoDetect=nvml from running."""
    return _idle_plugin(node.conf.autodetect, node.detection) == BY_NVML and _has_nvml_plugin(node)


def _idle_plugin(asked: str, running: str) -> str:
    """The plugin that AutoDetect= asks for, if it does not run."""
    return "" if running else autodetect.word_in(asked)


def _has_nvml_plugin(node: CheckContext) -> bool:
    return BY_NVML in (node.survey.slurm.plugins(node.survey.slurm_conf.value("plugindir")) or ())


def _stops_slurmd(node: CheckContext) -> bool:
    return autodetect.stops_slurmd(node.conf.autodetect, node.detection, node.survey.slurm) and bool(
        node.gpus
    )


def _own_autodetect_lines(gres_lines: Iterable[RepairedLine], node: str) -> list[Statement]:
    lines = (line.statement for line in gres_lines)
    return [
        line
        for line in lines
        if line.first_key == "nodename"
        and "autodetect" in line.values
        and position(line, "nodename", node) is not None
    ]


def _turn_off(node: CheckContext, cause: str, alternative: str) -> Remark:
    """slurmd does not start if two of a node's own lines disagree, so only a global value is overridden."""
    cure = f"{alternative}, or turn it off for this node" if alternative else "turn it off for this node"
    line, own = node.conf.autodetect_statement, _own_autodetect_lines(node.gres_lines, node.name)
    # Without detection, the lines alone must make up what Gres= counts.
    lists_all = sum(len(record.units) for record in node.records) >= sum(node.wanted.values())
    if not line or len(own) > 1 or not lists_all:
        return Remark(line, cause, cure)
    if own:
        return node.correction(line, cause, cure, changed(line, "AutoDetect", "off"))
    cure = f"{cure}: keep line {line.line}, and add this one"
    return Remark(Place(line.path), cause, cure, f"NodeName={node.name} AutoDetect=off")
