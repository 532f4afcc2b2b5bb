"""The tables of the two completions."""

import argparse
import re
import shlex
import textwrap

from .interface import COMMON, EVERY, FILES


def bash():
    yield from _bash_echo(_bash_options(COMMON), 4)
    yield "    case $1 in"
    for command in EVERY:
        words = _bash_options(command.options) + [below.word for below in command.below]
        words += ["FILE" for operand in command.operands if operand.value in FILES]
        if words:
            yield f"    {shlex.quote(command.name)})"
            yield from _bash_echo(words, 8)
            yield "        ;;"
    yield "    esac"


def _bash_options(options):
    def value(option):
        return "=FILE" if option.value in FILES else option.value and f"={','.join(option.choices)}"

    return [flag + value(option) for option in options for flag in option.flags]


def _bash_echo(words, indent):
    for line in textwrap.wrap(" ".join(words), 90, break_on_hyphens=False):
        yield f"{' ' * indent}echo {line}"


def zsh_common():
    return (f"  {_zsh_quote(spec)}" for option in COMMON for spec in _zsh_specs(option))


def zsh():
    for command in EVERY:
        arrays = {
            "own": [spec for argument in command.options + command.operands for spec in _zsh_specs(argument)],
            "below": [f"{below.word}:{below.summary}" for below in command.below],
        }
        if any(arrays.values()):
            yield f"    {shlex.quote(command.name)})"
            for name, items in filter(lambda pair: pair[1], arrays.items()):
                yield from (f"      {name}=(", *(f"        {_zsh_quote(item)}" for item in items), "      )")
            yield "      ;;"


def _zsh_specs(argument):
    if argument.nargs == argparse.REMAINDER:
        return ["(-):command:_command_names -e", "*::argument:_normal"]
    action = "_files" if argument.value in FILES else f"({' '.join(argument.choices)})"
    value = argument.value and f":{argument.value}:{' ' if action == '()' else action}"
    if not argument.flags:
        return [{"?": ":", "*": "*", "+": "*"}.get(argument.nargs, "") + value]
    text = re.sub(r"[][\\]", r"\\\g<0>", argument.help)
    return [
        f"{'*' * argument.repeats}{flag}{value and ('=' if flag[1] == '-' else '+')}[{text}]{value}"
        for flag in argument.flags
    ]


def _zsh_quote(text):
    return "'" + text.replace("'", r"'\''") + "'"
