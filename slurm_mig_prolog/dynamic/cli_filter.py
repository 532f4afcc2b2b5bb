"""The cli_filter.lua that turns a size into shards: its text, and what an installed one knows."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable
from importlib import resources
from typing import Optional

from ..errors import Problem, quoted
from ..system.machine import Machine, read_text
from .gres import offered_sizes

NAME = "cli_filter.lua"
NAME_BESIDE_A_SITES_OWN = "mig_cli_filter.lua"

_FIRST_LINE = "-- Slurm's cli_filter for dynamic MIG slices."
_ENTRY = re.compile(r'^    \["([^"\n]+)"\] = ([0-9]{1,9}),\r?$', re.MULTILINE)
_LUA_FILE = re.compile(r"""["'](/[^"'\n]+\.lua)["']""")
_SAFE_TYPE = re.compile(r"[\w.+-]+", re.ASCII)


def filter_text(gres_values: Iterable[str]) -> str:
    """For the sizes in the Gres= of all the cluster's nodes."""
    sizes = {kind: shards for gres in gres_values for kind, shards in offered_sizes(gres).items()}
    for kind in sizes:
        if not _SAFE_TYPE.fullmatch(kind):
            raise Problem(
                f"the size {quoted(kind)} in Gres= has odd characters", "use letters, digits and _.+-"
            )
    table = "".join(f'    ["{kind}"] = {shards},\n' for kind, shards in sorted(sizes.items()))
    return resources.files(__package__).joinpath(NAME).read_text().replace("--SIZES--\n", table)


def installed_sizes(machine: Machine, directory: str) -> dict[str, int] | None:
    """The sizes that the filter beside slurm.conf knows. None if it neither is ours nor calls ours."""

    def read() -> dict[str, int] | None:
        text = text_of(our_file(directory))
        if not text.startswith(_FIRST_LINE) or not is_called(directory):
            return None
        return {kind: int(shards) for kind, shards in _ENTRY.findall(text)}

    return machine.ask("cli filter", directory, read, Optional[dict[str, int]])


def our_file(directory: str) -> str:
    """Where our filter is, or belongs. A site's own cli_filter.lua is never replaced."""
    path = os.path.join(directory, NAME)
    if not os.path.lexists(path) or text_of(path).startswith(_FIRST_LINE):
        return path
    called = (other for other in _LUA_FILE.findall(text_of(path)) if text_of(other).startswith(_FIRST_LINE))
    return next(called, os.path.join(directory, NAME_BESIDE_A_SITES_OWN))


def is_called(directory: str) -> bool:
    """Whether Slurm will reach our_file()."""
    path, ours = os.path.join(directory, NAME), our_file(directory)
    return ours == path or os.path.basename(ours).removesuffix(".lua") in text_of(path)


def text_of(path: str) -> str:
    with contextlib.suppress(OSError):
        return read_text(path)
    return ""
