"""A layout file says which slices each GPU has. Slices are lost at every reboot,
and "layout apply" makes them again from the file. These commands need root.

  version: 1
  gpus:
    - gpu: all      # or 0, 0-3, a PCI bus id, a UUID
      slices: {3g.40gb: 1, 1g.10gb: 4}
    - gpu: 3
      mig: false
    - gpu: 4
      slices: dynamic   # made for each job (experimental)

"layout profiles" lists the sizes that your cards offer. For a new node, use
"mig-resolve setup". For a node that is in service, use "mig-resolve reslice".
"""

from __future__ import annotations

import argparse
import contextlib

from ...admin.layout import DEFAULT_PATH
from ...admin.layout.agreement import gres_conf_verdict, refuse_breaking_change
from ...admin.layout.applying import apply_layout
from ...admin.layout.in_use import require_free
from ...admin.layout.live import live_gpus
from ...admin.layout.placing import by_size
from ...admin.layout.plan import GpuPlan, changing, offered_profiles, other_ids, plan_gpus, unverified
from ...admin.layout.reading import read_layout
from ...admin.layout.saving import make_directory
from ...admin.layout.writing import layout_text
from ...admin.replacing import replace_file
from ...admin.words import counted
from ...errors import Problem, WrongCall
from ...nodemap.survey import Survey
from ...slurm.daemons import running_slurmd
from ..output import say, show, show_json, show_wrapped
from ..render.plans import draw_plan, layout_path, plan_json
from ..render.profiles import profiles_json, show_profiles
from . import add_common_options, layout_advise

_PROFILES = """\
List the sizes of slice that each model of card offers. A layout takes a
profile's name or its id. COUNT is how many fit on one GPU. A slice begins at
one of its STARTS, and takes SIZE places from there."""
_SAVE = """\
Record each GPU's MIG mode and instances, with their placements and ids.
An older file is kept beside the new one."""
_SHOW = """\
Draw a layout beside the live state. A GPU is the "same" as in the file, or is
"kept" because the file does not name it, or is drawn twice: "now" and "new".

Exit status: 0 the hardware matches, 1 it does not."""
_APPLY = """\
Make the hardware match a layout, then make the cap files. Try --dry-run first.

It changes only GPUs that differ, and none that a process uses or a job holds.
If one GPU fails, GPUs that had slices get them back, and GPUs that had none
keep their new ones. If a run is killed, the next one finishes the work."""


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    for name, action, summary, description, stream in (
        ("profiles", _profiles, "list the sizes of slice that the cards offer", _PROFILES, None),
        ("save", _save, "write the live layout to a file", _SAVE, "output"),
        ("show", _show, "draw a layout beside the live state", _SHOW, "input"),
        ("apply", _apply, "make the hardware match a layout", _APPLY, "input"),
        ("advise", layout_advise.run, "say which layout suits the past jobs", layout_advise.__doc__, None),
    ):
        subparser = actions.add_parser(
            name,
            help=summary,
            description=description,
            formatter_class=parser.formatter_class,
            allow_abbrev=False,
        )
        subparser.set_defaults(action=action)
        if stream:
            default = f'by default {DEFAULT_PATH}; "-" is standard {stream}'
            subparser.add_argument("file", metavar="FILE", nargs="?", type=layout_path, help=default)
        if name == "apply":
            subparser.add_argument("--dry-run", action="store_true", help="show the plan, and change nothing")
            subparser.add_argument(
                "--rebuild",
                action="store_true",
                help="also make the slices of matching GPUs again, to get the ids of the next boot",
            )
        if name == "advise":
            layout_advise.configure(subparser)
        add_common_options(subparser)


def run(arguments: argparse.Namespace, survey: Survey) -> int:
    status: int = arguments.action(arguments, survey)
    return status


def record(survey: Survey) -> None:
    with contextlib.suppress(Problem):
        read_layout(survey.machine, None)
    for gpu in live_gpus(survey.machine, survey.settings.timeout):
        with contextlib.suppress(Problem):
            require_free([gpu], survey)


