"""The cli_filter.lua that turns a size into shards: its text, and what an installed one knows."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from importlib import resources
from typing import Optional

from ..errors import Problem, quoted
from ..slurm.slurm_conf import SlurmConf
from ..system.machine import Machine, text_or_empty
from .gres import offered_sizes
from .size_names import freed_names

NAME = "cli_filter.lua"
NAME_BESIDE_A_SITES_OWN = "mig_cli_filter.lua"

_FIRST_LINE = "-- Slurm's cli_filter for dynamic MIG slices."
_ENTRY = re.compile(r'^    \["([^"\n]+)"\] = ([0-9]{1,9}),\r?$', re.MULTILINE)
_LUA_FILE = re.compile(r"""["'](/[^"'\n]+\.lua)["']""")
_SAFE_TYPE = re.compile(r"[\w.+-]+", re.ASCII)


def filter_text(gres_values: Iterable[str]) -> str:
    """For the sizes in the Gres= of all the cluster's nodes."""
    values = list(gres_values)
    sizes = {kind: shards for gres in values for kind, shards in offered_sizes(gres).items()}
    for kind in sizes:
        if not _SAFE_TYPE.fullmatch(kind):
            raise Problem(
                f"the size {quoted(kind)} in Gres= has odd characters", "use letters, digits and _.+-"
            )
    aliases = freed_names(values)
    sizes |= {alias: sizes[kind] for alias, kind in aliases.items()}
    size_table = "".join(f'    ["{kind}"] = {shards},\n' for kind, shards in sorted(sizes.items()))
    alias_table = "".join(f'    ["{alias}"] = "{kind}",\n' for alias, kind in sorted(aliases.items()))
    template = resources.files(__package__).joinpath(NAME).read_text()
    return template.replace("--SIZES--\n", size_table).replace("--ALIASES--\n", alias_table)


def called_file(conf: SlurmConf, directory: str) -> str:
    """The file that Slurm runs. By default it is in the directory of slurm.conf."""
    for word in conf.items("clifilterparameters"):
        key, _, path = word.partition("=")
        if key.lower() == "cli_filter_lua_path" and path:
            return path
    return os.path.join(directory, NAME)


def installed_sizes(machine: Machine, called: str) -> dict[str, int] | None:
    """The sizes that Slurm's filter knows. None if it neither is ours nor calls ours."""

    def read() -> dict[str, int] | None:
        text = text_or_empty(our_file(called))
        if not text.startswith(_FIRST_LINE) or not reaches_ours(called):
            return None
        return {kind: int(shards) for kind, shards in _ENTRY.findall(text)}

    # Stored snapshots have this fact under the directory's name.
    return machine.ask("cli filter", called.removesuffix(f"/{NAME}"), read, Optional[dict[str, int]])


def our_file(called: str) -> str:
    """Where our filter is, or belongs. A site's own is never replaced."""
    if not os.path.lexists(called) or text_or_empty(called).startswith(_FIRST_LINE):
        return called
    ours = (
        path
        for path in _LUA_FILE.findall(text_or_empty(called))
        if text_or_empty(path).startswith(_FIRST_LINE)
    )
    return next(ours, os.path.join(os.path.dirname(called), NAME_BESIDE_A_SITES_OWN))


def reaches_ours(called: str) -> bool:
    ours = our_file(called)
    return ours == called or os.path.basename(ours).removesuffix(".lua") in text_or_empty(called)
