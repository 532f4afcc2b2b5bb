"""The command line as plain data, read from argparse."""

import argparse
import inspect
from typing import NamedTuple

from slurm_mig_prolog.cli import commands
from slurm_mig_prolog.cli.main import build_parser

# Arguments under these names are completed as files.
FILES = ("FILE", "LAYOUT", "SNAPSHOT")


class Argument(NamedTuple):
    flags: tuple  # none for an operand
    value: str  # such as FILE or error|warning; empty for a switch
    choices: tuple
    nargs: object
    repeats: bool
    help: str

    @property
    def synopsis(self):
        if self.flags:
            return f"{', '.join(self.flags)} {self.value}".rstrip()
        forms = {"?": "[{}]", "*": "[{} ...]", "+": "{} ...", argparse.REMAINDER: "-- {} ..."}
        return forms.get(self.nargs, "{}").format(self.value)


class CommandHelp(NamedTuple):
    name: str  # such as "layout save"; empty for mig-resolve itself
    summary: str
    description: str
    options: list  # without the common ones
    operands: list
    below: list  # commands

    @property
    def word(self):
        return self.name.rpartition(" ")[2]

    @property
    def synopsis(self):
        return " ".join([self.name, *(operand.synopsis for operand in self.operands)])


def _argument(action):
    choices = tuple(action.choices or ())
    value = "" if action.nargs == 0 else "|".join(choices) or action.metavar or action.dest.upper()
    repeats = isinstance(action, argparse._AppendAction)
    return Argument(tuple(action.option_strings), value, choices, action.nargs, repeats, action.help)


def _common():
    parser = argparse.ArgumentParser()
    commands.add_common_options(parser)
    return [_argument(action) for action in parser._actions]


def _command(name, summary, parser):
    description = inspect.cleandoc(parser.description)
    shown = [action for action in parser._actions if action.help != argparse.SUPPRESS]
    options = [_argument(action) for action in shown if action.option_strings]
    options = [option for option in options if option not in COMMON]
    operands, below = [], []
    for action in (action for action in shown if not action.option_strings):
        if isinstance(action, argparse._SubParsersAction):
            for listed in action._choices_actions:
                # The top parser has the options of one command at a time.
                parsers = action.choices if name else _subparsers(build_parser(listed.dest))
                below.append(_command(f"{name} {listed.dest}".lstrip(), listed.help, parsers[listed.dest]))
        elif action.choices:
            below += [
                CommandHelp(f"{name} {word}", action.help, "", options, [], []) for word in action.choices
            ]
        else:
            operands.append(_argument(action))
    return CommandHelp(name, summary, description, options, operands, below)


def _subparsers(parser):
    return next(
        action.choices for action in parser._actions if isinstance(action, argparse._SubParsersAction)
    )


def _walk(command):
    yield command
    for below in command.below:
        yield from _walk(below)


COMMON = _common()
TOP = _command("", "", build_parser(None))
EVERY = list(_walk(TOP))
# Those that do something, rather than ask for another word.
LEAVES = [command for command in EVERY if not command.below]
