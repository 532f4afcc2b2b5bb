"""The list of checks. Their names are public: sites write them after --ignore and IgnoreRules=."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeVar

from ...errors import WrongCall, quoted
from .context import CheckContext, NodeFiles
from .finding import Remarks, Severity

NodeCheck = TypeVar("NodeCheck", bound=Callable[[CheckContext], Remarks])
FileCheck = TypeVar("FileCheck", bound=Callable[[NodeFiles], Remarks])


@dataclass(frozen=True)
class Check:
    name: str
    severity: Severity
    summary: str
    needs_hardware: bool
    look: Callable[[Any], Remarks]  # takes a CheckContext if it needs hardware, and else any NodeFiles


CHECKS: dict[str, Check] = {}


def node_check(name: str, severity: Severity, summary: str) -> Callable[[NodeCheck], NodeCheck]:
    """Register a check that must run on the node, or on its snapshot."""

    def register(look: NodeCheck) -> NodeCheck:
        CHECKS[name] = Check(name, severity, summary, True, look)
        return look

    return register


def file_check(name: str, severity: Severity, summary: str) -> Callable[[FileCheck], FileCheck]:
    """Register a check that needs only Slurm's files."""

    def register(look: FileCheck) -> FileCheck:
        CHECKS[name] = Check(name, severity, summary, False, look)
        return look

    return register


def checks_to_skip(names: Collection[str], least: Severity) -> set[str]:
    """The named ones, and those that are less severe than `least`."""
    if unknown := min(set(names) - set(CHECKS), default=None):
        raise WrongCall(f"{quoted(unknown)} is no check that can be ignored", hint_for_unknown(unknown))
    return {*names, *(check.name for check in CHECKS.values() if check.severity.rank > least.rank)}


def hint_for_unknown(name: str) -> str:
    close = difflib.get_close_matches(name[:100], CHECKS, 1)
    return f"perhaps you mean {close[0]}" if close else 'see "mig-resolve check --rules"'
