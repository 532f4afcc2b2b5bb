"""The mig-resolve command: pick the subcommand, and turn every failure into one line and a status.

A command's module has run(arguments, survey), which returns the status, and configure(parser) if it has
options. It may also have record(survey), which asks for all that run() could, so that snapshots hold it.
"""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable
from typing import NoReturn

from .. import __version__
from ..admin.nodes import require_own_node
from ..admin.words import for_admin, release
from ..dynamic.survey import DynamicSurvey
from ..errors import Problem, WrongCall
from ..nodemap.survey import Survey
from ..snapshot.replay import DamagedSnapshot, read_snapshot
from ..system.machine import Machine
from .commands import COMMANDS, add_common_options, load, resolve
from .output import say, show, show_json

_EPILOG = """\
With no command, it prints the UUIDs of this task's devices. With INDICES, such
as 7, 0,8 or 0-13, it prints the UUIDs of those GRES indices.
For a command's own options, run "mig-resolve COMMAND --help".

Exit status: 0 if all is well, 1 if it found a problem or refused, and 2 if the
command line is wrong."""

_TAKE_A_VALUE = ("--snapshot", "--node", "--slurm-conf")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise WrongCall(message, f'see "{self.prog} --help"')


def main(argv: list[str] | None = None) -> int:
    _stand_in_for_closed_streams()
    words = sys.argv[1:] if argv is None else argv
    name = _first_operand(words)
    failed = COMMANDS[name].failure_status if name in COMMANDS else None
    try:
        try:
            return _run(name, words)
        finally:
            sys.stdout.flush()
    except (Problem, DamagedSnapshot) as problem:
        by_admin = name in COMMANDS and COMMANDS[name].for_admins
        say(str(for_admin(problem) if by_admin and isinstance(problem, Problem) else problem))
        return failed or (2 if isinstance(problem, WrongCall) else 1)
    except KeyboardInterrupt:
        return 130
    except MemoryError:
        say('there is not enough memory for these files; raise the limit that "ulimit -v" shows')
        return failed or 1
    except OSError as error:
        # Python would otherwise try to flush again on its way out, and print a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 141
        say(f"{error.filename or 'cannot go on'}: {error.strerror}; fix that and run the command again")
        return failed or 1


def build_parser(name: str | None) -> argparse.ArgumentParser:
    """Only the named command is imported and given its options."""
    parser = _Parser(
        prog="mig-resolve",
        usage="%(prog)s [options] [INDICES | COMMAND ...]",
        description="Explain, check and set up a Slurm node with NVIDIA MIG slices.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="store_true", help="print our version, Slurm's and the driver's")
    parser.add_argument(
        "--memory", action="store_true", help="print each device's memory in MiB, not its UUID"
    )
    add_common_options(parser, top=True)
    # An empty operand is an unset variable, as in: mig-resolve "$SLURM_JOB_GPUS"
    if name is not None and (not name or name[0].isdigit()):
        parser.add_argument("indices")
        return parser
    parser.set_defaults(indices=None)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", prog="mig-resolve")
    for listed, command in COMMANDS.items():
        subparser = commands.add_parser(
            listed,
            help=command.summary,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        if listed == name:
            subparser.description = load(name).__doc__
            if hasattr(load(name), "configure"):
                load(name).configure(subparser)
            add_common_options(subparser)
    return parser


def _stand_in_for_closed_streams() -> None:
    """Python leaves such a stream None, and would then print our messages among the results."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


def _first_operand(words: list[str]) -> str | None:
    for previous, word in zip(["", *words], words):
        if not word.startswith("-") and previous not in _TAKE_A_VALUE:
            return word
    return None


def _run(name: str | None, words: list[str]) -> int:
    arguments = build_parser(name).parse_args(words)
    command = COMMANDS.get(name or "")
    if command and arguments.memory:
        raise WrongCall(f"--memory does not go with {name}", 'write "mig-resolve --memory"')
    if arguments.snapshot is not None:
        if sum(word.partition("=")[0] == "--snapshot" for word in words) > 1:
            raise WrongCall(
                "--snapshot takes one file", 'for many, write "check FILE ..." or "gres-conf FILE ..."'
            )
        if command and not command.replays:
            raise WrongCall(f"{name} cannot work from a snapshot", "leave out --snapshot")
        replay = read_snapshot(arguments.snapshot, local_config=bool(arguments.slurm_conf))
        survey = replay.survey(arguments.node, arguments.slurm_conf)
    else:
        slurm_conf = arguments.slurm_conf and os.path.abspath(arguments.slurm_conf)
        survey = DynamicSurvey(Machine(), arguments.node, slurm_conf)
    if arguments.version:
        return _print_versions(survey, arguments.json)
    if arguments.node and arguments.snapshot is None and not (command and command.takes_other_node):
        require_own_node(survey)
    if not (command and command.reports_settings):
        for message in survey.settings.messages:
            say(message)
    status: int = (load(name) if name and command else resolve).run(arguments, survey)
    return status


def _print_versions(survey: Survey, as_json: bool) -> int:
    finders: list[tuple[str, str, Callable[[], str]]] = [
        ("version", "mig-resolve", lambda: __version__),
        ("slurm_version", "Slurm", lambda: release(survey.slurm.version())),
        ("driver_version", "NVIDIA driver", lambda: survey.inventory["version"]),
    ]
    report: dict[str, str | None] = {}
    for field, label, find in finders:
        try:
            report[field] = text = find()
        except Problem as problem:
            report[field], text = None, f"unknown: {problem.cause}"
        if not as_json:
            show(f"{label} {text}")
    if as_json:
        show_json(report)
    return 0
