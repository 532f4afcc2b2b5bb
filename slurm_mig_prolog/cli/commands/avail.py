"""Show which GPUs and slices you can ask for, and how many are free.

It asks only Slurm, so it works on a login node. Each row is one Type:

  MEMORY    the size in the Type's name; a little less is usable
  FREE      not held or drained, on a node that can start a job now
  TOTAL     all of them, also those on drained and down nodes
  WAITING   pending jobs that ask for this Type
  ASK WITH  the options to give to sbatch, srun or salloc

Dynamic slices are made for each job. Their sizes share the same GPUs, so a job
that takes one size leaves fewer of the others.
"""

from __future__ import annotations

import argparse
import shlex
from dataclasses import asdict

from ...admin.avail.offers import Offer, read_availability
from ...admin.words import counted
from ...errors import WrongCall
from ...nodemap.survey import Survey
from ..output import show, show_json, show_table


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-p", "--partition", metavar="NAME", help="count only the nodes of this partition")
    parser.add_argument("-w", "--nodelist", metavar="HOSTLIST", help="count only these nodes")


def run(arguments: argparse.Namespace, survey: Survey) -> int:
    if arguments.node and arguments.nodelist:
        raise WrongCall("--node and --nodelist both name nodes", "use only --nodelist")
    availability = read_availability(survey.slurm, arguments.partition, arguments.node or arguments.nodelist)
    if arguments.json:
        show_json(asdict(availability))
        return 0
    show_table(
        ["TYPE", "MEMORY", "FREE", "TOTAL", "WAITING", "ASK WITH"],
        [[o.type, _memory(o), o.free, o.total, o.waiting, _options(o)] for o in availability.types],
        spare=["TYPE"],
    )
    if availability.waiting_for_any and all(offer.type for offer in availability.types):
        show()
        show(f"Also waiting, for a GPU of any Type: {counted(availability.waiting_for_any, 'job')}")
    return 0


def _memory(offer: Offer) -> str:
    return f"{offer.memory_mib // 1024} GB" if offer.memory_mib else ""


def _options(offer: Offer) -> str:
    return shlex.join([f"--gres={offer.gres}", *(["-p", offer.partition] if offer.partition else [])])
