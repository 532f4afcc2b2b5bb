"""mig-resolve check on a whole cluster: with --files-only, and with many snapshots."""

import copy
import cProfile
import json
import re
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from slurm_mig_prolog.admin.check import CHECKS

from .fakes import command
from .healthy import FIRST, GRES, SECOND, WHOLE, healthy

SAMPLE = Path(__file__).parents[1] / "samples/snapshot-1.json"
LINES = [f"NodeName=node[01-09] {line}" for line in (FIRST, SECOND, WHOLE)]
TOO_MANY = GRES.replace(":2,", ":3,")


def files_only(more, *words, lines=LINES):
    """On a login node, whose driver must not be asked."""
    machine = healthy(lines=lines, more=more, facts={("hostname", ""): "login"})
    done = machine.command("check", "--files-only", *words)
    assert ("driver", "") not in machine.asked
    return done


def test_a_wrong_count_on_another_node_is_found():
    done = files_only(f"NodeName=node02 Gres={GRES}\nNodeName=node03 Gres={TOO_MANY}\nNodeName=cpu[1-9]")
    finding, *summary = done.out.splitlines()
    assert finding.startswith("node03: /etc/slurm/slurm.conf:6: error: Gres= has gpu:h100_3g_40gb:3")
    assert (done.status, summary) == (2, ["node[01-02]: the files are healthy", "node03: errors"])


def test_equal_findings_on_lines_of_their_own_fold_into_one():
    more = "".join(f"NodeName=node0{number} Gres={TOO_MANY}\n" for number in (2, 3, 5))
    assert files_only(more).out.startswith("node[02-03,05]: /etc/slurm/slurm.conf:5-7: error: ")
    (finding,) = json.loads(files_only(more, "--json").out)["findings"]
    assert (finding["nodes"], finding["lines"]) == (["node02", "node03", "node05"], [5, 6, 7])


def split(line):
    return line.replace("MultipleFiles", "File")


def fixes(done):
    return [line.strip() for line in done.out.splitlines() if line.startswith(" ")]


def test_each_of_a_nodes_lines_with_the_same_fault_is_corrected():
    lines = [f"NodeName=node01 {line}" for line in (FIRST, SECOND, WHOLE)]
    assert fixes(files_only("", "-w", "node01", lines=map(split, lines))) == lines[:2]


def test_a_shared_line_is_corrected_once_for_the_nodes_that_were_checked():
    more, lines = f"NodeName=node[02-09] Gres={GRES}", [split(LINES[0]), *LINES[1:]]
    assert fixes(files_only(more, lines=lines)) == LINES[:1]
    assert fixes(files_only(more, "-w", "node[01-02]", lines=lines)) == [
        f"NodeName=node[03-09] {split(FIRST)}",
        f"NodeName=node[01-02] {FIRST}",
    ]


def calls_for(line, count):
    """A measure of work that does not depend on the machine's speed."""
    machine = healthy(lines=line(count), more=f"NodeName=n[001-{count:03}] Gres={GRES}")
    re.purge()
    with cProfile.Profile() as profile:
        assert machine.command("check", "--files-only").status == 2
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize(
    "lines",
    [
        lambda count: [f"NodeName=n[001-{count:03}] {split(line)}" for line in (FIRST, SECOND, WHOLE)],
        lambda count: [f"NodeName=n{number:03} {FIRST} junk" for number in range(1, count + 1)],
        lambda count: [f"NodeName=node01 Name=gpu File=/dev/nvidia[0-{count * 20}]"],
    ],
    ids=["a fault on a range", "an unreadable line for each node", "a range of files"],
)
def test_the_work_on_faulty_files_grows_no_faster_than_they_do(lines):
    calls_for(lines, 1)  # The first run also imports the command.
    assert calls_for(lines, 200) < 2.1 * calls_for(lines, 100)


def test_a_node_with_gpu_lines_and_no_gres_is_checked():
    assert files_only("NodeName=node02").out.endswith("node02: warnings\n")


def test_a_node_list_chooses_the_nodes():
    more = f"NodeName=node02 Gres={GRES}\nNodeName=node03 Gres={TOO_MANY}"
    assert files_only(more, "-w", "node[01-02]")[:2] == (0, "node[01-02]: the files are healthy\n")


def test_nodes_that_slurm_conf_lacks_cannot_be_checked():
    done = files_only("", "-w", "node[7-8]")
    assert done.status == 3
    assert 'has no node "node[7-8]"' in done.out


def test_a_cluster_without_gpu_nodes_is_not_called_healthy():
    done = healthy(gres="nic:1", lines=[]).command("check", "--files-only")
    assert (done.status, done.out) == (3, "")
    assert "has no node with GPUs" in done.err


@pytest.mark.parametrize(
    "words",
    [
        ["-w", "node01"],
        ["--files-only", "-w", "node[1-"],
        ["--files-only", "-w", ""],
        ["--files-only", "--one-line"],
        ["--files-only", SAMPLE],
        ["--snapshot", SAMPLE, f"--snapshot={SAMPLE}"],
    ],
)
def test_options_that_do_not_fit_get_one_line(words):
    status, out, err = healthy().command("check", *words)
    assert (status, out, err.count("\n")) == (3, "", 1)


