"""Each parser gives a result or a clear error for any input, and nothing else.

FUZZ_CASES=20000 pytest tests/unit/test_fuzz.py --timeout=0
"""

import contextlib
import json
import os
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from testnode import REFERENCE, REFERENCE_TABLE

from slurm_mig_prolog.errors import Problem
from slurm_mig_prolog.nodemap import store
from slurm_mig_prolog.settings import parse_settings
from slurm_mig_prolog.slurm import hostlist
from slurm_mig_prolog.slurm.files import Statement
from slurm_mig_prolog.slurm.grants import UnclearGrant, parse_grant
from slurm_mig_prolog.slurm.syntax import logical_lines
from slurm_mig_prolog.slurm.task import parse_indices
from slurm_mig_prolog.snapshot.redact import REDACTORS

from .fakes import FakeMachine, command

fuzz = settings(max_examples=int(os.environ.get("FUZZ_CASES", 150)))
SNAPSHOT = (Path(__file__).parents[1] / "samples/snapshot-1.json").read_text()
MAP = store.dumps(store.StoredMap(FakeMachine().survey().node_map, 1, ""))
WORDS = [
    *'=,:-[]()"#\\ \t\r\n\0\xa0²٣\udcff01',
    *(
        "Name=gpu ",
        "NodeName=node01 ",
        "NodeName=",
        "File=",
        "MultipleFiles=",
        "Type=a ",
        "Count=",
        "Gres=gpu:",
    ),
    *(
        "AutoDetect=",
        "Include ",
        "/dev/nvidia0",
        "/dev/nvidia-caps/nvidia-cap66",
        "9" * 30,
        "\\\n",
        "DEFAULT ",
    ),
    *(
        "Mode=",
        "Timeout=",
        "AlsoExport=",
        "JobFiles=dcgm:",
        "JobId=5 ",
        "\n Nodes=node01 CPU_IDs= Mem= GRES=gpu(IDX:",
    ),
]
texts = st.lists(st.sampled_from(WORDS) | st.text(max_size=2), max_size=14).map("".join)


@st.composite
def damaged(draw, text):
    at = draw(st.integers(0, len(text)))
    return text[:at] + draw(texts) + text[at + draw(st.integers(0, 5)) :]


def assert_result_or_clear_lines(done):
    assert done.status in (0, 1)
    assert all(line.startswith("mig-resolve: ") and line.isprintable() for line in done.err.splitlines())
    assert done.out or "; " in done.err.splitlines()[-1]


@fuzz
@given(texts | damaged(REFERENCE.gres_conf("node01")))
def test_gres_conf(text):
    assert_result_or_clear_lines(FakeMachine(gres_conf=text).command("list"))


@fuzz
@given(texts | damaged(f"NodeName=DEFAULT CPUs=2\nNodeName=node[01-02] Gres={REFERENCE.gres()}\n"))
def test_slurm_conf_and_cgroup_conf(text):
    machine = FakeMachine(slurm_conf=text, files={"/etc/slurm/cgroup.conf": text})
    assert_result_or_clear_lines(machine.command("list"))


@fuzz
@given(texts)
def test_settings(text):
    result = parse_settings(text)
    assert result.mode in ("enforce", "log", "off")
    assert all(message.isprintable() for message in result.messages)


@fuzz
@given(texts)
def test_host_ranges_agree_with_themselves(text):
    with contextlib.suppress(Problem):
        names = hostlist.expand(text)
        assert [hostlist.position(text, name) for name in names[:20]] == [names.index(n) for n in names[:20]]


@fuzz
@given(texts)
def test_any_text_gives_distinct_indices_or_a_problem(text):
    with contextlib.suppress(Problem):
        indices = parse_indices(text)
        assert len(set(indices)) == len(indices) <= 8192


def node_line(node, indices):
    gres = ",".join(f"gpu:type{index}:1(IDX:{index})" for index in indices)
    return f"\n     Nodes={node} CPU_IDs=0-1 Mem=0 GRES={gres}"


grants = st.sets(st.integers(0, 55), min_size=1, max_size=4)
# What the job's owner can put in its name or comment.
forgeries = texts | st.builds(node_line, st.sampled_from(["node01", "node[01-02]", "node03"]), grants)


@fuzz
@given(grants, grants, forgeries, forgeries)
def test_no_job_name_changes_the_grant_that_we_read(own, other_nodes, name, comment):
    report = f"JobId=5 JobName={name}\n   JobState=RUNNING{node_line('node01', own)}"
    report += f"{node_line('node02', other_nodes)}\n   Comment={comment}\n"
    if "Nodes=" not in name + comment:
        assert parse_grant(report, 5, "node01") == sorted(own)
    with contextlib.suppress(UnclearGrant):
        assert parse_grant(report, 5, "node01") == sorted(own)


@fuzz
@given(texts)
def test_a_snapshot_keeps_each_line_of_gres_conf_in_its_place(text):
    def read(text):
        return [
            (number, Statement("", 0, line).pairs) for number, line in logical_lines(text) if line.strip()
        ]

    assert "\0" in text or read(REDACTORS["gres.conf"](text)) == read(text)


@fuzz
@given(damaged(MAP))
def test_a_damaged_map_never_loads(text):
    with contextlib.suppress(ValueError):
        assert (tuple(row.uuid for row in store.loads(text).node_map.rows), text) == (REFERENCE_TABLE, MAP)


@fuzz
@given(st.data())
def test_snapshots(tmp_path_factory, data):
    document = holder = json.loads(SNAPSHOT)
    key = data.draw(st.sampled_from(["facts"] * 9 + sorted(document)))
    while isinstance(holder[key], (dict, list)) and holder[key] and data.draw(st.integers(0, 5)):
        holder = holder[key]
        key = data.draw(st.sampled_from(sorted(holder) if isinstance(holder, dict) else range(len(holder))))
    holder[key] = data.draw(st.sampled_from([None, [], {}, True, 1.5, -1, 1 << 70]) | texts)
    path = tmp_path_factory.getbasetemp() / "fuzzed.json"
    path.write_text(json.dumps(document))
    for name in ("list", "explain"):
        assert_result_or_clear_lines(command("--snapshot", path, name))
