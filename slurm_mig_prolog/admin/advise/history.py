"""Past jobs, from sacct or from a file of its output."""

from __future__ import annotations

import contextlib
import functools
import io
import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from datetime import datetime
from typing import IO, NamedTuple

from ...errors import Problem, quoted, trying_to
from ...slurm import hostlist
from ...slurm.installation import Installation, require_success

COLUMNS = ("JobID", "Eligible", "Start", "End", "NodeList", "AllocTRES")
SACCT_OPTIONS = ("-a", "-X", "--parsable2", "-o", ",".join(COLUMNS))
MAX_LINES = 20_000_000
MAX_LINE_LENGTH = 1 << 20

_WRITE_AGAIN = f'write the file with "sacct {" ".join(SACCT_OPTIONS)} -S now-30days"'
_GPU_TRES = re.compile(r"gres/gpu(?::([^=,]+))?=([0-9]{1,6})(?=,|$)")
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d")


class Job(NamedTuple):
    """Times are in seconds."""

    eligible: int
    run_time: int
    slices: int = 1  # on all its nodes together
    nodes: int = 1
    real_wait: int = 0


class History:
    """The jobs that ran on these nodes and ended after `since`. Types are in lower case, as in sacct."""

    def __init__(self, nodes: Collection[str], since: int = 0) -> None:
        self.since = since
        self.jobs: dict[str, list[Job]] = defaultdict(list)  # by Type, oldest first
        self.skipped: Counter[str] = Counter()  # by cause
        # The Type, slices and nodes of jobs that cannot be replayed, but must keep their room.
        self.other_requests: set[tuple[str, int, int]] = set()
        self.recorded_types: set[str] = set()
        self.last_without_type: dict[str, int] = {}  # by node, when such a job last started
        self._nodes = frozenset(nodes)
        self._expand = functools.lru_cache(maxsize=1 << 14)(hostlist.expand)

    def read(self, file: IO[str], name: str, progress: Callable[[str], None]) -> None:
        lines = enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH), ""), 1)
        number, line = next(((number, line) for number, line in lines if line.strip()), (1, ""))
        header = line.strip().split("|")
        places = _column_places(header, f"{name}:{number}")
        seen = set()
        for number, line in lines:
            if number > MAX_LINES:
                raise Problem(f"{name}: has more than {MAX_LINES} lines", "take a shorter period")
            if number % 20000 == 0:
                progress(f"Reading job {number}")
            fields = line.strip().split("|")
            if fields in (header, [""]):
                continue
            if len(fields) != len(header):
                self.skipped["unreadable"] += 1
                continue
            job_id, eligible, start, end, node_list, tres = (fields[place].strip() for place in places)
            try:
                if "." in job_id:
                    self.skipped["step"] += 1
                elif (job_id, start) in seen:
                    self.skipped["duplicate"] += 1
                elif cause := self._add(_time(eligible), _time(start), _time(end), node_list, tres.lower()):
                    self.skipped[cause] += 1
            except Problem as problem:
                raise Problem(f"{name}:{number}: {problem.cause}", problem.cure) from None
            seen.add((job_id, start))
        for jobs in self.jobs.values():
            jobs.sort(key=lambda job: (job.eligible, job.real_wait))

    def _add(
        self, eligible: int | None, start: int | None, end: int | None, node_list: str, tres: str
    ) -> str:
        """Return the cause, if the job is of no use."""
        if start is None or node_list == "None assigned":
            return "not_started"
        counts = {kind: int(count) for kind, count in _GPU_TRES.findall(tres) if int(count)}
        if not counts:
            return "shards" if "gres/shard" in tres or "gres/mps" in tres else "no_gpu"
        total = counts.pop("", 0)
        self.recorded_types.update(counts)
        nodes = self._expand(node_list)
        if not nodes or not self._nodes.issuperset(nodes):
            return "other_nodes"
        if end is not None and end < self.since:
            return "too_old"
        if sum(counts.values()) < total:
            for node in nodes:
                self.last_without_type[node] = max(start, self.last_without_type.get(node, 0))
            return "no_type"
        if len(counts) > 1 or end is None:
            self.other_requests.update((kind, n, min(len(nodes), n)) for kind, n in counts.items())
            return "running" if end is None else "several_types"
        if end < start:
            return "unreadable"
        ((kind, slices),) = counts.items()
        eligible = start if eligible is None else min(eligible, start)
        self.jobs[kind].append(Job(eligible, end - start, slices, min(len(nodes), slices), start - eligible))
        return ""


def _column_places(header: list[str], where: str) -> list[int]:
    titles = [title.strip().lower() for title in header]
    if missing := [column for column in COLUMNS if column.lower() not in titles]:
        cause = (
            f"has no column {missing[0]}" if titles[1:] else 'is not a header with "|" between the columns'
        )
        raise Problem(f"{where}: {cause}", _WRITE_AGAIN)
    return [titles.index(column.lower()) for column in COLUMNS]


def _time(text: str) -> int | None:
    with contextlib.suppress(ValueError, OverflowError):
        if _ISO_TIME.fullmatch(text):
            return int(datetime.fromisoformat(text).timestamp())
    if text.isdecimal() and len(text) <= 10:
        return int(text)
    if text.lower() in ("unknown", "none", ""):
        return None
    raise Problem(
        f"{quoted(text, 30)} is not a time such as 2026-01-31T08:00:00",
        f"unset SLURM_TIME_FORMAT, and {_WRITE_AGAIN}",
    )


@contextlib.contextmanager
def from_file(path: str) -> Iterator[IO[str]]:
    source = sys.stdin.fileno() if path == "-" else path
    with trying_to(f"read {path}", _WRITE_AGAIN), open(source, "rb", closefd=path != "-") as file:
        yield io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace")


@contextlib.contextmanager
def from_sacct(slurm: Installation, since: int) -> Iterator[IO[str]]:
    """Without our usual time limit, since a month of jobs can take slurmdbd minutes."""
    start = datetime.fromtimestamp(since).isoformat()
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        done = subprocess.run(
            [slurm.program("sacct"), *SACCT_OPTIONS, "-S", start, "-E", "now"],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            **slurm.command_options(SLURM_TIME_FORMAT="%s"),  # These do not jump with summer time.
        )
        require_success(done, "run this where sacct reaches slurmdbd, or give its output with --sacct")
        output.seek(0)
        yield output