def test_the_list_of_checks_says_what_each_means():
    lines = command("check", "--rules").out.splitlines()[1:]
    assert {line.split()[0]: line.split(None, 2)[2] for line in lines} == {
        rule.name: rule.summary for rule in CHECKS.values()
    }


@pytest.fixture
def snapshots(tmp_path):
    """snapshots(change): three nodes with the sample's hardware. `change` edits the last one's document."""

    def write(change=lambda document: None):
        sample = json.loads(SAMPLE.read_text().replace("NodeName=node01", "NodeName=node[01-03]"))
        paths = [tmp_path / f"node0{number}" for number in (1, 2, 3)]
        for path in paths:
            document = {**copy.deepcopy(sample), "node": path.name}
            if path == paths[-1]:
                change(document)
            path.write_text(json.dumps(document))
        return paths

    return write


def test_gres_conf_keeps_the_lines_of_a_node_without_a_snapshot(snapshots):
    paths = snapshots()
    done = command("gres-conf", *paths[:2])
    assert (done.status, done.out) == (0, command("gres-conf", *paths).out)
    assert "no snapshot of node03, so the present lines for it are kept" in done.err


def test_gres_conf_names_a_node_that_has_neither_a_snapshot_nor_lines(snapshots, tmp_path):
    (tmp_path / "slurm.conf").write_text("NodeName=node[01-03] Gres=gpu:1\n")
    (tmp_path / "gres.conf").write_text("NodeName=cpu1 Name=nic Count=2\nNodeName=node02 AutoDetect=nvml\n")
    done = command("gres-conf", snapshots()[0], "--slurm-conf", tmp_path / "slurm.conf")
    assert {"NodeName=cpu1 Name=nic Count=2", "NodeName=node02 AutoDetect=nvml"} < set(done.out.splitlines())
    assert "no snapshot of node03, and no line for it" in done.err


def set_mode(document):
    document["failures"].pop("settings", None)
    document["facts"]["settings"] = {"/etc/mig-resolve/mig-resolve.conf": "Mode=log\n"}


def driver_of(document):
    return document["facts"]["driver"][""]


@pytest.mark.parametrize(
    ("change", "subject", "value"),
    [
        (lambda document: document.update(written_by="0.0.1"), "mig-resolve version", "0.0.1"),
        (
            lambda document: document["facts"]["slurm version"].update({"": "slurm 25.05.1"}),
            "Slurm version",
            "25.05.1",
        ),
        (lambda document: driver_of(document).update(version="999.1"), "driver version", "999.1"),
        (set_mode, "Mode", "log"),
        (lambda document: driver_of(document)["gpus"][0]["slices"].pop(), "layout", "1 GPU with 6 x 1g.10gb"),
    ],
)
def test_the_node_that_differs_from_the_rest_is_named(snapshots, change, subject, value):
    (found,) = json.loads(command("check", "--json", *snapshots(change)).out)["differences"]
    assert (found["subject"], found["nodes"], found["usual_nodes"]) == (
        subject,
        ["node03"],
        ["node01", "node02"],
    )
    assert value in found["value"]


def test_layouts_on_other_cards_are_not_compared(snapshots):
    paths = snapshots(lambda document: driver_of(document)["gpus"].pop())
    assert json.loads(command("check", "--json", *paths).out)["differences"] == []


def test_each_node_has_the_findings_that_it_has_alone(snapshots):
    paths = snapshots(lambda document: driver_of(document)["gpus"][0]["slices"].pop())
    together = json.loads(command("check", "--json", *paths).out)["findings"]
    for path in paths:
        alone = json.loads(command("check", "--json", "--snapshot", path).out)["findings"]
        assert {one["rule"] for one in alone} == {
            one["rule"] for one in together if path.name in one["nodes"]
        }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("ssh: no route to host", "is not JSON"),
        ("[]", "is not a snapshot"),
        (None, "both show"),
    ],
)
def test_an_unreadable_snapshot_is_a_finding_and_stops_no_other(snapshots, text, cause):
    paths = snapshots()
    paths[1].write_text(paths[0].read_text() if text is None else text)
    done = command("check", *paths)
    assert cause in done.out.splitlines()[0]
    assert (done.status, done.out.splitlines()[-2][:13]) == (3, "node[01,03]: ")


@pytest.mark.parametrize("item", ["{},", '"ab",'])
def test_a_huge_file_gets_one_line_where_memory_is_short(tmp_path, item):
    path = tmp_path / "huge.json"
    path.write_text("[" + item * ((30 << 20) // len(item)) + "0]")
    done = subprocess.run(
        [
            sys.executable,
            "-c",
            "import sys; from slurm_mig_prolog.cli.main import main; sys.exit(main())",
            "--snapshot",
            path,
            "list",
        ],
        cwd=SAMPLE.parents[2],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (250 << 20, 250 << 20)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
