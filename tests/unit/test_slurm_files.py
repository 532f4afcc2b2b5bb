"""slurm.conf and gres.conf as admins type them. Expected values are the reference admin's table."""

import platform

import pytest
from testnode import REFERENCE, Gpu, Hardware
from testnode import REFERENCE_TABLE as TABLE

from slurm_mig_prolog.errors import Problem
from slurm_mig_prolog.slurm import hostlist

from .fakes import FakeMachine

GRES = REFERENCE.gres()
CLEAN = REFERENCE.gres_conf("node01")
WHOLE = Hardware([Gpu()] * 4)


def uuids(**node):
    return tuple(row.uuid for row in FakeMachine(**node).survey().node_map.rows)


def minors(gres, gres_conf, **node):
    rows = FakeMachine(WHOLE, gres=gres, gres_conf=gres_conf, **node).survey().node_map.rows
    return [row.minor for row in rows]


def message(**node):
    done = FakeMachine(**node).command("list")
    assert (done.status, done.out, done.err.count("\n")) == (1, "", 1)
    return done.err


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("\n", "  # größe \udcff\n\n"),
        (" Type", " \\\n\tType"),
        (" Type", " \\ \r\n Type"),
        (",/dev", ",\\\n/dev"),
        ("Name=gpu", 'NAME = "gpu"'),
        ("H100", "h100"),
        ("node01", "login,node[00-12]"),
        ("NodeName=node01 ", ""),
        ("Type=", "Type=other Type="),
        ("\n", " COREs=0-55 Count=1 AutoDetect=off\n"),
        ("/dev/nvidia0,", ""),
        ("MultipleFiles=", "MultipleFiles=/dev/nvidiactl,"),
    ],
)
def test_gres_conf_reads_the_same_however_it_is_typed(old, new):
    assert uuids(gres_conf=CLEAN.replace(old, new)) == TABLE


@pytest.mark.parametrize(
    "last_line",
    [f"NodeName={names} Name=gpu File=/dev/nvidia0" for names in ("n[97,99,]", "n[9-2]", "node01,n[97-99")]
    + ["\0" * 512, "\0 not read\n", "AutoDetect=all"],
    ids=lambda line: ascii(line[:20]),
)
def test_a_line_that_slurm_skips_changes_nothing(last_line):
    assert uuids(gres_conf=CLEAN + last_line, plugins=["nvml"]) == TABLE


@pytest.mark.parametrize(
    ("lines", "version", "has_link", "detection"),
    [
        ("AutoDetect=nvidia,NVML", "24.11.5", True, "nvml"),
        ("AutoDetect=nvml\nNodeName=node01 AutoDetect=all", "24.11.5", True, "nvml"),
        ("AutoDetect=nvml\nNodeName=node01 AutoDetect=off", "24.11.5", True, ""),
        ("AutoDetect=full", "25.11.1", True, ""),
        ("AutoDetect=full", "26.05.0", True, "nvml"),
        ("AutoDetect=nvml", "24.05.4", False, ""),
        ("AutoDetect=nvml", "24.05.5", False, "nvml"),
        ("AutoDetect=nvml", "unreadable", False, "unknown"),
    ],
)
def test_which_plugin_runs(lines, version, has_link, detection):
    facts = {("slurm version", ""): f"slurm {version}", ("library", "libnvidia-ml.so"): has_link}
    machine = FakeMachine(gres_conf=lines, plugins=["nvml", "nvidia"], facts=facts)
    assert machine.survey().detection == detection


def test_the_plugins_of_schedmds_debian_packages_are_found():
    directory = f"/usr/lib/{platform.machine()}-linux-gnu/slurm"
    facts = {("plugins", directory): ["generic"]}
    assert uuids(gres_conf=f"AutoDetect=nvml\n{CLEAN}", plugins=[], facts=facts) == TABLE


