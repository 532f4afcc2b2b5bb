"""The command line, on the stored sample of snapshot format 1: a task on the reference node."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from testnode import REFERENCE
from testnode import REFERENCE_TABLE as TABLE

from slurm_mig_prolog import __version__
from slurm_mig_prolog.errors import Problem
from slurm_mig_prolog.nodemap import store
from slurm_mig_prolog.snapshot.redact import REDACTORS
from slurm_mig_prolog.snapshot.replay import read_snapshot

from .fakes import FakeMachine, command

SAMPLE = Path(__file__).parents[1] / "samples/snapshot-1.json"


def replay(*words):
    return command("--snapshot", SAMPLE, *words)


@pytest.mark.parametrize(
    ("words", "indices"), [([], [7]), (["13"], [13]), (["0,8"], [0, 8]), (["11-13,0,12"], [11, 12, 13, 0])]
)
def test_uuids_on_one_line(words, indices):
    assert replay(*words) == (0, ",".join(TABLE[index] for index in indices) + "\n", "")


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [
        ("list", 0, TABLE[13]),
        ("explain 8", 0, TABLE[8]),
        ("jobs", 1, "NO JOB"),
        ("check", 0, "node01: healthy"),
        ("gres-conf --node-gres", 0, REFERENCE.gres()),
        ("layout show", 0, "matches the layout"),
        ("layout save -", 0, "{profile: 7g.80gb, start: 0, id: 0}"),
        ("gridengine rsmap", 0, f"uuid={TABLE[7]}"),
        ("--version", 0, "Slurm 24.11.5"),
    ],
)
def test_roots_sample_of_format_1_serves_every_reading_command(words, status, text):
    """Taken with a saved layout, a job on index 8 and a stray process on index 13."""
    done = command("--snapshot", SAMPLE.with_name("snapshot-1-by-root.json"), *words.split())
    assert (done.status, text in done.out) == (status, True)


def test_the_node_map_in_a_snapshot_of_release_0_2_is_still_read():
    """A running job is bound by the same file after an upgrade. Index 2 is a GPU with dynamic slices."""
    machine = read_snapshot(str(SAMPLE.with_name("snapshot-1-with-map.json")))
    rows = store.load(machine, "node01").node_map.rows
    assert [(row.type, row.can_be_bound) for row in rows] == [
        ("a30_1g.6gb", True),
        ("a30_2g.12gb", True),
        ("dynamic1", False),
    ]


@pytest.mark.parametrize(
    "words",
    [
        ["7x"],
        ["3-1"],
        ["0-99999999999"],
        ["lsit"],
        ["7", "8"],
        ["--nod", "x"],
        ["exec", "true"],
        ["snapshot"],
    ],
)
def test_a_wrong_call_is_one_line_and_status_2(words):
    status, out, err = replay(*words)
    assert (status, out, err.count("\n")) == (2, "", 1)


def test_an_unset_variable_in_place_of_indices():
    assert '"" is not a list of GRES indices' in replay("").err


@pytest.mark.parametrize(("rest", "status"), [('"$1" 7 >&-', 0), ('"$1" 99 2>&-', 1), ("- list <&-", 1)])
def test_a_closed_stream_gives_no_traceback_and_no_message_as_a_result(rest, status):
    line = f'"$0" _mig_resolve.py --snapshot {rest}'
    argv = ["sh", "-c", line, sys.executable, SAMPLE]
    done = subprocess.run(argv, cwd=SAMPLE.parents[2], capture_output=True, text=True)
    assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (status, "", False)


def test_the_fix_for_a_file_that_cannot_be_read_fits_the_cause(tmp_path):
    assert "Is a directory; correct --slurm-conf" in replay("--slurm-conf", tmp_path, "7").err
    closed = {("gres.conf", "/etc/slurm/gres.conf"): PermissionError(13, "Permission denied")}
    assert "; it must be readable by every user" in FakeMachine(facts=closed).command("7").err


def test_a_snapshot_keeps_only_the_keys_that_we_read():
    slurm_conf = (
        "AccountingStoragePass=s3cret\nGresTypes=gpu # s3cret\nPartitionName=s3cret \\\n AllowGroups=s3cret\n"
        'NodeName=a NodeAddr=s3cret Reason="s3cret Gres=s3cret" Gres=gpu:1\nthe s3cret of the day\n'
    )
    kept = "\nGresTypes=gpu\nPartitionName=-\n\nNodeName=a Gres=gpu:1\n ...\n"
    assert REDACTORS["slurm.conf"](slurm_conf) == kept


def test_a_version_that_is_unknown_is_null_in_json():
    done = FakeMachine(facts={("driver", ""): Problem("the driver is gone")}).command("--version", "--json")
    assert json.loads(done.out) == {
        "version": __version__,
        "slurm_version": "22.05.8",
        "driver_version": None,
    }


def test_list_as_json():
    assert json.loads(replay("list", "--json").out)["devices"][7] == {
        "index": 7,
        "type": "H100_1g.10gb",
        "source": "gres.conf:11",
        "files": ["/dev/nvidia1", "/dev/nvidia-caps/nvidia-cap219", "/dev/nvidia-caps/nvidia-cap220"],
        "gpu_minor": 1,
        "gi": 9,
        "ci": 0,
        "profile": "1g.10gb",
        "memory_mib": 9984,
        "uuid": TABLE[7],
        "fault": None,
    }


def test_explain_shows_each_step():
    out = " ".join(replay("explain").out.split())
    steps = [
        "SLURM_STEP_GPUS 7",
        "gres.conf:11 NodeName=node01",
        "nvidia-cap220 (reached)",
        "GPU 1, GI 9, CI 0",
    ]
    for step in [
        *steps,
        "1g.10gb, 9984 MiB",
        "allowed index 0-13",
        "rule 4",
        f"CUDA_VISIBLE_DEVICES={TABLE[7]}",
    ]:
        assert step in out


def test_local_files_can_be_tried_on_a_snapshots_hardware(tmp_path):
    (tmp_path / "slurm.conf").write_text("NodeName=node01 Gres=gpu:14")
    (tmp_path / "gres.conf").write_text(REFERENCE.gres_conf())
    assert replay("--slurm-conf", tmp_path / "slurm.conf", "7").out == f"{TABLE[8]}\n"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_snapshot_saved_on_windows_opens(tmp_path, encoding):
    (tmp_path / "s").write_bytes(SAMPLE.read_text().replace("\n", "\r\n").encode(encoding))
    assert command("--snapshot", tmp_path / "s", "7").out == f"{TABLE[7]}\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\n{", "s:2: is not JSON"),
        ("[]", "s: is not a snapshot"),
        (SAMPLE.read_text().replace('"version": 1', '"version": "1"'), "s: is not a snapshot"),
        ("[" * 100000, "s: is not"),
        (
            SAMPLE.read_text().replace('"version": 1', '"version": 2'),
            'has version "2", and this release reads 1',
        ),
    ],
    ids=["cut", "other", "retyped", "deep", "newer"],
)
def test_a_bad_snapshot_is_one_line(tmp_path, text, words):
    (tmp_path / "s").write_text(text)
    status, out, err = command("--snapshot", tmp_path / "s", "list")
    assert (status, out, err.count("\n"), words in err) == (1, "", 1, True)
