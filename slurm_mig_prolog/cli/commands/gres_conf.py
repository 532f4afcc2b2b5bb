"""Print gres.conf for this node's live slices and whole GPUs. It edits no file.

  mig-resolve gres-conf > gres.conf.new
  mig-resolve gres-conf --node-gres    the Gres= value that goes with it
  mig-resolve gres-conf --diff         what would change in the files in use
  mig-resolve gres-conf gpu*.json      one file for many nodes' snapshots

Types follow the node's present files, or else {model}_{profile}. In a pattern:

  {profile}  1g.10gb    {model}  h100    {name}  nvidia_h100_80gb_hbm3
  {profile_} 1g_10gb    {MODEL}  H100

Exit status: 0 fine, 1 a difference or a failure, 2 a wrong call.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses

from ...admin.gres_conf.diff import Change, changes
from ...admin.gres_conf.text import GresText, names_node, node_prefix
from ...admin.gres_conf.topology import cores_near_gpus
from ...admin.gres_conf.type_names import Naming, infer_naming
from ...admin.host_ranges import fold
from ...admin.own_node import node_name_mismatch
from ...errors import Problem, WrongCall, quoted
from ...nodemap.survey import Survey
from ...settings import read_settings
from ...snapshot.replay import read_snapshot
from ..output import say, show, show_json


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("snapshots", nargs="*", metavar="SNAPSHOT", help="fold these nodes into host ranges")
    add("--type", metavar="PATTERN", help="how to name Types; '' for none")
    add("--whole-type", metavar="PATTERN", help="the same for whole GPUs (default: --type less the profile)")
    add(
        "--nodename",
        action=argparse.BooleanOptionalAction,
        help="start each line with NodeName= (default: as the present file does)",
    )
    add("--no-cores", action="store_true", help="leave out Cores=, the sockets near each GPU")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--node-gres", action="store_true", help="print the Gres= value for slurm.conf instead")
    instead("--diff", action="store_true", help="compare with gres.conf and Gres= as they are")


def run(arguments: argparse.Namespace, survey: Survey) -> int:
    if arguments.snapshots:
        return _run_for_many(arguments)
    if arguments.snapshot is None and (cause := node_name_mismatch(survey)):
        say(f"{cause}, so the devices here stand in for that node's")
    text = _text(arguments, survey)
    for remark in text.remarks:
        say(remark)
    named = names_node(text.present) if arguments.nodename is None else arguments.nodename
    name = survey.node if named else None
    if arguments.diff:
        return _show_changes(changes(survey, text, name), arguments.json)
    _show_groups(arguments, [(name, text)])
    return 0


def record(survey: Survey) -> None:
    with contextlib.suppress(Problem):
        GresText(survey)
    # For whoever tries other files against a snapshot of a node whose own are broken.
    cores_near_gpus(survey)


def _text(arguments: argparse.Namespace, survey: Survey) -> GresText:
    naming = infer_naming(survey) if arguments.type is None else Naming(arguments.type)
    if arguments.whole_type is not None:
        naming = Naming(naming.slices, arguments.whole_type, {k: v for k, v in naming.kept.items() if k[1]})
    return GresText(survey, naming, cores=not arguments.no_cores)


def _run_for_many(arguments: argparse.Namespace) -> int:
    if arguments.diff or arguments.snapshot or arguments.node or arguments.nodename is False:
        raise WrongCall("--diff, --snapshot, --node and --no-nodename are for one node", "leave out SNAPSHOT")
    sources: dict[str, str] = {}
    groups: dict[tuple[str, str], tuple[list[str], GresText]] = {}
    for path in arguments.snapshots:
        replay = read_snapshot(path, local_config=bool(arguments.slurm_conf))
        survey = Survey(replay, read_settings(replay), replay.node, arguments.slurm_conf or replay.slurm_conf)
        try:
            text, name = _text(arguments, survey), survey.node
            node_prefix(name)
        except WrongCall:
            raise
        except Problem as problem:
            raise Problem(f"{path}: {problem.cause}", problem.cure) from None
        if name in sources:
            raise WrongCall(
                f"{sources[name]} and {path} both show {quoted(name)}", "give one snapshot of each node"
            )
        sources[name] = path
        for remark in text.remarks:
            say(f"{name}: {remark}")
        groups.setdefault((text.gres_conf(), text.node_gres()), ([], text))[0].append(name)
    _show_groups(
        arguments,
        sorted(((fold(names), text) for names, text in groups.values()), key=lambda group: group[0] or ""),
    )
    return 0


def _show_groups(arguments: argparse.Namespace, groups: list[tuple[str | None, GresText]]) -> None:
    if arguments.json:
        listed = [
            {"nodename": name, "gres": text.node_gres(), "gres_conf": text.gres_conf(name).splitlines()}
            for name, text in groups
        ]
        show_json({"nodes": listed})
        return
    for name, text in groups:
        if not arguments.node_gres:
            for line in text.gres_conf(name).splitlines():
                show(line)
        elif arguments.snapshots:
            show(f"{node_prefix(name)}Gres={text.node_gres()}")
        else:
            show(text.node_gres())


def _show_changes(found: list[Change], as_json: bool) -> int:
    if as_json:
        show_json({"changes": [dataclasses.asdict(change) for change in found]})
    elif not found:
        say("gres.conf and Gres= fit the hardware")
    else:
        for change in found:
            show(f"@@ {change.where}")
            for line in [f"-{line}" for line in change.remove] + [f"+{line}" for line in change.add]:
                show(line)
    return 1 if found else 0
