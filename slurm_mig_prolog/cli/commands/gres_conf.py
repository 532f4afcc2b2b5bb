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

from ...admin.gres_conf.diff import FileChange, changes
from ...admin.gres_conf.nodes import NodeGroup, cluster_filter, fold_snapshots, group_of
from ...admin.gres_conf.text import GresText, names_node, node_prefix
from ...admin.gres_conf.topology import cores_near_gpus
from ...admin.gres_conf.type_names import Naming, infer_naming
from ...admin.nodes import node_name_mismatch
from ...errors import Problem, WrongCall
from ...nodemap.survey import Survey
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
    add("--all", action="store_true", help="also list the GPUs that the present files leave out")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--node-gres", action="store_true", help="print the Gres= value for slurm.conf instead")
    instead("--cli-filter", action="store_true", help="print the cli_filter.lua for dynamic slices instead")
    instead("--diff", action="store_true", help="compare with gres.conf and Gres= as they are")


def run(arguments: argparse.Namespace, survey: Survey) -> int:
    text_of = functools.partial(_text, arguments)
    if arguments.snapshots:
        if arguments.diff or arguments.snapshot or arguments.node or arguments.nodename is False:
            raise WrongCall(
                "--diff, --snapshot, --node and --no-nodename are for one node", "leave out SNAPSHOT"
            )
        _show_groups(
            arguments, survey, fold_snapshots(arguments.snapshots, arguments.slurm_conf, text_of, say)
        )
        return 0
    if arguments.snapshot is None and (cause := node_name_mismatch(survey)):
        say(f"{cause}, so the devices here stand in for that node's")
    text = text_of(survey)
    for remark in text.remarks:
        say(remark)
    if arguments.diff:
        return _show_changes(changes(survey, text, arguments.nodename), arguments.json)
    named = names_node(text.present.conf) if arguments.nodename is None else arguments.nodename
    _show_groups(arguments, survey, [group_of(text, survey.node if named else None)])
    return 0


def record(survey: Survey) -> None:
    with contextlib.suppress(Problem):
        GresText(survey)
    cores_near_gpus(survey)


def _text(arguments: argparse.Namespace, survey: Survey) -> GresText:
    naming = infer_naming(survey) if arguments.type is None else Naming(arguments.type)
    if arguments.whole_type is not None:
        naming = naming.with_whole(arguments.whole_type)
    return GresText(survey, naming, arguments.cores, every_device=arguments.all)


def _show_groups(arguments: argparse.Namespace, survey: Survey, groups: list[NodeGroup]) -> None:
    cli_filter = {"cli_filter": cluster_filter(survey, groups)} if arguments.cli_filter else {}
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
