"""A snapshot standing in for the machine."""

from __future__ import annotations

import errno
import json
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Optional, TypedDict, TypeVar

from ..dynamic.survey import DynamicSurvey
from ..errors import Problem, WrongCall, located, quoted, trying_to
from ..nodemap.survey import Survey
from ..system.machine import MAX_FILE_BYTES, Machine, read_input
from ..system.schema import WrongSchema, parse
from . import FORMAT, VERSION

Fact = TypeVar("Fact")

MAX_BRACKETS = 1_000_000

_RETAKE = 'take it again with "mig-resolve snapshot > FILE"'
_SLURM_FILES = ("slurm.conf", "gres.conf", "cgroup.conf")
# What a snapshot does not mention was not there.
_PATH_KINDS = (
    "file",
    "folder",
    "changed",
    "device",
    "probe",
    "plugins",
    "settings",
    *_SLURM_FILES,
)


class _FormatAndVersion(TypedDict):
    format: str
    version: int


class _Document(TypedDict):
    node: Optional[str]
    slurm_conf: Optional[str]
    facts: dict[str, dict[str, Any]]  # by kind and subject
    failures: dict[str, dict[str, Any]]


class _RecordedOSError(TypedDict):
    errno: int
    text: str


class _RecordedProblem(TypedDict):
    cause: str
    cure: str


class DamagedSnapshot(Exception):
    """Not a Problem, which would be reported as a fault of the node that the snapshot shows."""

    def __init__(self, name: str, cause: str) -> None:
        self.cause, self.cure = f"{name}: {cause}", _RETAKE
        super().__init__(f"{self.cause}; {self.cure}")


class Replay(Machine):
    """With `local_config`, Slurm's files come from this machine and all else from the snapshot."""

    def __init__(self, document: Any, name: str, local_config: bool = False) -> None:
        if not _fits(document, _FormatAndVersion) or document["format"] != FORMAT:
            raise DamagedSnapshot(name, "is not a snapshot")
        if document["version"] != VERSION:
            version = quoted(str(document["version"]), 20)
            raise Problem(
                f"{name}: has version {version}, and this release reads {VERSION}", "upgrade mig-resolve"
            )
        if not _fits(document, _Document):
            raise DamagedSnapshot(name, "lacks its facts")
        self.node: str | None = document["node"]
        self.slurm_conf: str | None = document["slurm_conf"]
        written_by = document.get("written_by")
        self.written_by = written_by if isinstance(written_by, str) else None
        self._facts, self._failures = document["facts"], document["failures"]
        self._name = name
        self._local_config = local_config

    def survey(self, node: str | None = None, slurm_conf: str | None = None) -> Survey:
        """By default with the --node and --slurm-conf that the snapshot was taken with."""
        conf_path = os.path.abspath(slurm_conf) if slurm_conf else self.slurm_conf
        return DynamicSurvey(self, node or self.node, conf_path)

    def ask(self, kind: str, subject: str, reader: Callable[[], Fact], schema: object) -> Fact:
        is_config = kind in _SLURM_FILES or (
            kind == "changed" and not subject.startswith(("/proc/", "/dev/"))
        )
        if self._local_config and is_config:
            return reader()
        if subject in self._failures.get(kind, {}):
            failure = self._failures[kind][subject]
            if _fits(failure, _RecordedOSError):
                raise OSError(failure["errno"], failure["text"])
            if _fits(failure, _RecordedProblem):
                raise Problem(failure["cause"], failure["cure"])
        elif subject in self._facts.get(kind, {}) or kind == "variable":
            fact: Fact = self._facts.get(kind, {}).get(subject)
            if _fits(fact, schema):
                return fact
        elif kind in _PATH_KINDS:
            raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
        else:
            raise Problem(f"{self._name} does not hold {quoted(f'{kind} {subject}'.strip())}", _RETAKE)
        raise DamagedSnapshot(self._name, f"its entry {quoted(f'{kind} {subject}'.strip())} is damaged")


def _fits(data: object, schema: object) -> bool:
    try:
        parse(schema, data)
    except WrongSchema:
        return False
    return True


def read_snapshot(path: str, local_config: bool = False) -> Replay:
    """The path may be a pipe, or "-" for standard input."""
    with trying_to(f"read {path}", "name a file from mig-resolve snapshot"):
        data = read_input(path)
    if len(data) > MAX_FILE_BYTES:
        raise DamagedSnapshot(path, f"is larger than {MAX_FILE_BYTES >> 20} MiB")
    if not data.strip():
        raise DamagedSnapshot(path, "is empty")
    # Each of these takes some 25 times its size in memory. Brackets in a host range count too.
    if data.count(b"{") + data.count(b"[") > MAX_BRACKETS:
        raise DamagedSnapshot(path, f"has over {MAX_BRACKETS} lists and objects, so it is not a snapshot")
    try:
        return Replay(json.loads(data), path, local_config)
    except json.JSONDecodeError as error:
        raise DamagedSnapshot(f"{path}:{error.lineno}", f"is not JSON ({error.msg})") from None
    except MemoryError:
        raise DamagedSnapshot(path, "does not fit in this process's memory") from None
    except (ValueError, RecursionError):
        raise DamagedSnapshot(path, "is not a snapshot") from None


def snapshots_of_nodes(paths: Iterable[str], slurm_conf: str | None) -> Iterator[tuple[str, Survey]]:
    """Each path with its node, one at a time, as a large cluster's would not fit into memory together."""
    sources: dict[str, str] = {}
    for path in paths:
        survey = read_snapshot(path, local_config=bool(slurm_conf)).survey(slurm_conf=slurm_conf)
        with located(path):
            name = survey.node
        if name in sources:
            raise WrongCall(
                f"{sources[name]} and {path} both show {quoted(name)}", "give one snapshot of each node"
            )
        sources[name] = path
        yield path, survey
