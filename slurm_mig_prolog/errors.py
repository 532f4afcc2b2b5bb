"""The one kind of error that reaches a person, and how it is kept to one line."""

from __future__ import annotations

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


def one_line(text: str) -> str:
    """Escape all that could start another line or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quoted(text: str, limit: int = 100) -> str:
    """Someone else's text, fit to stand inside a message."""
    return '"' + one_line(text[:limit]) + ('..."' if len(text) > limit else '"')
