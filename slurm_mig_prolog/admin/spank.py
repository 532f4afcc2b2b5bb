"""Our SPANK plugin and pyxis in plugstack.conf. A snapshot keeps nothing of other plugins."""

from __future__ import annotations

import os
import re
from dataclasses import asdict, dataclass
from typing import Optional

from ..errors import Problem
from ..nodemap.survey import Survey
from ..slurm.plugstack import read_plugstack
from ..system.machine import read_text
from ..system.schema import parse

INSTALLED = "/usr/local/lib/slurm/spank_mig_resolve.so"  # where "make install" puts it
SOURCE = "share/slurm-mig-prolog/contrib/spank"  # below the prefix that we are installed in

# contrib/spank/spank_mig_resolve.c puts SLURM_VERSION_NUMBER in the file: a byte for each part.
_BUILT_FOR = re.compile(r"built for Slurm 0x([0-9a-f]{2})([0-9a-f]{2})", re.IGNORECASE)


@dataclass(frozen=True)
class PluginLine:
    """A line that names our plugin."""

    path: str
    line: int
    is_valid: bool
    arguments: list[str]
    file: str  # without symbolic links
    built_for: str  # such as "24.11"; empty unless the file is our plugin
    follows_pyxis: bool

    @property
    def script(self) -> str:
        is_script = self.is_valid and len(self.arguments) == 1 and self.arguments[0].startswith("script=/")
        return self.arguments[0].removeprefix("script=") if is_script else ""

    @property
    def restores(self) -> bool:
        return self.is_valid and self.arguments == ["restore"]


@dataclass(frozen=True)
class Plugstack:
    ours: list[PluginLine]
    pyxis: Optional[str] = None  # where it is, as FILE:LINE
    fault: Optional[list[str]] = None  # the cause and the cure, if the files cannot be read

    @property
    def script(self) -> str:
        """What our plugin runs before each task. Empty without the plugin."""
        return next((line.script for line in self.ours if line.script), "")


def plugstack(survey: Survey) -> Plugstack:
    """Of the survey's own node. Empty in a snapshot from before the plugin."""
    fact = survey.machine.ask_or(
        asdict(Plugstack([])), "plugstack", "", lambda: asdict(_read(survey)), Plugstack
    )
    stack: Plugstack = parse(Plugstack, fact)
    return stack


def task_script(survey: Survey) -> str:
    """The script that should bind tasks: the plugin's, or else the TaskProlog."""
    return plugstack(survey).script or survey.slurm_conf.value("taskprolog")


def _read(survey: Survey) -> Plugstack:
    path = survey.beside_conf(survey.slurm_conf.value("plugstackconfig") or "plugstack.conf")
    try:
        lines = read_plugstack(path)
    except Problem as problem:
        return Plugstack([], fault=[problem.cause, problem.cure])
    ours, pyxis = [], None
    directories = survey.slurm.plugin_directories(survey.slurm_conf.value("plugindir"))
    for line in lines:
        if any("spank_mig_resolve" in word for word in line.words[:2]):
            file = _find(line.words[1], directories) if line.is_valid else ""
            arguments = line.words[2:]
            ours.append(
                PluginLine(
                    line.path, line.line, line.is_valid, arguments, file, _built_for(file), bool(pyxis)
                )
            )
        elif line.is_valid and "pyxis" in os.path.basename(line.words[1]):
            pyxis = f"{line.path}:{line.line}"
    return Plugstack(ours, pyxis)


def _find(name: str, directories: list[str]) -> str:
    if not os.path.isabs(name):
        paths = (os.path.join(directory, name) for directory in directories)
        name = next(filter(os.path.exists, paths), name)
    return os.path.realpath(name) if os.path.isabs(name) else name


def _built_for(file: str) -> str:
    try:
        found = _BUILT_FOR.search(read_text(file)) if os.stat(file).st_mode & 0o004 else None
    except OSError:
        return ""
    return f"{int(found[1], 16)}.{int(found[2], 16):02}" if found else ""
