"""What gres.conf says about one node."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import Enum
from functools import cached_property, lru_cache
from typing import NamedTuple

from ..errors import Problem, quoted
from . import autodetect, hostlist, versions
from .files import Statement
from .slurm_conf import position
from .syntax import WHITESPACE, whole_number

MAX_DEVICE_FILES = 8192
SHARED = ("mps", "shard")  # the resources that divide a GPU further

_KEYS_OF_26_11 = frozenset(("uuid", "chunksizes", "chunkorder", "dmemregion"))
RECORD_KEYS = _KEYS_OF_26_11.union((
    "autodetect", "count", "cpus", "cores", "file", "files",
    "flags", "link", "links", "multiplefiles", "name", "type",
))  # fmt: skip
_SUFFIXES = {"k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40, "p": 1 << 50}
_OTHER_VENDORS_FLAGS = frozenset(("no_gpu_env", "amd_gpu_env", "intel_gpu_env", "opencl_env"))
ENV_FLAGS = _OTHER_VENDORS_FLAGS | {"nvidia_gpu_env"}


class FaultKind(str, Enum):
    SYNTAX = "syntax"
    UNKNOWN_KEY = "unknown-key"
    WRAPPED = "wrapped"
    RECORD = "record"


class Fault(Problem):
    """A line that Slurm refuses. `detail` is the cause without the place."""

    def __init__(self, kind: FaultKind, statement: Statement, detail: str, cure: str) -> None:
        super().__init__(f"{statement.where}: {detail}", cure)
        self.kind = kind
        self.statement = statement
        self.detail = detail


class Record(NamedTuple):
    """One Name= line."""

    statement: Statement
    name: str
    type: str
    flags: frozenset[str]
    multiple_files: bool
    paths: tuple[str, ...]

    @property
    def units(self) -> list[tuple[str, ...]]:
        """The files of each GRES: one path of File=, or all of MultipleFiles=."""
        return [self.paths] if self.multiple_files else [(path,) for path in self.paths]

    @property
    def uuid(self) -> str:
        """UUID= as it is typed. Without AutoDetect, Slurm never compares it with the hardware."""
        return self.statement.values.get("uuid", "")

    @property
    def cores(self) -> str:
        """Cores= as it is typed. Its old name is CPUs=."""
        return self.statement.values.get("cores", self.statement.values.get("cpus", ""))

    @property
    def links(self) -> list[str]:
        text = self.statement.values.get("links", self.statement.values.get("link"))
        return text.split(",") if text else []


class GresConf:
    """The records that apply to a node, in the order that Slurm draws on them, and every bad line.

    A key that we do not know is stepped over: a later Slurm may know it. `slurm_version` is called only
    to tell whether such a key is among the `faults`, and returns () if the version is unknown.
    """

    def __init__(
        self, statements: Iterable[Statement], node: str, slurm_version: Callable[[], tuple[int, ...]] = tuple
    ) -> None:
        self.unreadable: list[Fault] = []  # the lines whose meaning we cannot tell
        self.nameless: list[Statement] = []  # Slurm logs these and goes on.
        self.autodetect = ""
        self.autodetect_statement: Statement | None = None
        self._statements = tuple(statements)
        self._slurm_version = slurm_version
        self._node = node
        self._detects_by_node = False
        self._file_count = 0
        for_all: list[Record] = []
        for_node: list[Record] = []
        for statement in self._statements:
            try:
                self._read(statement, for_all, for_node)
            except Fault as fault:
                self.unreadable.append(fault)
        self.records = for_all + for_node

    @cached_property
    def faults(self) -> list[Fault]:
        """The lines that the installed Slurm refuses, in the order of the file."""
        faults = {fault.statement: fault for fault in self.unreadable}
        for statement in self._statements:
            if statement not in faults and (fault := _refused_key(statement, self._slurm_version)):
                faults[statement] = fault
        return [faults[statement] for statement in self._statements if statement in faults]

    @property
    def gpus(self) -> list[Record]:
        # Name=GPU passes Slurm's parser, but is left out of its list of devices.
        return [record for record in self.records if record.name == "gpu"]

    @cached_property
    def gpus_in_any_case(self) -> list[Record]:
        return [record for record in self.records if record.name.lower() == "gpu"]

    def sets_cuda_variable(self, slurm_version: Callable[[], tuple[int, ...]]) -> bool:
        """Whether Slurm writes CUDA_VISIBLE_DEVICES itself, so that no inherited value survives."""
        flags = frozenset().union(*(record.flags for record in self.gpus))
        if flags & ENV_FLAGS:
            return "nvidia_gpu_env" in flags
        if not self.gpus or not self.gpus[0].flags:  # Later lines inherit the first one's flags.
            return True
        try:
            return not any_flag_drops_the_default_variables(slurm_version())
        except Problem:
            return False

    def _read(self, statement: Statement, for_all: list[Record], for_node: list[Record]) -> None:
        opening = _opening_key(statement)
        if statement.first_key == "autodetect" and not self._detects_by_node:
            self._detect(statement.pairs[0][1], statement)
        if opening == "nodename":
            if position(statement, "nodename", self._node) is None:
                return
            # On a Name= line without NodeName=, Slurm ignores AutoDetect.
            if any(key.lower() == "autodetect" for key, _ in statement.pairs[1:]):
                value = statement.values["autodetect"]
                # A value that Slurm does not know leaves the one for all nodes in force.
                self._detects_by_node = value.lower() == "off" or bool(autodetect.word_in(value))
                if self._detects_by_node or not self.autodetect:
                    self._detect(value, statement)
            elif "name" not in statement.values:
                self.nameless.append(statement)
        if "name" in statement.values:
            if self._file_count > MAX_DEVICE_FILES:
                return
            record = _record_of(statement)
            self._file_count += len(record.paths)
            if self._file_count > MAX_DEVICE_FILES:
                detail = f"the line is past the limit of {MAX_DEVICE_FILES} files"
                raise Fault(FaultKind.RECORD, statement, detail, "list fewer")
            (for_node if opening == "nodename" else for_all).append(record)

    def _detect(self, value: str, statement: Statement) -> None:
        self.autodetect = "" if value.lower() == "off" else value.lower()
        self.autodetect_statement = statement


class LinesByNode:
    """A gres.conf for many nodes, in which one node's lines are found without reading the others'."""

    def __init__(self, statements: tuple[Statement, ...]) -> None:
        self._statements = statements
        host_lists = {}
        seen_keys = {"nodename", *RECORD_KEYS - _KEYS_OF_26_11}
        for place, statement in enumerate(statements):
            try:
                opening = _opening_key(statement)
            except Fault:
                continue
            # Slurm may refuse a new key. The first line that has it is enough to tell.
            if opening == statement.first_key == "nodename" and seen_keys.issuperset(statement.values):
                host_lists[place] = statement.values["nodename"]
            seen_keys.update(statement.values)
        self._index = hostlist.Index(host_lists)
        self._for_all = [place for place in range(len(statements)) if place not in host_lists]

    def about(self, node: str) -> list[Statement]:
        """With the lines for other nodes that Slurm cannot read, because they stop it on every node."""
        return [self._statements[place] for place in sorted(self._for_all + self._index.find(node))]


# The snapshots of a cluster's nodes all hold the same file.
lines_by_node = lru_cache(maxsize=8)(LinesByNode)


def any_flag_drops_the_default_variables(version: tuple[int, ...]) -> bool:
    until = versions.ONLY_ENV_FLAGS_DROP_THE_DEFAULT_VARIABLES
    return versions.ANY_FLAG_DROPS_THE_DEFAULT_VARIABLES <= version < until


def parse_count(text: str) -> int | None:
    """A GRES count, such as 4 or 2k."""
    factor = _SUFFIXES.get(text[-1:].lower(), 1)
    number = whole_number((text[:-1] if factor > 1 else text).removeprefix("+"))
    return None if number is None else number * factor


def continues_files(statement: Statement) -> bool:
    """Whether the line reads as the rest of a list of device files."""
    return statement.text.lstrip(WHITESPACE + ",").startswith("/dev/")


def unreadable(statement: Statement) -> Fault:
    cure = "write Key=Value, or start a comment with #"
    if not statement.text.isascii():
        cure = "retype the line with plain ASCII spaces and quotes"
    return Fault(FaultKind.SYNTAX, statement, f"cannot read {quoted(statement.rest)}", cure)


def _opening_key(statement: Statement) -> str:
    """The key that opens the line's record: "name", "nodename", or "" for a line without one."""
    if statement.text.startswith("\ufeff"):
        raise Fault(
            FaultKind.SYNTAX,
            statement,
            "the line starts with a byte-order mark",
            "save it as UTF-8 without a BOM",
        )
    if "\rnodename" in statement.text.lower() or ("\r" in statement.text and statement.rest):
        raise Fault(
            FaultKind.SYNTAX,
            statement,
            "the file's lines end in carriage returns",
            "save it with Unix line ends",
        )
    if continues_files(statement):
        cure = "join it to the line above, with no space between the files"
        raise Fault(
            FaultKind.WRAPPED, statement, "the line starts with a device file, as a wrapped line does", cure
        )
    if statement.rest:
        raise unreadable(statement)
    keys = [key for key, _ in statement.pairs[statement.first_key == "autodetect" :]]
    opening = keys[0].lower() if keys else ""
    if opening in RECORD_KEYS - {"name"}:
        raise Fault(
            FaultKind.WRAPPED,
            statement,
            f"the line starts with {keys[0]}=, as a line wrapped by mail does",
            "join it to the line above, or put Name= first",
        )
    if opening not in ("name", "nodename"):
        if any(key.lower() in RECORD_KEYS or key.lower() == "nodename" for key in keys):
            raise _no_such_key(statement, keys[0])  # We cannot tell which nodes or devices the line is for.
        return ""
    if any(key.lower() == "nodename" for key in keys[1:]):
        raise Fault(
            FaultKind.UNKNOWN_KEY,
            statement,
            "the line has NodeName= after another key",
            "put NodeName= first",
        )
    return opening


