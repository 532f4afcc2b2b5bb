"""Run a command with CUDA_VISIBLE_DEVICES set as the TaskProlog would set it.

For sites and schedulers without the TaskProlog:

  srun --gres=gpu:1 mig-resolve exec -- python train.py

Where the process holds no GPU, the command runs unchanged.
"""

from __future__ import annotations

import argparse
import os
import signal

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
    words = arguments.words[arguments.words[:1] == ["--"] :]
    if not words or not words[0]:
        raise WrongCall("exec has no command to run", 'write "mig-resolve exec -- COMMAND"')
    decision = decide(survey)
    for message in decision.messages:
        say(message)
    if decision.ends_task:
        return 1
    environment = _environment_at_start()
    environment.update({os.fsencode(name): os.fsencode(value) for name, value in decision.exports.items()})
    # Python ignores these two, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(words[0], words, environment)
    except OSError as error:
        say(f"cannot run {quoted(words[0])}: {error.strerror}; check the command's name and mode")
        return 127 if isinstance(error, FileNotFoundError) else 126


def _environment_at_start() -> dict[bytes, bytes]:
    """In the C locale Python adds LC_CTYPE to its own environment; the kernel still has the original."""
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    except OSError:
        return dict(os.environb)
    return {name: value for name, equals, value in entries if name and equals}
