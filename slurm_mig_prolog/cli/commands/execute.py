"""Run a command with CUDA_VISIBLE_DEVICES set as the TaskProlog would set it.

Under torchrun or mpirun, each rank gets one of the job's slices:

  torchrun --nproc-per-node=2 --no-python mig-resolve exec -- python train.py
  mpirun mig-resolve exec -- simulation

It also serves sites and schedulers without the TaskProlog:

  srun --gres=gpu:1 mig-resolve exec -- python train.py

If the process holds no GPU, the command runs unchanged.
"""

from __future__ import annotations

import argparse

from ...admin.execute.command import execute
from ...admin.execute.launchers import spread_over_ranks
from ...binding.decision import decide
from ...errors import WrongCall, quoted
from ...nodemap.survey import Survey
from ..output import say


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND [ARGUMENT ...]"
    parser.add_argument(
        "words", nargs=argparse.REMAINDER, metavar="COMMAND", help="the command and its arguments"
    )


def run(arguments: argparse.Namespace, survey: Survey) -> int:
    words = arguments.words[1:] if arguments.words[:1] == ["--"] else arguments.words
    if not words or not words[0]:
        raise WrongCall("exec has no command to run", 'write "mig-resolve exec -- COMMAND"')
    decision = spread_over_ranks(survey.machine, decide(survey))
    for message in decision.messages:
        say(message)
    if decision.ends_task:
        return 1
    try:
        execute(words, decision.environment)
    except OSError as error:
        say(f"cannot run {quoted(words[0])}: {error.strerror}; check the command's name and mode")
        return 127 if isinstance(error, FileNotFoundError) else 126
