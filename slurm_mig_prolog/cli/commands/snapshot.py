"""Print this node as one JSON document. "mig-resolve --snapshot FILE" can then
read it on any machine.

It holds no comments. From slurm.conf and the environment it holds only the
keys that we read. Take it inside a job to record that task too:

  srun --gres=gpu:1 mig-resolve snapshot > ticket.json
"""

from __future__ import annotations

import argparse

from ...nodemap.survey import Survey
from ...snapshot.record import take_snapshot
from ..output import show_json
from . import COMMANDS, load


def run(arguments: argparse.Namespace, survey: Survey) -> int:
    readers = [module.record for module in map(load, COMMANDS) if hasattr(module, "record")]
    show_json(take_snapshot(arguments.node, survey.conf_path if arguments.slurm_conf else None, readers))
    return 0
