"""What mig-resolve check prints and returns, and the manual and examples that go with it."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_mig_prolog.admin.check import CHECKS, facts
from slurm_mig_prolog.system.machine import Machine

from .fakes import command
from .healthy import FIRST, GRES, SECOND, WHOLE, healthy

ROOT = Path(__file__).parents[2]
BROKEN = healthy(lines=[FIRST, SECOND + " UniqueId=1", WHOLE], settings="Mode=log\nSpeed=9")


@pytest.mark.parametrize(
    ("machine", "status", "summary"),
    [
        (healthy(), 0, "healthy"),
        (healthy(settings="Mode=log"), 0, "healthy, 1 note"),
        (healthy(settings="Speed=9"), 1, "1 warning"),
        (BROKEN, 2, "1 error, 1 warning, 1 note"),
        (healthy(files={"/etc/slurm/slurm.conf": None}), 3, "could not check, 1 error"),
        (
            healthy(files={"/etc/slurm/slurm.conf": "NodeName=other"}),
            3,
            "could not check, 1 error, 2 warnings",
        ),
    ],
)
def test_the_most_severe_finding_sets_the_status(machine, status, summary):
    done = machine.command("check")
    assert (done.status, done.out.splitlines()[-1], done.err) == (status, f"node01: {summary}", "")


def test_a_finding_reads_like_a_compilers():
    assert BROKEN.command("check").out.splitlines()[:2] == [
        '/etc/slurm/gres.conf:2: error: Slurm has no key "UniqueId"; remove or correct it [unknown-key]',
        f"    {SECOND}",
    ]


def test_ignored_checks_and_lesser_severities_do_not_count():
    assert BROKEN.command("check", "--ignore", "unknown-key").status == 1
    assert BROKEN.command("check", "--ignore", "unknown-key,syntax", "--ignore", "bad-setting").status == 0
    assert BROKEN.command("check", "--ignore=unknown-key", "--severity=error").out == "node01: healthy\n"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--ignore", "no-isolaton"], "perhaps you mean no-isolation"),
        (["--ignore", "not-checked"], "is no check that can be ignored"),
        (["--json", "--one-line"], "exclude each other"),
        (["--prometheus", "/no/such/directory/gres.conf"], "does not end in .prom"),
        (["--prometheus", "/no/such/directory/mig.prom"], "cannot write"),
    ],
)
def test_a_wrong_call_is_not_taken_for_a_finding(words, said):
    done = healthy().command("check", *words)
    assert (done.status, done.out) == (3, "")
    assert said in done.err


def test_json_has_every_part_of_a_finding():
    report = json.loads(BROKEN.command("check", "--json").out)
    assert (report["node"], report["status"], len(report["findings"])) == ("node01", 2, 3)
    assert report["findings"][0] == {
        "rule": "unknown-key",
        "severity": "error",
        "cause": 'Slurm has no key "UniqueId"',
        "cure": "remove or correct it",
        "path": "/etc/slurm/gres.conf",
        "line": 2,
        "fix": SECOND,
    }


def test_the_one_line_form_names_the_most_severe_finding():
    assert BROKEN.command("check", "--one-line").out == (
        '1 error, 1 warning, 1 note: gres.conf:2: Slurm has no key "UniqueId" [unknown-key]\n'
    )


def test_metrics_have_one_series_for_each_check(tmp_path):
    done = BROKEN.command("check", "--prometheus", tmp_path / "mig.prom")
    lines = [line for line in (tmp_path / "mig.prom").read_text().splitlines() if line[0] != "#"]
    samples = dict(line.split() for line in lines)
    assert (done.status, done.out, len(samples), len(lines)) == (2, "", len(CHECKS) + 2, len(CHECKS) + 2)
    assert {name: value for name, value in samples.items() if value != "0"} == {
        "mig_resolve_check_status": "2",
        'mig_resolve_check_findings{rule="unknown-key",severity="error"}': "1",
        'mig_resolve_check_findings{rule="bad-setting",severity="warning"}': "1",
        'mig_resolve_check_findings{rule="not-enforcing",severity="note"}': "1",
    }


def test_the_example_alerts_use_metrics_that_we_write():
    used = set(re.findall(r"mig_resolve_\w+", (ROOT / "contrib/prometheus/alerts.yml").read_text()))
    assert used == set(re.findall(r"mig_resolve_\w+", healthy().command("check", "--prometheus=-").out))


def test_the_shipped_snapshot_holds_all_that_the_checks_ask():
    done = command("check", "--json", "--snapshot", ROOT / "contrib/examples/h100x4.json")
    above_note = {f["rule"] for f in json.loads(done.out)["findings"] if f["severity"] != "note"}
    assert above_note == {"no-isolation"}, "run scripts/record_example.py"


def test_the_manual_explains_every_check_under_its_severity():
    sections = re.split(r"^## ", (ROOT / "docs/check.md").read_text(), flags=re.MULTILINE)
    explained = {
        name: section.split()[0].lower().rstrip("s")
        for section in sections
        for name in re.findall(r"^\| `([a-z][a-z-]*)` \|", section, re.MULTILINE)
        if section.startswith(("Errors", "Warnings", "Notes"))
    }
    listed = json.loads(healthy().command("check", "--rules", "--json").out)["rules"]
    assert explained == {"not-checked": "error", **{rule["rule"]: rule["severity"] for rule in listed}}


PIECES = [*FIRST.split(), *WHOLE.split(), *GRES.split(","), "Cores=0-9", "NodeName=node01", "AutoDetect=nvml"]
PIECES += [
    "File=/dev/nvidia[0-3]",
    "Name=mps",
    "Type=",
    "Type=\x1b[2J",
    '"',
    "\\",
    "[",
    "Count=9",
    "\n",
    "\n",
]
scraps = st.lists(st.sampled_from(PIECES), max_size=12).map(" ".join)


@settings(max_examples=150)
@given(scraps, scraps, st.sampled_from([GRES, "gpu", "gpu:", "gpu:a:0", "gpu:\x1b:2,mps:1x", "gpu:1,gpu:a"]))
def test_any_gres_conf_gets_a_verdict_in_plain_text(first, second, gres):
    machine = healthy(lines=[first, SECOND, f"Name=gpu {second}"], gres=gres)
    for words in (["check"], ["gres-conf"], ["gres-conf", "--diff"]):
        done = machine.command(*words)
        assert (done.out + done.err).replace("\n", "").isprintable()
        assert done.out or done.err


@pytest.fixture
def follow(tmp_path):
    def write_and_follow(pattern, **scripts):
        for name, text in scripts.items():
            script = tmp_path / name.replace("__", ".d/")
            script.parent.mkdir(exist_ok=True)
            script.write_text(text.replace("DIR", str(tmp_path)))
            script.chmod(0o755)
        return facts.hook(Machine(), f"{tmp_path}/{pattern}")

    return write_and_follow


@pytest.mark.parametrize(
    ("pattern", "scripts", "calls"),
    [
        ("site", {"site": "/opt/mig/bin/mig-task-prolog || exit\n"}, ["mig-task-prolog"]),
        ("site", {"site": "# /opt/mig/bin/mig-task-prolog\necho # mig-prolog\n"}, []),
        ("site", {"site": "old-mig-task-prolog-copy\nDIR/site\n"}, []),
        ("site", {"site": ". DIR/more\n", "more": "exec mig-prolog\n"}, ["mig-prolog"]),
        ("site", {"site": "run-parts DIR/task.d/\n", "task__50": "mig-task-prolog"}, ["mig-task-prolog"]),
        ("prolog.d/*", {"prolog__10": "true", "prolog__mig-prolog": ""}, ["mig-prolog"]),
    ],
)
def test_a_sites_script_is_followed_to_our_programs(follow, pattern, scripts, calls):
    assert follow(pattern, **scripts) == {"runnable": True, "readable": True, "calls": calls}


def test_a_hook_may_be_a_symbolic_link(follow, tmp_path):
    (tmp_path / "link").symlink_to("mig-task-prolog")
    assert follow("link", **{"mig-task-prolog": ""})["calls"] == ["mig-task-prolog"]


def test_a_missing_hook_or_one_of_roots_alone_cannot_be_run(follow, tmp_path):
    (tmp_path / "closed").touch(0o700)
    assert (follow("missing")["runnable"], follow("closed")["runnable"]) == (False, False)
