"""Print gres.conf for this node's live slices and whole GPUs. It edits no file.

  mig-resolve gres-conf > gres.conf.new
  mig-resolve gres-conf --node-gres    the Gres= value that goes with it
  mig-resolve gres-conf --diff         what to change in the files in use
  mig-resolve gres-conf gpu*.json      one file for many nodes' snapshots

A line that works stays as it is, and new lines follow the style of the others.
On a new node, Types are named {model}_{profile}. The fields of a pattern are:

  {profile}  1g.10gb    {model}  h100    {name}  nvidia_h100_80gb_hbm3
  {profile_} 1g_10gb    {MODEL}  H100

Exit status: 0 success, 1 a difference or a failure, 2 a wrong command line.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import functools
from collections.abc import Collection

from ...admin.devices import all_devices, left_out
from ...admin.gres_conf.compare import compare
from ...admin.gres_conf.edits import Plan, Wishes, plan_edits, present_naming
from ...admin.gres_conf.model import GresFiles, Intent
from ...admin.gres_conf.nodes import NodeGroup, cluster_filter, fold_snapshots
from ...admin.gres_conf.reading import compare_node, read_files, read_hardware
from ...admin.gres_conf.render import FileChange, gres_changes, gres_conf_changes, names_node, whole_file
from ...admin.gres_conf.text import node_prefix
from ...admin.gres_conf.topology import cores_near_gpus
from ...admin.gres_conf.type_names import Naming
from ...admin.nodes import node_name_mismatch
from ...admin.words import release
from ...dynamic.survey import dynamic_minors
from ...errors import Problem, WrongCall
from ...nodemap.survey import Survey
from ...slurm import versions
from ...slurm.gres_conf import GresConf
from ..output import say, show, show_json


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("snapshots", nargs="*", metavar="SNAPSHOT", help="write one file for these nodes, with host ranges")
    add("--type", metavar="PATTERN", help="how to name Types; '' for none")
    add(
        "--whole-type",
        metavar="PATTERN",
        help="the same for whole GPUs (default: --type without the profile)",
    )
    add(
        "--nodename",
        action=argparse.BooleanOptionalAction,
        help="start each line with NodeName= (default: as the present file does)",
    )
    add(
        "--cores",
        action=argparse.BooleanOptionalAction,
        help="write Cores=, the socket near each GPU (default: as the present file does)",
    )
    add(
        "--uuid",
        action=argparse.BooleanOptionalAction,
        help="write UUID= and Flags=env_uuid, for Slurm 26.11 (default: as the present file does)",
    )
    add("--all", action="store_true", help="also list the GPUs that the present files leave out")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--node-gres", action="store_true", help="print the Gres= value for slurm.conf instead")
    instead("--cli-filter", action="store_true", help="print the cli_filter.lua for dynamic slices instead")
    instead("--diff", action="store_true", help="compare with gres.conf and Gres= as they are")


def run(arguments: argparse.Namespace, survey: Survey) -> int:
    plan_for = functools.partial(_plan, arguments)
    if arguments.snapshots:
        if arguments.diff or arguments.snapshot or arguments.node or arguments.nodename is False:
            raise WrongCall(
                "--diff, --snapshot, --node and --no-nodename are for one node", "leave out SNAPSHOT"
            )
        _show_groups(
            arguments, survey, fold_snapshots(arguments.snapshots, arguments.slurm_conf, plan_for, say)
        )
        return 0
    if arguments.snapshot is None and (cause := node_name_mismatch(survey)):
        say(f"{cause}, so the devices here stand in for that node's")
    plan = plan_for(survey, ())
    for remark in plan.remarks:
        say(remark)
    if arguments.diff:
        return _show_changes(_changes(plan, survey, arguments.nodename), arguments.json)
    named = names_node(plan.comparison.files.conf) if arguments.nodename is None else arguments.nodename
    nodename = survey.node if named else None
    _show_groups(arguments, survey, [NodeGroup(nodename, plan.gres, whole_file(plan, nodename))])
    return 0


def record(survey: Survey) -> None:
    with contextlib.suppress(Problem):
        compare_node(survey)
    cores_near_gpus(survey)


def _plan(arguments: argparse.Namespace, survey: Survey, new_types: Collection[str]) -> Plan:
    """`new_types` are those that other nodes get in this run."""
    naming = None if arguments.type is None else Naming(arguments.type)
    all_devices(survey.hardware, survey.inventory)  # It refuses a node that cannot be seen whole.
    remarks, hardware = left_out(survey.inventory, dynamic_minors(survey.machine)), read_hardware(survey)
    try:
        files = read_files(survey)
    except Problem as problem:  # Broken files are a reason to write new ones.
        if arguments.diff:
            raise
        files = GresFiles(GresConf([], ""), survey.gres_or(""), {})
        remarks.append(f"nothing is carried over from the present files: {problem.cause}")
    if arguments.uuid and () < files.version < versions.GRES_CONF_KNOWS_UUID:
        remarks.append(f"Slurm {release(files.version)} refuses UUID=; use these lines only from 26.11 on")
    files = dataclasses.replace(files, cluster_types=files.cluster_types.union(new_types))
    intent = Intent(survey.settings.ignore_rules, for_jobs=hardware.gpus.keys() if arguments.all else ())
    comparison = compare(files, hardware, intent)
    if arguments.whole_type is not None:
        naming = (naming or present_naming(comparison)).with_whole(arguments.whole_type)
    wishes = Wishes(naming, arguments.cores, arguments.uuid)
    plan = plan_edits(comparison, wishes, lambda: cores_near_gpus(survey))
    remarks += [] if arguments.diff else [f"{one}; {one.cure}" for one in plan.by_hand]
    return dataclasses.replace(plan, remarks=remarks + plan.remarks)


def _changes(plan: Plan, survey: Survey, named: bool | None) -> list[FileChange]:
    """We cannot see whether other nodes read this same file, unless the admin says that they do not."""
    node, conf = survey.node, survey.slurm_conf
    neighbours = [] if named is False else [name for name in conf.gpu_nodes() if name != node]
    changes = gres_conf_changes(plan, node, survey.beside_conf("gres.conf"), neighbours, named)
    return changes + gres_changes(plan.gres, *survey.node_gres, node, conf.node(node))


def _show_groups(arguments: argparse.Namespace, survey: Survey, groups: list[NodeGroup]) -> None:
    cli_filter = (
        {"cli_filter": cluster_filter(survey.slurm_conf_if_any, survey.node, groups)}
        if arguments.cli_filter
        else {}
    )
    if arguments.json:
        show_json({"nodes": [dataclasses.asdict(group) for group in groups], **cli_filter})
        return
    if cli_filter:
        print(cli_filter["cli_filter"], end="")
        return
    for group in groups:
        if not arguments.node_gres:
            for line in group.gres_conf:
                show(line)
        elif arguments.snapshots:
            show(f"{node_prefix(group.nodename)}Gres={group.gres}")
        else:
            show(group.gres)


def _show_changes(found: list[FileChange], as_json: bool) -> int:
    if as_json:
        show_json({"changes": [dataclasses.asdict(change) for change in found]})
    elif not found:
        say("gres.conf and Gres= fit the hardware")
    else:
        for change in found:
            show(f"@@ {change.where}")
            for line in [f"-{line}" for line in change.remove] + [f"+{line}" for line in change.add]:
                show(line)
            if change.advice:
                show(f"# {change.advice}")
    return 1 if found else 0
