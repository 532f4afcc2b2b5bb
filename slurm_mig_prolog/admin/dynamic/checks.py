"""Dynamic slices: what they need of Slurm, and whether all their parts agree."""

from __future__ import annotations

import os

from ...dynamic import CONFIG_PATH, cli_filter, fence
from ...dynamic.accounting import missing_tres, unbilled
from ...dynamic.config import read_config
from ...dynamic.gres import (
    cluster_meanings,
    meanings_in,
    with_dynamic_gres,
)
from ...dynamic.names import PAD_PARTITION, SIZE_GRES, is_dynamic_type
from ...dynamic.pad_faults import drain_reason, pad_faults
from ...dynamic.slurm_conf import NeededSetting, missing_settings, partitions_with, why_pads_cannot_start
from ...dynamic.survey import dynamic_minors
from ...errors import Problem
from ...slurm import versions
from ...slurm.gres_conf import SHARED
from ..check import facts
from ..check.checks_hooks import runs
from ..check.context import CheckContext, NodeFiles
from ..check.finding import ERROR, SEE_DIFF, WARNING, Place, Remark, Remarks
from ..check.registry import file_check, node_check
from ..gres_conf.model import Kind
from .differences import OTHER_SHARDS

RUN_SETUP = '"mig-resolve setup" with the node\'s layout prints what is missing'


def _is_dynamic(node: NodeFiles) -> bool:
    return any(map(is_dynamic_type, node.wanted)) or bool(node.counts(SIZE_GRES))


@file_check("dynamic-old-slurm", ERROR, "Dynamic slices need Slurm 24.11 or later.")
def dynamic_old_slurm(node: NodeFiles) -> Remarks:
    if _is_dynamic(node) and () < node.files.version < versions.SHARDS_SURVIVE_A_RESTART:
        cause = (
            "dynamic slices need Slurm 24.11 or later; an older one can hand out more shards than there are"
        )
        yield Remark(node.gres_place, cause, "upgrade Slurm, or give the node fixed slices")


@file_check("dynamic-preemption", ERROR, "Preemption is on for a node with dynamic slices.")
def dynamic_preemption(node: NodeFiles) -> Remarks:
    conf = node.survey.slurm_conf
    if not _is_dynamic(node) or not conf.value("preempttype").endswith(("qos", "partition_prio")):
        return
    cure = "keep dynamic slices to nodes without preemption"
    if conf.value("preempttype").endswith("qos"):
        cause = "under preempt/qos a job may preempt a pad, or wait for ever behind one"
        yield Remark(node.files.place_of("preempttype"), cause, f"{cure}, which any QOS can turn on")
        return
    default = ",".join(conf.items("PreemptMode")).lower() or "off"
    for partition in partitions_with(conf, node.name):
        if partition.name != PAD_PARTITION and partition.values.get("preemptmode", default) != "off":
            cause = f"a pad would preempt the jobs of {partition.name} on {node.name}"
            yield Remark(partition.statement, cause, f"give that partition PreemptMode=OFF, or {cure}")


@file_check("dynamic-slurm-conf", ERROR, "slurm.conf lacks something that dynamic slices need, or undoes it.")
def dynamic_slurm_conf(node: NodeFiles) -> Remarks:
    if not _is_dynamic(node):
        return
    conf, place_of = node.survey.slurm_conf, node.files.place_of
    yield from (_add_setting(node, needed) for needed in missing_settings(conf))
    if why := why_pads_cannot_start(conf, node.name):
        yield Remark(node.gres_place, f"{why}, so jobs will start that find no room", RUN_SETUP)
    for key, word, effect in (
        ("PrologFlags", "RunInJob", "hides the other GPUs from the Prolog and the Epilog"),
        ("SelectTypeParameters", "MULTIPLE_SHARING_GRES_PJ", "lets a job's shards come from several GPUs"),
    ):
        if conf.has_item(key, word):
            yield Remark(place_of(key.lower()), f"{word} {effect}, which breaks dynamic slices", "remove it")
    for partition in partitions_with(conf, node.name):
        if partition.values.get("oversubscribe") == "exclusive":
            cause = f"each job of {partition.name} takes all the GPUs, and so cannot get a dynamic slice"
            yield Remark(partition.statement, cause, "take the node out of that partition")
        if partition.values.get("exclusiveuser") in ("yes", "up", "true", "1"):
            cause = f"ExclusiveUser of {partition.name} blocks root's pads, so jobs will find no room"
            yield Remark(partition.statement, cause, "remove it, or take the node out of that partition")


def _add_setting(node: NodeFiles, needed: NeededSetting) -> Remark:
    cause = f"dynamic slices need more in {needed.key}: as it is, {needed.without_it}"
    return Remark(node.files.place_of(needed.key.lower()), cause, "add it", f"{needed.key}={needed.value}")


@node_check("dynamic-no-hook", ERROR, "The node has dynamic GPUs, but one of our three hooks does not run.")
def dynamic_no_hook(node: CheckContext) -> Remarks:
    for key, program in facts.HOOKS.items() if dynamic_minors(node.machine) else ():
        if not runs(node, key, program):
            cause = f"dynamic slices need all three hooks, but the {key} does not run {program}"
            yield Remark(node.files.place_of(key.lower()), cause, f"make it the {key}, or call it from yours")