def _refused_key(statement: Statement, slurm_version: Callable[[], tuple[int, ...]]) -> Fault | None:
    if statement.first_key == "autodetect" and len(statement.pairs) > 1:
        detail = "the line starts with AutoDetect=, after which Slurm reads no other key"
        return Fault(FaultKind.SYNTAX, statement, detail, "put it on a line of its own, or after NodeName=")
    for key, _ in statement.pairs:
        if key.lower() in _KEYS_OF_26_11:
            if () < slurm_version() < versions.GRES_CONF_KNOWS_UUID:
                detail = f"Slurm has no key {quoted(key)} before 26.11"
                return Fault(FaultKind.UNKNOWN_KEY, statement, detail, "remove it, or upgrade Slurm first")
        elif is_unknown_key(key) and slurm_version()[:2] <= versions.NEWEST_KNOWN_SERIES:
            return _no_such_key(statement, key)
    return None


def is_unknown_key(key: str) -> bool:
    return key.lower() not in RECORD_KEYS and key.lower() != "nodename"


def _no_such_key(statement: Statement, key: str) -> Fault:
    return Fault(FaultKind.UNKNOWN_KEY, statement, f"Slurm has no key {quoted(key)}", "remove or correct it")


def _record_of(statement: Statement) -> Record:
    values = statement.values
    files = next((values[key] for key in ("multiplefiles", "file", "files") if key in values), "")
    if files.startswith("'"):
        raise Fault(
            FaultKind.SYNTAX,
            statement,
            "the line has single quotes, which Slurm takes for letters",
            "remove them",
        )
    try:
        paths = tuple(hostlist.expand(files, MAX_DEVICE_FILES))
    except Problem as problem:
        raise Fault(FaultKind.SYNTAX, statement, problem.cause, problem.cure) from None
    flags = frozenset(values.get("flags", "").lower().split(",")) - {""}
    record = Record(
        statement, values["name"], values.get("type", ""), flags, "multiplefiles" in values, paths
    )
    if record.multiple_files and ("file" in values or "files" in values):
        raise Fault(
            FaultKind.RECORD, statement, "the line has both File= and MultipleFiles=", "keep one of them"
        )
    if record.multiple_files and len(record.paths) < 2:
        raise Fault(
            FaultKind.RECORD, statement, "the line has MultipleFiles= with one file", "write File= instead"
        )
    count = values.get("count")
    if record.name == "gpu" and record.paths and count and parse_count(count) != len(record.units):
        detail = f"the line has Count={quoted(count)} but names {len(record.units)} GPUs"
        raise Fault(FaultKind.RECORD, statement, detail, "remove Count=")
    return record
