"""mig-resolve gres-conf on described nodes. tests/cluster/test_gres_conf_boots.py boots its output."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from testnode import A30, A100_40, H100_NVL, H200, REFERENCE, V100, Ci, Gpu, Hardware, Slice
from testnode.cards import Card

from slurm_mig_prolog.admin.gres_conf.type_names import fields_of
from slurm_mig_prolog.admin.words import fold
from slurm_mig_prolog.errors import Problem
from slurm_mig_prolog.slurm.hostlist import expand

from .fakes import FakeMachine
from .healthy import CAP, FIRST, GRES, SECOND, SMALL, WHOLE, healthy

RESLICED = Hardware([Gpu(slices=[Slice("2g.20gb"), Slice("1g.10gb+me")]), Gpu()])
LINES = [f"{FIRST} Cores=0-55", f"{SECOND} Cores=0-55", f"{WHOLE} Cores=56-111"]


def types(machine, *words):
    return re.findall(r"Type=(\S+)", machine.command("gres-conf", *words).out)


def cores(machine):
    return re.findall(r"Cores=(\S+)", machine.command("gres-conf", "--cores").out)


def diff(machine, *words):
    done = machine.command("gres-conf", "--diff", *words)
    assert done.status == bool(done.out)
    return done.out.splitlines()


def typed(kind, whole):
    return [line.replace("h100_3g_40gb", kind) for line in (FIRST, SECOND)] + [WHOLE.replace("h100", whole)]


def test_slices_and_whole_gpus_are_listed_with_their_sockets():
    assert healthy(lines=[]).command("gres-conf") == (0, "\n".join(LINES) + "\n", "")
    assert healthy().command("gres-conf", "--node-gres").out == GRES + "\n"


def test_a_node_without_slurm_files_gets_the_default_types():
    machine = healthy(files={"/etc/slurm/slurm.conf": None})
    assert (types(machine), cores(machine)[-1]) == (["h100_3g.40gb", "h100_3g.40gb", "h100"], "56-111")


@pytest.mark.parametrize(
    ("kind", "whole", "expected"),
    [
        ("H100_3g.40gb", "H100", ["H100_2g.20gb", "H100_1g.10gb+me", "H100"]),
        ("3g.40gb", "full", ["2g.20gb", "1g.10gb+me", "full"]),
        ("mig-3g_40gb", "h100", ["mig-2g_20gb", "mig-1g_10gb_me", "h100"]),
        ("nvidia_h100_3g.39gb", "h100", ["nvidia_h100_2g.20gb", "nvidia_h100_1g.10gb+me", "h100"]),
    ],
)
def test_types_keep_the_sites_style_after_the_slices_have_changed(kind, whole, expected):
    assert types(healthy(RESLICED, lines=typed(kind, whole), gres=f"gpu:{kind}:2,gpu:{whole}:1")) == expected


def test_a_sites_own_words_stay_while_their_slices_do():
    assert types(healthy(lines=typed("half", "full"))) == ["half", "half", "full"]


def test_the_style_comes_from_gres_when_a_redirection_has_emptied_gres_conf():
    assert types(healthy(lines=[], gres="gpu:H100-3g.40gb:2")) == ["H100-3g.40gb", "H100-3g.40gb", "H100"]


def test_the_admin_is_not_told_to_ask_an_admin():
    machine = healthy(
        facts={("driver", ""): Problem("the driver is not loaded", "ask your admin to load it")}
    )
    for words in (["gres-conf"], ["jobs"], ["gridengine", "rsmap"]):
        assert machine.command(*words).err == "mig-resolve: the driver is not loaded; load it\n"


def test_files_that_cannot_be_read_are_not_passed_over_in_silence():
    done = healthy().command("gres-conf", "--slurm-conf=/etc/typo.conf", "--no-cores")
    assert "nothing is carried over from the present files: cannot read /etc/typo.conf" in done.err


def test_a_pattern_names_the_types():
    assert types(healthy(), "--type", "{profile}") == ["3g.40gb", "3g.40gb", "h100"]
    assert types(healthy(), "--type={MODEL}-{profile_}", "--whole-type={name}")[1:] == [
        "H100-3g_40gb",
        "nvidia_h100_80gb_hbm3",
    ]
    assert types(healthy(), "--whole-type={profile}")[-1] == "h100"
    assert healthy().command("gres-conf", "--type=", "--node-gres").out == "gpu:3\n"


@pytest.mark.parametrize("pattern", ["{size}", "a b", "a:{profile}", "{profile", "{model.__class__}"])
def test_a_bad_pattern_is_a_wrong_call(pattern):
    done = healthy().command("gres-conf", "--type", pattern)
    assert (done.status, done.out) == (2, "")
    assert "is no Type pattern" in done.err


@pytest.mark.parametrize(
    ("name", "model"),
    [
        (A100_40.model, "a100"),
        (A30.model, "a30"),
        (V100.model, "v100"),
        ("NVIDIA GH200 480GB", "gh200"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "rtxpro6000"),
        ("", "gpu"),
    ],
)
def test_the_model_is_the_short_name_of_a_card(name, model):
    assert fields_of(name)["model"] == model


def test_each_compute_instance_has_a_line():
    machine = healthy(Hardware([Gpu(slices=[Slice("3g.40gb", cis=[Ci(1), Ci(2)])])]), lines=[], gres="nic:1")
    assert machine.command("gres-conf", "--no-cores").out.splitlines() == [
        f"Name=gpu Type=h100_1c.3g.40gb MultipleFiles=/dev/nvidia0,{CAP}12,{CAP}13",
        f"Name=gpu Type=h100_2c.3g.40gb MultipleFiles=/dev/nvidia0,{CAP}12,{CAP}14",
    ]


def test_nodename_follows_the_present_file_unless_asked():
    named = healthy(lines=[f"NodeName=node[01-09] {FIRST}"])
    assert named.command("gres-conf").out.startswith("NodeName=node01 Name=gpu")
    assert named.command("gres-conf", "--no-nodename").out.startswith("Name=gpu")
    assert healthy().command("gres-conf", "--nodename").out.startswith("NodeName=node01 Name=gpu")


def test_flags_other_resources_and_the_order_of_gres_are_kept():
    lines = ["AutoDetect=nvml", f"{FIRST} Flags=no_gpu_env", WHOLE, "Name=nic Count=2"]
    machine = healthy(lines=lines, gres="nic:2,gpu:h100:9,gpu:h100_3g_40gb:1")
    (node,) = json.loads(machine.command("gres-conf", "--json").out)["nodes"]
    assert node["gres"] == "gpu:h100:1,gpu:h100_3g_40gb:2,nic:2"
    assert node["gres_conf"] == [
        "AutoDetect=off",
        *(f"{line} Flags=no_gpu_env" for line in (FIRST, SECOND)),
        WHOLE,
        lines[3],
    ]


def test_a_shard_line_for_a_slice_that_is_gone_is_pointed_out():
    done = healthy(lines=[f"Name=shard Count=2 File={CAP}31"], more="GresTypes=gpu,shard").command(
        "gres-conf"
    )
    assert done.out.splitlines() == [*LINES, f"Name=shard Count=2 File={CAP}31"]
    assert "gres.conf:1: the line shares a file that no GPU has" in done.err


def test_cores_are_slurms_numbers_and_not_the_kernels():
    # As on many two-socket servers: even CPUs on one socket, odd ones on the other, then the second threads.
    layout = [{"package": core // 4, "cpus": [cpu := core % 4 * 2 + core // 4, cpu + 8]} for core in range(8)]
    affinity = [{"minor": 0, "cpus": [1, 3, 9, 11]}, {"minor": 1, "cpus": list(range(0, 16, 2))}]
    facts = {("cores", ""): layout, ("affinity", ""): affinity}
    assert cores(healthy(geometry="Sockets=2 CoresPerSocket=4", facts=facts)) == ["4-7", "4-7", "0-3"]


@pytest.mark.parametrize(
    ("geometry", "expected"),
    [
        ("Boards=1 SocketsPerBoard=2 CoresPerSocket=56", ["0-55", "0-55", "56-111"]),
        ("CPUs=224 CoresPerSocket=56 ThreadsPerCore=2", ["0-55", "0-55", "56-111"]),
        ("Sockets=2 CoresPerSocket=48", ["0-47", "0-47", "48-95"]),
        ("Sockets=1 CoresPerSocket=112", []),
        ("Sockets=4 CoresPerSocket=28", []),
    ],
)
def test_cores_are_one_socket_of_slurm_conf(geometry, expected):
    assert cores(healthy(geometry=geometry)) == expected


def test_cores_are_left_out_with_a_reason_where_slurm_conf_has_no_sockets():
    done = healthy(geometry="CPUs=112").command("gres-conf", "--cores")
    assert done.out.splitlines() == [FIRST, SECOND, WHOLE]
    assert "slurmd -C" in done.err


def test_a_gpu_without_slices_is_left_out_with_a_reason():
    done = healthy(Hardware([Gpu(mig=True), Gpu()])).command("gres-conf", "--no-cores")
    assert (done.status, done.out) == (0, WHOLE + "\n")
    assert "GPU 0 is left out" in done.err


@pytest.mark.parametrize(
    ("machine", "said"),
    [
        (healthy(granted=SMALL.uuids[:1]), "outside any job"),
        (healthy(Hardware([Gpu(mig=True)])), "make the slices first"),
        (healthy(facts={("driver", ""): Problem("the driver is not loaded")}), "not loaded"),
    ],
)
def test_nothing_is_printed_unless_the_whole_node_is_seen(machine, said):
    done = machine.command("gres-conf")
    assert (done.status, done.out) == (1, "")
    assert said in done.err


def test_order_and_spelling_are_no_difference():
    lines = [
        LINES[2].replace("Cores", "CPUs"),
        LINES[1].replace(f"{CAP}21,{CAP}22", f"{CAP}[22,21]"),
        LINES[0],
    ]
    assert healthy(lines=lines, gres="gpu:h100:1,gpu:h100_3g_40gb:2").command("gres-conf", "--diff")[:2] == (
        0,
        "",
    )


def test_a_difference_names_the_lines_to_change():
    done = healthy(lines=[LINES[0], LINES[0], LINES[2]], gres="gpu:h100:3").command("gres-conf", "--diff")
    assert done.status == 1
    assert done.out.splitlines() == [
        "@@ /etc/slurm/gres.conf:2",
        f"-{LINES[0]}",
        f"+{LINES[1]}",
        "@@ /etc/slurm/slurm.conf:4",
        "-Gres=gpu:h100:3",
        "+Gres=gpu:h100:1,gpu:h100_3g_40gb:2",
    ]


@pytest.mark.parametrize(
    ("lines", "gres"),
    [
        ([FIRST, SECOND, WHOLE], GRES),
        ([WHOLE, SECOND, FIRST], "gpu:h100_3g_40gb:1(S:0),gpu:h100,gpu:h100_3g_40gb:1"),
        ([FIRST, SECOND, WHOLE], "gpu:3"),
        ([f"Name=gpu File={CAP}12", f"Name=gpu File={CAP}22", "Name=gpu File=/dev/nvidia1"], "gpu:3"),
        ([f"Name=gpu Type=any File={CAP}[21,12],/dev/nvidia1"], "gpu:any:3"),
        ([f"{FIRST} Flags=no_gpu_env Links=-1,0,0", f"{SECOND} Cores=56-111", WHOLE], GRES),
        ([FIRST, SECOND], "gpu:h100_3g_40gb:2"),
    ],
)
def test_a_healthy_node_keeps_its_files(lines, gres):
    machine = healthy(lines=lines, gres=gres)
    assert machine.command("gres-conf").out.splitlines() == lines
    assert machine.command("gres-conf", "--node-gres").out == gres + "\n"
    assert diff(machine) == []


@pytest.mark.parametrize("gres", ["gpu:3", "gpu:h100:1,gpu:3g.40gb:2", "gpu:3g.40gb:2"])
def test_a_node_that_autodetect_serves_keeps_its_gres(gres):
    machine = healthy(lines=["AutoDetect=nvml"], gres=gres, plugins=["nvml"])
    assert machine.command("gres-conf", "--node-gres").out == gres + "\n"
    assert diff(machine) == []


@pytest.mark.parametrize("gres", ["gpu:3g:1", "gpu:2", "gpu:h100:1,gpu:3g:2"])
def test_a_gres_that_may_lose_a_detected_slice_is_a_difference(gres):
    assert "+NodeName=node01 AutoDetect=off" in diff(
        healthy(lines=["AutoDetect=nvml"], gres=gres, plugins=["nvml"])
    )


def test_autodetect_is_turned_off_for_this_node_alone():
    shared = "NodeName=node[01-02] AutoDetect=nvml"
    assert diff(healthy(lines=[shared, FIRST, SECOND, WHOLE], plugins=["nvml"])) == [
        "@@ /etc/slurm/gres.conf:1",
        f"-{shared}",
        "+NodeName=node02 AutoDetect=nvml",
        "@@ /etc/slurm/gres.conf",
        "+NodeName=node01 AutoDetect=off",
    ]


@pytest.mark.parametrize(
    ("first", "stale", "corrected"),
    [
        (f"File={CAP}12", f"File={CAP}30", f"File={CAP}21"),
        (f"File={CAP}13", f"File={CAP}31", f"File={CAP}22"),
        (f"MultipleFiles={CAP}[12-13]", f"MultipleFiles={CAP}[30-31]", f"MultipleFiles={CAP}21,{CAP}22"),
    ],
)
def test_a_stale_line_is_replaced_in_the_sites_style(first, stale, corrected):
    half = "Name=gpu Type=half "
    machine = healthy(lines=[half + first, half + stale, WHOLE], gres="gpu:half:2,gpu:h100:1")
    assert diff(machine)[1:] == [f"-{half}{stale}", f"+{half}{corrected}"]


def test_a_slice_gets_the_parent_that_another_line_would_deny_it():
    machine = healthy(lines=[FIRST, SECOND.replace("/dev/nvidia0,", ""), WHOLE])
    assert diff(machine)[-1] == f"+{SECOND}"


@pytest.mark.parametrize(
    ("card", "profile", "kind"), [(H100_NVL, "1g.12gb", "1g.11gb"), (H200, "1g.18gb", "1g.16gb")]
)
@pytest.mark.parametrize("cap", [66, 75, None], ids=["live", "stale", "emptied"])
def test_a_type_with_the_true_memory_is_kept(card, profile, kind, cap):
    lines = [f"Name=gpu Type={kind} File={CAP}{cap}"] if cap else []
    machine = healthy(Hardware([Gpu(card=card, slices=[Slice(profile)])]), lines=lines, gres=f"gpu:{kind}:1")
    assert types(machine) == [kind]


@pytest.mark.parametrize("lines", [[FIRST, SECOND, WHOLE], [FIRST, WHOLE], []])
def test_a_display_card_stays_out_unless_asked_for(lines):
    machine = healthy(Hardware([*SMALL.gpus, Gpu(card=Card("T400", "NVIDIA T400 4GB", 4096))]), lines=lines)
    done = machine.command("gres-conf", "--no-cores")
    assert done.out.splitlines() == [FIRST, SECOND, WHOLE]
    assert "GPU 2 (NVIDIA T400 4GB) is left out" in done.err
    assert types(machine, "--all")[-1] == "t400"


def test_a_gpu_that_gres_counts_gets_its_missing_line():
    assert diff(healthy(lines=[FIRST, SECOND]))[1:] == [f"+{WHOLE}"]


def test_a_new_slice_is_added_unless_the_site_ignores_unlisted_devices():
    files = {"lines": [FIRST, WHOLE], "gres": "gpu:h100_3g_40gb:1,gpu:h100:1"}
    assert f"+{SECOND}" in diff(healthy(**files))
    assert diff(healthy(settings="IgnoreRules=unlisted-device", **files)) == []


def test_slices_under_another_name_are_not_listed_twice():
    lines = [WHOLE, f"Name=mig File={CAP}12", f"Name=mig File={CAP}21"]
    done = healthy(lines=lines, gres="gpu:h100:1,mig:2").command("gres-conf")
    assert done.out.splitlines() == lines
    assert "gres.conf:2: the devices of Name=mig stay as they are, but only those of Name=gpu" in done.err


@pytest.mark.parametrize(
    "bad",
    [
        f"{FIRST} Cores=0-27",
        f"{LINES[0]} Links=-1,0,0,0",
        LINES[0].replace(" ", "\xa0", 1),
    ],
    ids=["half a socket", "too many links", "a no-break space"],
)
def test_a_line_that_slurm_refuses_is_replaced(bad):
    _, removed, added = diff(healthy(lines=[bad, *LINES[1:]]))
    assert (removed[:9], added) == ("-Name=gpu", f"+{LINES[0]}")


@pytest.mark.parametrize("prefix", ["NodeName=node[01-03] ", ""])
def test_other_nodes_keep_a_shared_line_that_is_stale_here(prefix):
    stale = SECOND.replace("cap2", "cap3")
    lines = [prefix + line for line in (FIRST, stale, WHOLE)]
    assert diff(healthy(lines=lines, more=f"NodeName=node[02-03] Gres={GRES}")) == [
        "@@ /etc/slurm/gres.conf:2",
        f"-{prefix}{stale}",
        f"+NodeName=node[02-03] {stale}",
        f"+NodeName=node01 {SECOND}",
        # Slurm takes lines without NodeName= first, so this one would move up on every node.
        *([] if prefix else ["@@ /etc/slurm/gres.conf:3", f"-{WHOLE}", f"+NodeName=node[01-03] {WHOLE}"]),
    ]


@pytest.mark.parametrize(
    ("lines", "last"),
    [
        (
            "NodeName=node[01-02] Gres=gpu:h100:1",
            "# this line is also for node02; give node01 a line of its own",
        ),
        ("NodeName=DEFAULT Gres=gpu:h100:1\nNodeName=node01", "+Gres="),
    ],
)
def test_a_gres_that_other_nodes_share_is_not_removed(lines, last):
    where, change = diff(FakeMachine(SMALL, gres_conf=f"{FIRST}\n{SECOND}\n{WHOLE}", slurm_conf=lines))
    assert where.endswith(f"slurm.conf:{len(lines.splitlines())}")
    assert change.startswith(last)


def test_the_reference_node_gets_the_lines_that_its_admin_wrote():
    machine = healthy(REFERENCE, lines=[REFERENCE.gres_conf()], gres=REFERENCE.gres())
    assert machine.command("gres-conf", "--no-cores").out == REFERENCE.gres_conf()


def test_names_fold_into_ranges():
    assert (
        fold(["g03", "g01", "login", "g02", "g07", "n9", "n10", "r1n1"]) == "g[01-03,07],login,n[9-10],r1n1"
    )


@given(st.sets(st.from_regex(r"(a|b1-)[019]{0,3}", fullmatch=True)))
def test_folding_loses_and_adds_no_name(names):
    assert sorted(expand(fold(names))) == sorted(names)