@file_check("dynamic-unconfined", ERROR, "Dynamic slices need the device cgroup.")
def dynamic_unconfined(node: NodeFiles) -> Remarks:
    if _is_dynamic(node) and not node.survey.constrains_devices:
        yield Remark(node.gres_place, f"{fence.UNCONFINED}, so the Prolog will drain the node", fence.CONFINE)


@node_check("dynamic-fence", ERROR, "The kernel cannot fence dynamic slices.")
def dynamic_fence(node: CheckContext) -> Remarks:
    if dynamic_minors(node.machine) and (fault := fence.kernel_fault(node.survey)):
        yield Remark(None, fault.cause, fault.cure)


@file_check("dynamic-type-clash", ERROR, "The name of a dynamic size means something else on another node.")
def dynamic_type_clash(node: NodeFiles) -> Remarks:
    if SIZE_GRES not in node.files.gres_types:
        return
    meanings = cluster_meanings(node.survey.slurm_conf)
    for kind, shards in meanings_in(node.gres) if node.wanted else ():
        for other, where in meanings.get(kind, {}).items():
            if other != shards:
                cause = f"{kind} is {_meaning(shards)} here, but {_meaning(other)} on {where}"
                cure = 'run "mig-resolve reslice" on the node with dynamic slices, which renames the size'
                yield Remark(node.gres_place, f"{cause}, and jobs can ask for only one of them", cure)


def _meaning(shards: int | None) -> str:
    return "a fixed device" if shards is None else f"a dynamic size of {shards} shards"


@file_check("dynamic-filter", ERROR, "cli_filter.lua is missing, or does not fit the node's Gres=.")
def dynamic_filter(node: NodeFiles) -> Remarks:
    if SIZE_GRES not in node.files.gres_types:
        return
    called = cli_filter.called_file(node.survey.slurm_conf, os.path.dirname(node.files.path("slurm.conf")))
    known = cli_filter.installed_sizes(node.survey.machine, called)
    place = Place(called)
    cure = 'see "mig-resolve gres-conf --cli-filter", whose first lines say how to call it from your own'
    sizes = node.counts(SIZE_GRES)
    if sizes and known is None:
        yield Remark(place, "the filter for dynamic slices is missing, or is not called from here", cure)
    elif wrong := [kind for kind, shards in sizes.items() if (known or {}).get(kind) != shards]:
        yield Remark(place, f"the filter does not turn {wrong[0]} into {sizes[wrong[0]]} shards", cure)
    elif stale := set(known or ()).intersection(node.wanted):
        cause = f"the filter takes {min(stale)} for a dynamic size, so no job gets this node's"
        yield Remark(place, cause, cure)


@node_check("dynamic-mismatch", ERROR, "Gres= or gres.conf does not fit the node's dynamic GPUs.")
def dynamic_mismatch(node: CheckContext) -> Remarks:
    try:
        config = read_config(node.machine)
    except Problem as problem:
        yield Remark(None, problem.cause, problem.cure)
        return
    if not config and _is_dynamic(node):
        yield Remark(node.gres_place, f"Gres= has dynamic GPUs, but {CONFIG_PATH} is missing", RUN_SETUP)
        return
    for one in node.differences(Kind.DYNAMIC):
        if one.cause == OTHER_SHARDS:
            yield node.gres_correction(one.cause, "correct it", with_dynamic_gres(node.gres, config))
        else:
            place = one.record.statement if one.record else Place(node.files.path("gres.conf"))
            yield Remark(place, one.cause, SEE_DIFF)
    for record in node.conf.records if config else ():
        if record.name in SHARED and not is_dynamic_type(record.type):
            cause = f"a job that asks for a dynamic size could land on this {record.name} line"
            yield Remark(record.statement, cause, "keep other shards and MPS to other nodes")


@file_check("dynamic-accounting", WARNING, "Limits or billing miss some jobs on dynamic slices.")
def dynamic_accounting(node: NodeFiles) -> Remarks:
    if not _is_dynamic(node):
        return
    conf = node.survey.slurm_conf
    if needed := missing_tres(conf):
        yield _add_setting(node, needed)
    for partition, resource in unbilled(conf, node.name):
        cause = f"TRESBillingWeights lacks {resource}, so some jobs get a dynamic slice free of charge"
        shards = max(node.counts(SIZE_GRES).values(), default=1)
        yield Remark(partition.statement, cause, f"give gres/gpu {shards} times the weight of gres/shard")


@node_check("dynamic-pad", WARNING, "A pad cannot start, or a limit could stop it.")
def dynamic_pad(node: CheckContext) -> Remarks:
    for fault in (
        pad_faults(node.survey.slurm, node.survey.slurm_conf, node.name) if _is_dynamic(node) else ()
    ):
        yield Remark(None, fault.cause, fault.cure)


@node_check("dynamic-no-room", ERROR, "The node is drained until it needs no pad.")
def dynamic_no_room(node: CheckContext) -> Remarks:
    # An error, so that the health check leaves this drain alone.
    if reason := drain_reason(node.survey.slurm, node.name):
        cause = f"the node is drained: {reason.partition(': ')[2].partition(';')[0]}"
        resume = f"scontrol update NodeName={node.name} State=RESUME"
        yield Remark(None, cause, f'let root\'s jobs start in {PAD_PARTITION}, and then run "{resume}"')
