"""merge, with real Slurm as the judge of the files that it writes."""

import json

import pytest
from testnode import Gpu, Hardware, Slice
from unit.fakes import command

OLD = Hardware([Gpu(slices=[Slice("7g.80gb")])])
NEW = Hardware([Gpu(slices=[Slice("3g.40gb")] * 2)])
NODES = "NodeName=node[01-03] NodeAddr=127.0.0.[2-4] Port=6821-6823 CPUs=4"
SLURM_CONFS = {
    "range": f"{NODES} Gres={OLD.gres()}\n",
    "default": f"NodeName=DEFAULT Gres={OLD.gres()}\n{NODES}\n",
    "typed": f"# rack 1\r\n  {NODES.lower()} \\\r\n\tgres={OLD.gres()}  # MIG",
}
GRES_CONFS = {
    "range": OLD.gres_conf("node[01-03]"),
    "default": OLD.gres_conf(),
    "typed": "AutoDetect=nvml\r\n" + OLD.gres_conf("node03,node01,node02 AutoDetect=off").rstrip(),
}


def report(node, **changes):
    lines = {"gres_conf": NEW.gres_conf(node).splitlines(), "slurm_conf": [f"NodeName={node} ..."]}
    return {"stopped_for": "files", "node": node, "gres": NEW.gres(), **lines, **changes}


@pytest.mark.any_slurm
@pytest.mark.parametrize("style", SLURM_CONFS)
def test_slurm_starts_on_the_merged_files_and_the_other_nodes_keep_their_settings(boot, slurm, style):
    cluster = boot(
        slurm,
        hardware=[OLD, NEW, OLD],
        node_lines="Include nodes.conf",
        gres_conf=GRES_CONFS[style],
        files={
            "/etc/slurm/nodes.conf": SLURM_CONFS[style],
            "/root/node02.json": json.dumps(report("node02")),
        },
        start=False,
    )
    for name in cluster.nodes:
        cluster.run("mig-resolve merge node02.json", node=name, check=True)
    assert cluster.run("mig-resolve merge node02.json", check=True).stdout == ""
    cluster.start()
    for number, (name, node) in enumerate(cluster.nodes.items(), 1):
        shown = [cluster.node_field(field, name) for field in ("NodeAddr", "Port", "Gres")]
        assert shown == [f"127.0.0.{number + 1}", f"682{number}", node.hardware.gres()]
        (task,) = cluster.srun("-w", name, "--gres=gpu:1")
        assert task.devices == node.hardware.uuids[:1]


@pytest.fixture
def merge(tmp_path):
    (tmp_path / "slurm.conf").write_text(SLURM_CONFS["range"])
    (tmp_path / "gres.conf").write_text(GRES_CONFS["range"])

    def run(reports, *options):
        (tmp_path / "r.json").write_text(reports if isinstance(reports, str) else json.dumps(reports))
        return command("merge", tmp_path / "r.json", "--slurm-conf", tmp_path / "slurm.conf", *options)

    return run


def test_several_nodes_leave_one_range_at_once(merge, tmp_path):
    assert merge([report("node01"), report("node03"), {"stopped_for": None}]).status == 0
    assert (tmp_path / "gres.conf").read_text() == "".join(
        [OLD.gres_conf("node02"), NEW.gres_conf("node01"), NEW.gres_conf("node03")]
    )
    assert (tmp_path / "slurm.conf").read_text().splitlines() == [
        f"NodeName=node0{n} NodeAddr=127.0.0.{n + 1} Port=682{n} CPUs=4 Gres={hardware.gres()}"
        for n, hardware in ((2, OLD), (1, NEW), (3, NEW))
    ]


@pytest.mark.parametrize(
    ("reports", "words"),
    [
        ("", "is no report of reslice"),
        ("[" * 100_000, "is no report of reslice"),
        (report("node01", stopped_for="Files"), "is no report of reslice"),
        (report("node01", gres="gpu:1\nProlog=/tmp/x"), "is no report of reslice"),
        ([report("node01"), report("node09")], 'has no node "node09"'),
        (report("node01", slurm_conf=["NodeName=node01 ...", "CliFilterPlugins=lua"]), "dynamic slices"),
    ],
    ids=["empty", "deep", "misspelled", "newline", "unknown-node", "dynamic-slices"],
)
def test_a_report_that_it_cannot_follow_changes_no_file(merge, tmp_path, reports, words):
    done = merge(reports)
    assert (done.status, words in done.err) == (1, True), done.err
    assert sorted(file.name for file in tmp_path.iterdir()) == ["gres.conf", "r.json", "slurm.conf"]


def test_a_dry_run_shows_the_changes_of_the_real_run(merge):
    assert merge(report("node02"), "--dry-run").out == merge(report("node02")).out != ""


def test_comments_stay_whatever_their_encoding(merge, tmp_path):
    comment = "# Gerät 1\n".encode("latin-1")
    (tmp_path / "slurm.conf").write_bytes(comment + SLURM_CONFS["range"].encode())
    merge(report("node02")).out.encode()  # It can be printed.
    assert (tmp_path / "slurm.conf").read_bytes().startswith(comment + b"NodeName=node01,node03 ")