@pytest.mark.parametrize(
    "lines",
    [
        f"NodeName=DEFAULT Gres={GRES}\nNodeName=node[01-99] CPUs=4",
        f"NodeName=default Gres=gpu:1\nNodeName=node1\nnodename=node01 gres={GRES}\nNodeName=DEFAULT Gres=x",
        f"\ufeffNodeName=node01 Gres=shard:28,{GRES.replace(':8,', ':8(S:0,1),')},bandwidth:no_consume:4G",
        f"NodeName=node01 Gres={GRES.replace(':8,', ':5,')},gpu:H100_1g.10gb:3",
        f"NodeName=node01 Gres={GRES.removesuffix(':1')}",
        f"NodeName=node01 Gres=gpu:0,{GRES},",
        "Unknown words\nClusterName=Big\nInclude %c.conf",
        f"NodeName=alias[1-3] NodeHostname=node[00-02] Gres={GRES}",
    ],
)
def test_slurm_conf_reads_the_same_however_it_is_typed(lines):
    files = {"/etc/slurm/big.conf": f"NodeName=node01 Gres={GRES}"}
    assert uuids(slurm_conf=lines, files=files) == TABLE


def test_a_cgroup_conf_that_only_root_can_read_stops_no_task():
    path = "/etc/slurm/cgroup.conf"
    closed = {("cgroup.conf", path): PermissionError(13, "Permission denied")}
    assert uuids(files={path: ""}, facts=closed) == TABLE


@pytest.mark.parametrize(
    ("program", "told", "found"),
    [
        ("slurmd", "/site/slurm.conf", "/site/slurm.conf"),
        ("/apps/slurm/sbin/slurmd", None, "/apps/slurm/etc/slurm.conf"),
        ("/usr/sbin/slurmd", "/gone/slurm.conf", "/etc/slurm/slurm.conf"),
        ("slurmd", Problem("the snapshot does not hold it"), "/etc/slurm/slurm.conf"),
    ],
)
def test_outside_a_job_slurm_conf_is_the_one_that_slurmd_reads(program, told, found):
    slurmd = {"pid": 9, "program": program, "node": None, "dynamic": False, "gres": None}
    machine = FakeMachine(
        files={"/site/slurm.conf": "", "/apps/slurm/etc/slurm.conf": ""},
        facts={("slurmd", ""): slurmd, ("slurmd's conf", ""): told},
    )
    assert machine.survey().conf_path == found


def test_types_follow_gres_and_lines_follow_the_file():
    lines = "Name=gpu Type=b File=/dev/nvidia[3,0]\nName=gpu Type=a File=/dev/nvidia2,/dev/nvidia1"
    assert minors("gpu:a:2,gpu:b:2", lines) == [2, 1, 3, 0]
    assert minors("gpu:4", lines) == [3, 0, 2, 1]
    assert minors("gpu:b:1,gpu:a:9", lines) == [3, 2, 1]


def test_lines_for_every_node_come_before_this_nodes_own():
    assert minors("gpu:2", "NodeName=node01 Name=gpu File=/dev/nvidia0\nName=gpu File=/dev/nvidia1") == [1, 0]


def test_other_nodes_and_other_names_take_no_index():
    lines = "NodeName=node[1-10] Name=gpu File=/dev/nvidia0\nName=GPU File=/dev/nvidia1\n"
    assert minors("gpu:3", lines + "Name=mps Count=100 File=/dev/nvidia2\nName=gpu File=/dev/nvidia3") == [3]


