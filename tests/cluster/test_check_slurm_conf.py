"""check on slurm.conf as a whole, against real Slurm."""

import json

import pytest
from referee import SLURM_CONF, Outcome
from sites import RTX_6000, Site
from testnode import H100_NVL, Gpu, Hardware, Slice, wait_until

pytestmark = pytest.mark.any_slurm

ONE_GPU = Hardware([Gpu()])
RTX = Gpu(card=RTX_6000, slices=[Slice("2g.48gb")])
NVL = Gpu(card=H100_NVL, slices=[Slice("3g.47gb")])


def one_gpu(more_slurm_conf="", gres="gpu:1"):
    return Site((ONE_GPU,), ("Name=gpu File=/dev/nvidia0",), (gres,), more_slurm_conf=more_slurm_conf)


def errors(referee, files, *words):
    return referee.command(files, "check", "--severity=error", *words)["findings"]


@pytest.mark.parametrize(
    ("rule", "line"),
    [
        ("unknown-key", "Epilogue=/bin/true"),
        ("unknown-key", "SchedularType=sched/backfill"),
        ("unknown-key", "Weight=10"),
        ("unknown-key", "NodeName=spare Featur=fast"),
        ("unknown-key", "PartitionName=short MaxTim=10"),
        ("wrapped-line", "Gres=gpu:1"),
        ("syntax", "WaitTime=long"),
        ("syntax", "NodeName=spare Weight=heavy"),
        ("syntax", "WaitTime=3 MinJobAge=4"),
        ("bad-node-list", "NodeName=node01"),
        ("bad-node-list", "NodeName=a,a"),
        ("bad-node-list", "NodeName=n[1-65537]"),
        ("bad-node-list", "NodeName=n[1-3] NodeAddr=a[1-2]"),
        ("bad-node-list", "PartitionName=short Nodes=node1"),
        ("bad-node-list", "PartitionName=main Nodes=node01"),
    ],
)
def test_a_line_that_stops_slurmctld_is_one_error_that_names_it(referee_for, rule, line):
    site = one_gpu(line)
    referee = referee_for(site)
    files = referee.take_on(site)
    number = files[SLURM_CONF].split("\n").index(line) + 1
    for words in ([], ["--files-only"]):
        assert [(f["rule"], f["path"], f["line"]) for f in errors(referee, files, *words)] == [
            (rule, SLURM_CONF, number)
        ]
    assert referee.outcome(files) is Outcome.REFUSED


@pytest.mark.parametrize(
    ("rule", "text"), [("wrapped-line", "\nGres=gpu:1"), ("unknown-key", " Gress=gpu:1")]
)
def test_the_only_gpu_node_is_checked_though_its_gres_is_mistyped(referee_for, rule, text):
    site = one_gpu()
    referee = referee_for(site)
    files = referee.take_on(site)
    files[SLURM_CONF] = files[SLURM_CONF].replace(" Gres=gpu:1", text)
    assert [f["rule"] for f in errors(referee, files, "--files-only")] == [rule]


def test_a_snapshot_holds_slurms_complaint_but_not_the_lines_text(referee_for):
    site = one_gpu("WaitTime=3 AccountingStoragePass=hunter2\nSchedularType=x")
    referee = referee_for(site)
    files = referee.take_on(site)
    snapshot = json.dumps(referee.command(files, "snapshot"))
    assert "hunter2" not in snapshot
    referee.write("/tmp/snapshot.json", snapshot)
    found = errors(referee, referee.take_on(one_gpu()), "--snapshot=/tmp/snapshot.json")
    assert sorted(f["rule"] for f in found) == ["syntax", "unknown-key"]


@pytest.mark.parametrize("hardware", [[[RTX, NVL]], [[RTX], [NVL]]], ids=["one node", "two nodes"])
def test_types_with_one_hash_are_an_error_and_the_advised_name_works(referee_for, hardware):
    nodes = tuple(Hardware(gpus, seed=str(number)) for number, gpus in enumerate(hardware))

    def site_with(second):
        def renamed(text):
            return text.replace("RTX6000_", "").replace("H100_3g.47gb", second)

        lines = [renamed(own.gres_conf(f"node0{number}")) for number, own in enumerate(nodes, 1)]
        return Site(nodes, tuple(lines), tuple(renamed(own.gres()) for own in nodes))

    site = site_with("3g.47gb")
    referee = referee_for(site)
    files = referee.take_on(site)
    (finding,) = errors(referee, files)
    assert finding["rule"] == "type-collision"
    assert '"2g.48gb" and "3g.47gb"' in finding["cause"]
    assert referee.outcome(files) <= Outcome.BROKEN

    files = referee.take_on(site_with(finding["cure"].split('"')[1]))
    assert (errors(referee, files), referee.outcome(files)) == ([], Outcome.WORKS)


@pytest.mark.parametrize("slurm", ["24.11"])
def test_weights_and_limits_for_a_type_that_is_gone_are_warnings(boot, slurm):
    def slurm_conf(kind):
        return (
            f"AccountingStorageTRES=gres/gpu,gres/gpu:{kind}\n"
            f"PartitionName=paid Nodes=ALL TRESBillingWeights=CPU=1,GRES/gpu:{kind}=8"
        )

    def subjects(*words):
        findings = json.loads(cluster.run(["mig-resolve", "check", "--json", *words]).stdout)["findings"]
        return [f["cause"].partition(" names ")[0] for f in findings if f["rule"] == "unknown-tres-type"]

    cluster = boot(slurm, hardware=ONE_GPU, accounting=True, slurm_conf=slurm_conf("H100"))
    wait_until(lambda: "h100" in cluster.run("sacctmgr -nP show tres").stdout.lower())
    cluster.sacctmgr("modify qos normal set MaxTRESPerUser=gres/gpu:h100=1")
    cluster.sacctmgr("modify account lab set GrpTRES=gres/gpu:h100=2")
    assert subjects("--files-only") == []

    cluster.rewrite(gres="gpu:3g.40gb:2")
    limits = ["a limit of the QOS normal", "a limit of an association"]
    assert subjects("--files-only") == [*limits, "AccountingStorageTRES", "TRESBillingWeights"]
    cluster.rewrite(slurm_conf=slurm_conf("3g.40gb"))
    cluster.restart_slurmctld()
    assert subjects() == limits[:1]
    assert "gpu:3g.40gb=8" in cluster.run("scontrol show partition paid", check=True).stdout


@pytest.mark.parametrize("piece", ["A=b\n", "A=b ", "\n"])
def test_a_huge_slurm_conf_is_refused_in_one_line_and_little_memory(referee_for, piece):
    node = referee_for(one_gpu()).node
    node.write("/tmp/huge.conf", piece * ((60 << 20) // len(piece)))
    done = node.run("ulimit -v 1000000; mig-resolve check --files-only --slurm-conf /tmp/huge.conf")
    node.remove("/tmp/huge.conf")
    assert (done.returncode, len(done.stderr.splitlines())) == (3, 1)
    assert "/tmp/huge.conf goes past the limit" in done.stderr
