"""Print this node as one JSON document, which "mig-resolve --snapshot FILE" replays anywhere.

It holds no comments and, of slurm.conf and the environment, only the keys that we read.
Take it inside a job to capture that task too:

  srun --gres=gpu:1 mig-resolve snapshot > ticket.json
"""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Callable

from ...errors import Problem
from ...nodemap.survey import Survey
from ...settings import read_settings
from ...slurm.autodetect import NVML_LINK
from ...snapshot.record import Recorder
from ..output import show_json
from . import COMMANDS, load


def configure(parser: argparse.ArgumentParser) -> None:
    pass


def run(arguments: argparse.Namespace, survey: Survey) -> int:
    recorder = Recorder()
    slurm_conf = survey.conf_path if arguments.slurm_conf else None
    recorded = Survey(recorder, read_settings(recorder), arguments.node, slurm_conf)
    looks: list[Callable[[Survey], object]] = [
        lambda survey: survey.machine.hostname(),
        lambda survey: survey.slurm.version(),
        lambda survey: survey.slurm.plugins(survey.slurm_conf.value("plugindir")),
        lambda survey: survey.slurm.can_load(NVML_LINK),
        lambda survey: survey.cgroup_conf,
        lambda survey: survey.gres_conf,
        lambda survey: survey.hardware.device_rows(),
        lambda survey: survey.node_map,
        *(load(name).record for name in COMMANDS if hasattr(load(name), "record")),
    ]
    # A broken node is the one most worth a snapshot: each failure is recorded, to be met again on replay.
    for look in looks:
        with contextlib.suppress(Problem):
            look(recorded)
    recorder.look_at_every_device_file()
    show_json(recorder.document(arguments.node, slurm_conf))
    return 0