def test_a_plain_file_takes_no_index_but_a_missing_one_keeps_its_own():
    lines = "Name=gpu File=/dev/plain,/dev/nvidia7,/dev/nvidia1"
    assert minors("gpu:3", lines, files={"/dev/plain": ""}) == [7, 1]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            CLEAN.replace(" Multiple", "\nMultiple"),
            "gres.conf:2: the line starts with MultipleFiles=, as a line wrapped",
        ),
        (
            "\nNODE01: GPU02\n",
            'gres.conf:2: cannot read "NODE01: GPU02"; write Key=Value, or start a comment',
        ),
        (
            "Name=gpu File=/dev/nvidia0,\n/dev/nvidia1",
            "gres.conf:2: the line starts with a device file, as a wrapped",
        ),
        ("Name=gpu File='/dev/nvidia0'", "gres.conf:1: the line has single quotes"),
        (CLEAN.replace("\n", "\r"), "gres.conf:1: the file's lines end in carriage returns"),
        ("Name=gpu UniqueId=MIG-1", 'gres.conf:1: Slurm has no key "UniqueId"; '),
        ("Name=gpu NodeName=x", "put NodeName= first"),
        ("\ufeff" + CLEAN, "gres.conf:1: the line starts with a byte-order mark; "),
        ("Name=gpu \xa0Type=a", "retype the line with plain ASCII"),
        (CLEAN.encode("utf-16").decode("utf-8", "surrogateescape"), "gres.conf:1: holds NUL bytes"),
        ("Name=gpu MultipleFiles=/dev/nvidia0", "write File= instead"),
        ("Name=gpu File=/dev/nvidia[0-1] Count=3", "names 2 GPUs"),
        ("Name=gpu File=/dev/nvidia[0-", 'gres.conf:1: "/dev/nvidia[0-" has an unmatched bracket; '),
        ("Name=gpu File=/dev/nvidia[0-99999999999]", "has more than 8192 names"),
        (
            "Name=gpu File=/dev/nvidia[0-5000]\n" * 9999,
            "gres.conf:2: the line is past the limit of 8192 files",
        ),
        ("Include gres.conf", "gres.conf:1: Includes nest more than 16 deep; "),
        ("\nInclude gone.conf", "gres.conf:2: cannot read /etc/slurm/gone.conf: No such file"),
    ],
    ids=lambda value: value[:20] if value.isascii() and value.isprintable() else "",
)
def test_a_gres_conf_that_slurm_refuses_gets_one_line_with_the_cause(text, words):
    assert words in message(gres_conf=text)


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("\nNodeName=node01 Gres=gpu:1g.5gb", 'slurm.conf:2: "gpu:1g.5gb" in Gres= ends in a bad count; '),
        ("NodeName=node01 Gres=gpu:1,gpu:a:1", "slurm.conf:1: Gres= mixes typed and untyped GPUs"),
        ("NodeName=node01 Gres=gpu:a:1, gpu:b:1", 'slurm.conf:1: cannot read "gpu:b:1"; '),
        ("NodeName=node01\xa0CPUs=4", 'slurm.conf:1: NodeName="node01\\xa0CPUs=4" is not plain ASCII'),
        ("NodeName=node[01,]", 'slurm.conf:1: "node[01,]" has the bad range ""; '),
        ("GresTypes=gpu\rNodeName=node01 Gres=gpu:1\r", "slurm.conf:1 ends its lines in carriage returns"),
        ("NodeName='node01' Gres=gpu:1", "slurm.conf:1 has single quotes"),
        ("NodeName=node01 Gres='gpu:1'", "slurm.conf:1: Gres= has single quotes"),
        ('NodeName="node01 Gres=gpu:1"', "slurm.conf:1: has several keys inside one pair of quotes"),
        ("NodeName=node02", 'slurm.conf has no node "node01"; name it with --node'),
    ],
)
def test_a_bad_slurm_conf_gets_one_line_with_the_cause(lines, words):
    assert words in message(slurm_conf=lines)


@pytest.mark.parametrize(
    ("text", "mistake"),
    [
        (CLEAN.replace("=gpu ", "=gpu\xa0", 1), "has a space or quote that is not plain ASCII"),
        (
            CLEAN.replace("=H100_1g.10gb", "=“H100_1g.10gb”", 1),
            "has a space or quote that is not plain ASCII",
        ),
        (CLEAN.replace("=H100_1g.10gb", "='H100_1g.10gb'", 1), "has single quotes"),
        (CLEAN.replace("=node01", "='node01'"), "has single quotes"),
        (CLEAN.replace("=node01", '="node01').replace("\n", '"\n'), "has several keys inside one pair"),
        (REFERENCE.gres_conf().replace("\n", "\r"), "ends its lines in carriage returns"),
        ("# GPUs\r" + CLEAN.replace("\n", "\r"), "ends its lines in carriage returns"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_a_mistake_that_loses_a_line_is_named(text, mistake):
    for words in (["list"], ["7"]):
        status, _, err = FakeMachine(gres_conf=text).command(*words)
        assert status == 1
        assert f"gres.conf:1 {mistake}" in err


def test_includes_that_multiply_are_refused():
    files = {f"/etc/slurm/{n}": f"Include {n + 1}\n" * 10 for n in range(9)}
    assert "the Includes exceed 20000 files" in message(
        gres_conf="Include 0", files={**files, "/etc/slurm/9": ""}
    )


def test_a_huge_host_range_is_searched_without_expanding_it():
    assert hostlist.position("r[1-999999]n[000000-999999]", "r2n000007") == 1000007
    with pytest.raises(Problem, match="more than 65536 names"):
        hostlist.expand("r[1-999999]n[000000-999999]")