def _profiles(arguments: argparse.Namespace, survey: Survey) -> int:
    gpus = live_gpus(survey.machine, survey.settings.timeout)
    offers = [(gpu, by_size(offered_profiles(gpu, gpus))) for gpu in gpus]
    if arguments.json:
        show_json({"gpus": profiles_json(offers)})
    else:
        show_profiles(offers)
    return 0


def _save(arguments: argparse.Namespace, survey: Survey) -> int:
    path = DEFAULT_PATH if arguments.file is None else arguments.file
    if arguments.snapshot is not None and path != "-":
        raise WrongCall("layout save writes no file from a snapshot", 'give "-" as FILE, to print it')
    gpus = live_gpus(survey.machine, survey.settings.timeout)
    text = layout_text(gpus)
    for gpu in gpus:
        if gpu.pending != gpu.mig:
            say(f"{gpu.name} changes its MIG mode at the next reset; its present mode is saved")
    if path == DEFAULT_PATH:
        make_directory()
    kept = None if path == "-" else replace_file(path, text)
    if arguments.json:
        show_json({"path": None if path == "-" else path, "kept": kept, "text": text})
    elif path == "-":
        print(text, end="")
    else:
        slices = sum(len(gpu.instances) for gpu in gpus)
        show(f"saved {counted(slices, 'slice')} in {path}" + (f"; the old file is {kept}" if kept else ""))
    return 0


def _show(arguments: argparse.Namespace, survey: Survey) -> int:
    plans = _plan(arguments, survey)
    differing = changing(plans)
    if arguments.json:
        show_json({"matches": not differing, "gpus": plan_json(plans)})
    else:
        draw_plan(plans)
        if not differing:
            show("the hardware matches the layout")
    for warning in other_ids(plans, just_built=False):
        say(warning)
    return 1 if differing else 0


def _apply(arguments: argparse.Namespace, survey: Survey) -> int:
    if arguments.dry_run:
        return _try_out(arguments, survey)
    if arguments.snapshot is not None:
        raise WrongCall("layout apply needs the live node", "leave out --snapshot, or add --dry-run")
    entries = read_layout(survey.machine, arguments.file)
    plans, after = apply_layout(
        entries,
        survey,
        say,
        arguments.rebuild,
        keep_going=arguments.file is None,
        before_changing=lambda todo: refuse_breaking_change(todo, survey),
    )
    changed = len(changing(plans))
    matches, verdict = gres_conf_verdict(survey.reread())
    if arguments.json:
        show_json({"changed": bool(changed), "gres_conf_matches": matches, "gpus": plan_json(plans)})
    else:
        show(f"changed {counted(changed, 'GPU')}" if changed else "the hardware already matches the layout")
        if verdict:
            show_wrapped(verdict, indent=2)
    if changed and running_slurmd(survey.machine):
        say("slurmd still has the old devices; restart it before the next job")
    for warning in other_ids(after, just_built=bool(changed)):
        say(warning)
    return 0


def _try_out(arguments: argparse.Namespace, survey: Survey) -> int:
    plans = _plan(arguments, survey, arguments.rebuild)
    gpus = changing(plans)
    if arguments.json:
        show_json({"changed": False, "gres_conf_matches": None, "gpus": plan_json(plans)})
    else:
        draw_plan(plans)
    for warning in unverified(plans):
        say(warning)
    require_free(gpus, survey)
    if arguments.snapshot is None:
        refuse_breaking_change(plans, survey)
    if not arguments.json:
        show(f"would change {counted(len(gpus), 'GPU')}" if gpus else "there is nothing to do")
    return 0


def _plan(arguments: argparse.Namespace, survey: Survey, rebuild: bool = False) -> list[GpuPlan]:
    entries = read_layout(survey.machine, arguments.file)
    return plan_gpus(entries, live_gpus(survey.machine, survey.settings.timeout), rebuild)
