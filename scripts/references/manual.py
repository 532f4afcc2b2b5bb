"""The options and commands of the man page."""

import itertools
import re

from .interface import COMMON, EVERY, TOP


def _sentence(text):
    """A first word such as slurm.conf keeps its case."""
    return re.sub(r"^[a-z]+(?=[ :])", lambda word: word[0].capitalize(), text) + "."


def roff_options():
    return _roff_arguments(COMMON + TOP.options)


def roff_commands():
    for command in EVERY[1:]:
        if command.description:
            # An action that shares its command's parser has no section of its own.
            words = "|".join(below.word for below in command.below if not below.description)
            yield f".SS {_roff(f'{command.synopsis} {words}'.rstrip())}"
            yield from _roff_text(command.description)
            yield from _roff_arguments(command.operands + command.options)


def _roff_arguments(arguments):
    for argument in arguments:
        tag = re.sub(r"\b[A-Z]{2,}\b", r"\\fI\g<0>\\fR", _roff(argument.synopsis))
        tag = re.sub(r"(?<!\S)(\\-)+[\w\\-]*", r"\\fB\g<0>\\fR", tag)
        yield from (".TP", tag, _roff(_sentence(argument.help)))


def _roff_text(text):
    """Indented paragraphs stay as they are, and the others are filled."""
    for number, paragraph in enumerate(text.split("\n\n")):
        yield from [".PP"] * bool(number)
        for indented, lines in itertools.groupby(paragraph.splitlines(), lambda line: line.startswith(" ")):
            escaped = list(map(_roff, lines))
            yield from [".nf", *escaped, ".fi"] if indented else escaped


def _roff(text):
    for plain, escaped in {"\\": r"\e", "-": r"\-", '"': r"\(dq", "'": r"\(aq"}.items():
        text = text.replace(plain, escaped)
    return re.sub(r"^\.", r"\\&.", text)
