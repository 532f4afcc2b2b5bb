"""The nodes that differ from the rest in a version, a setting or the layout."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from ...errors import Problem
from ...nodemap.survey import Survey
from ...nvidia.inventory import Gpu
from ..words import counted, release

Traits = dict[tuple[str, str], str]  # by subject and, for a layout, the cards that it is on


@dataclass(frozen=True)
class Difference:
    subject: str  # such as "driver version", "Mode" or "layout"
    nodes: list[str]
    value: str
    usual_nodes: list[str]
    usual_value: str


def traits_of(survey: Survey, our_version: str | None) -> Traits:
    """What cannot be read is left out: that is a finding, not a difference."""
    traits = {("mig-resolve version", ""): our_version} if our_version else {}
    with contextlib.suppress(Problem):
        traits["Slurm version", ""] = release(survey.slurm.version())
    with contextlib.suppress(Problem):
        traits["driver version", ""] = survey.inventory["version"]
        gpus = survey.inventory["gpus"]
        if not survey.inventory["faults"]:
            traits["layout", repr(sorted(gpu["name"] for gpu in gpus))] = _tally(
                [_slices(gpu) for gpu in gpus]
            )
    for name, value in survey.settings._asdict().items():
        if name != "complaints":
            traits[name.title().replace("_", ""), ""] = _as_written(value)
    return traits


def differences(by_node: Mapping[str, Traits]) -> list[Difference]:
    """The usual value is the commonest. Layouts are compared only among nodes with the same cards."""
    nodes_by_value: dict[tuple[str, str], dict[str, list[str]]] = {}
    for name, traits in by_node.items():
        for key, value in traits.items():
            nodes_by_value.setdefault(key, {}).setdefault(value, []).append(name)
    found = []
    for (subject, _), groups in nodes_by_value.items():
        usual, *others = sorted(groups, key=lambda value: -len(groups[value]))
        found += [Difference(subject, groups[value], value, groups[usual], usual) for value in others]
    return found


def _slices(gpu: Gpu) -> str:
    profiles = Counter(sorted(piece["profile"] for piece in gpu["slices"]))
    sizes = " + ".join(f"{count} x {profile}" for profile, count in profiles.items())
    return f"with {sizes or 'no slices'}" if gpu["mig"] else "whole"


def _tally(states: list[str]) -> str:
    return " and ".join(
        f"{counted(count, 'GPU')} {state}" for state, count in Counter(sorted(states)).items()
    )


def _as_written(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return (",".join(value) if isinstance(value, tuple) else str(value)) or "none"
