"""The one kind of error that reaches a person, and how it is kept to one line."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

ASK_ADMIN = "ask your admin to "
RUN_CHECK = f'{ASK_ADMIN}run "mig-resolve check"'


class Problem(Exception):
    """Something that a person can fix. It reads "cause; cure", where the cure says what to do."""

    def __init__(self, cause: str, cure: str | None = None) -> None:
        self.cause = cause
        self.cure = cure or RUN_CHECK
        self.has_own_cure = bool(cure)
        super().__init__(f"{self.cause}; {self.cure}")


class WrongCall(Problem):
    """The command line itself is at fault."""


@contextlib.contextmanager
def located(where: str) -> Iterator[None]:
    """Say in which file, or on which line, a Problem lies."""
    try:
        yield
    except Problem as problem:
        kind = WrongCall if isinstance(problem, WrongCall) else Problem
        raise kind(f"{where}: {problem.cause}", problem.cure) from None


@contextlib.contextmanager
def trying_to(what: str, cure: str) -> Iterator[None]:
    """Turn an OSError into a Problem."""
    try:
        yield
    except OSError as error:
        raise Problem(f"cannot {what}: {error.strerror}", cure) from None


def one_line(text: str) -> str:
    """Escape all that could start another line or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quoted(text: str, limit: int = 100) -> str:
    """Someone else's text, fit to stand inside a message."""
    return '"' + one_line(text[:limit]) + ('..."' if len(text) > limit else '"')
