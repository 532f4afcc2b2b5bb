"""Take a node that is not in service yet from bare GPUs to ready. Needs root.

  mig-resolve setup layout.yaml --gres-conf /etc/slurm/gres.conf

It shows the plan and asks. Then it makes the slices and their cap files, saves
the layout for the next boot, and writes gres.conf. It never edits slurm.conf or
cgroup.conf: it prints the lines that they lack. Run it again to see what
remains. "mig-resolve layout --help" shows a layout file. For a node that is in
service, use "mig-resolve reslice".

Exit status: 0 its own steps are done, 1 they are not, 2 a wrong command line.
"""

from __future__ import annotations

import argparse
import os

from ...admin.reslice.slurm_lines import MissingLine
from ...admin.setup.procedure import foresee_remaining, plan_setup, run_setup
from ...admin.setup.remaining import Remaining
from ...nodemap.survey import Survey
from ..output import say, show, show_json, show_wrapped
from ..render.plans import add_plan_options, ask_to_go_on, plan_json, show_plan, show_warnings


def configure(parser: argparse.ArgumentParser) -> None:
    add_plan_options(parser, "LAYOUT")


def run(arguments: argparse.Namespace, survey: Survey) -> int:
    gres_conf = os.path.abspath(arguments.gres_conf) if arguments.gres_conf else None
    plan = plan_setup(arguments.layout, gres_conf, survey)
    if not arguments.json:
        if plan.steps:
            show_plan(plan, plan.steps)
        else:
            show_wrapped(f"{survey.node} has this layout, so there is nothing to change.")
        show_warnings(plan.warnings)
    if plan.steps and arguments.dry_run:
        result, remaining = "planned", foresee_remaining(plan, survey)
    elif plan.steps:
        ask_to_go_on(arguments)
        result, remaining = "changed", run_setup(plan, survey, say)
    else:
        result, remaining = "unchanged", run_setup(plan, survey, say)
    if arguments.json:
        show_json(
            {
                "result": result,
                "node": survey.node,
                "gres": remaining.gres,
                "slurm_conf": [line.text for line in remaining.slurm_conf],
                "cgroup_conf": [line.text for line in remaining.cgroup_conf],
                "gres_conf": remaining.gres_conf,
                "cli_filter": remaining.cli_filter,
                "units": remaining.units,
                "notes": remaining.notes,
                "steps": [step.text for step in plan.steps],
                "warnings": plan.warnings,
                "gpus": plan_json(plan.gpus),
            }
        )
    else:
        _show_remaining(remaining, plan.why_not_written, survey.node, bool(plan.steps))
    return 0


def _show_remaining(remaining: Remaining, why_not_written: str, node: str, changed: bool) -> None:
    gres_lines = [MissingLine(line) for line in remaining.gres_conf]
    sections = {
        f"gres.conf was not written, as {why_not_written}. These replace {node}'s GPU lines:": gres_lines,
        "Put these lines in every copy of slurm.conf:": remaining.slurm_conf,
        "Put this line in cgroup.conf:": remaining.cgroup_conf,
    }
    for title, lines in sections.items():
        if lines:
            show()
            show_wrapped(title)
        for line in lines:
            if line.advice:
                show(f"# {line.advice}")
            show(line.text)
    if remaining.commands:
        show()
        show("Enable the units that bring the slices back at boot:")
    for command in remaining.commands:
        show(command)
    for note in remaining.notes:
        show()
        show_wrapped(note)
    show()
    if changed or any(sections.values()):
        show_wrapped('Then restart slurmctld and slurmd, run "mig-resolve check", and resume the node.')
    else:
        show_wrapped('No line is missing. Next, run "mig-resolve check".')
