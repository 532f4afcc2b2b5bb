"""Lines of slurm.conf that stop Slurm's daemons.

Slurm has hundreds of keys, and each release changes them, so the installed scontrol judges them.
Where there is none, as in a site's CI, we still know the few keys that GPU nodes depend on.
"""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Iterable, Sequence

from ...errors import quoted
from ...slurm.files import Statement
from ...slurm.installation import Installation
from ...slurm.slurm_conf import NODE_KEYS
from .finding import Place, Remark, Remarks

MAX_COMPLAINTS = 100

_OUR_KEYS = {
    key.lower(): key
    for key in ("Epilog", "Gres", "GresTypes", "NodeName", "Prolog", "TaskPlugin", "TaskProlog")
}
# From Slurm's parse_config.c. The rest of each message repeats the file's text, which may hold a password.
_COMPLAINT = re.compile(
    r"unrecognized key: (?P<unknown>\S+)"
    r"|Parse error in file (?P<path>.+?) line (?P<line>[0-9]{1,9})"
    r"|error: (?P<number>\w+) value\b"
)
_STOPS = "so its daemons will not start"


def slurms_complaints(slurm: Installation) -> list[str]:
    """Each of Slurm's commands parses slurm.conf first, so one that tells its version has no complaint."""

    def ask() -> list[str]:
        said = slurm.attempt("scontrol", "--version").stderr.decode(errors="replace")
        return [found[0] for found in _COMPLAINT.finditer(said)][:MAX_COMPLAINTS]

    return (
        []
        if slurm.version_if_known()
        else slurm.machine.ask_or([], "slurm.conf complaints", "", ask, list[str])
    )


def wrapped_node_lines(statements: Iterable[Statement]) -> Remarks:
    for statement in filter(_continues_a_node, statements):
        cause = f"the line starts with {statement.pairs[0][0]}=, which Slurm takes only after NodeName="
        yield Remark(statement, cause, "join it to the line above")


def unknown_keys(statements: Iterable[Statement], complaints: Iterable[str], path: str) -> Remarks:
    """Slurm names the line only for a key that is not the first on it."""
    found = _parsed(complaints)
    refused = dict.fromkeys(complaint["unknown"] for complaint in found if complaint["unknown"])
    refused_lines = {f"{complaint['path']}:{complaint['line']}" for complaint in found}
    located = set()
    for statement in statements:
        for place, (key, _) in enumerate(statement.pairs):
            is_refused = key in refused and (place == 0 or statement.where in refused_lines)
            is_misspelt = (place == 0 or statement.first_key == "nodename") and _meant_key(key)
            if is_refused or is_misspelt:
                located.add(key)
                if not _continues_a_node(statement):
                    yield _about_key(statement, key)
    # A snapshot keeps only the keys that we read.
    yield from (_about_key(Place(path), key) for key in refused if key not in located)


def other_complaints(statements: Sequence[Statement], complaints: Iterable[str], path: str) -> Remarks:
    """Those that are not about an unknown key. Slurm may name a line after a cause, which is enough."""
    found = _parsed(complaints)
    for previous, complaint in zip([None, *found], found):
        if key := complaint["number"]:
            lines = (line for line in statements if not line.values.get(key.lower(), "0").isdigit())
            cause = f"Slurm cannot read the value of {key}=, {_STOPS}"
            yield Remark(next(lines, Place(path)), cause, "write a number in the range that it allows")
        elif complaint["path"] and (previous is None or previous["path"]):
            place = Place(complaint["path"], int(complaint["line"]))
            yield Remark(place, f"Slurm cannot read the line, {_STOPS}", "see slurm.conf(5)")


def _parsed(complaints: Iterable[str]) -> list[re.Match[str]]:
    return [found for complaint in complaints if (found := _COMPLAINT.match(complaint))]


def _continues_a_node(statement: Statement) -> bool:
    return statement.first_key in NODE_KEYS - {"nodename"}


@functools.lru_cache(maxsize=1024)
def _meant_key(key: str) -> str | None:
    """Ours, if the key is a slip away from it. No key of Slurm 22.05 to 26.05 is that close."""
    close = difflib.get_close_matches(key[:40].lower(), _OUR_KEYS, 1, cutoff=0.85)
    return _OUR_KEYS[close[0]] if close and close[0] != key.lower() else None


def _about_key(place: Statement | Place, key: str) -> Remark:
    cure = f"perhaps you mean {meant}" if (meant := _meant_key(key)) else "remove or correct it"
    return Remark(place, f"Slurm has no key {quoted(key)} here, {_STOPS}", cure)
