"""The list of rules. Their names are public: sites write them after --ignore and IgnoreRules=."""

from __future__ import annotations

import difflib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from .context import CheckContext, NodeFiles
from .finding import Remarks

NodeCheck = TypeVar("NodeCheck", bound=Callable[[CheckContext], Remarks])
FileCheck = TypeVar("FileCheck", bound=Callable[[NodeFiles], Remarks])


@dataclass(frozen=True)
class Rule:
    name: str
    severity: str
    summary: str
    needs_hardware: bool
    look: Callable[[Any], Remarks]  # takes a CheckContext if it needs hardware, and else any NodeFiles


RULES: dict[str, Rule] = {}


def rule(name: str, severity: str, summary: str) -> Callable[[NodeCheck], NodeCheck]:
    """Register a rule that must run on the node, or on its snapshot."""

    def register(look: NodeCheck) -> NodeCheck:
        RULES[name] = Rule(name, severity, summary, True, look)
        return look

    return register


def file_rule(name: str, severity: str, summary: str) -> Callable[[FileCheck], FileCheck]:
    """Register a rule that needs only Slurm's files."""

    def register(look: FileCheck) -> FileCheck:
        RULES[name] = Rule(name, severity, summary, False, look)
        return look

    return register


def cure_for_unknown(name: str) -> str:
    close = difflib.get_close_matches(name[:100], RULES, 1)
    return f"perhaps you mean {close[0]}" if close else 'see "mig-resolve check --rules"'
