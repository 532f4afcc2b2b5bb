"""check, gres-conf and layout give one verdict on gres.conf, and the edits end the differences."""

import copy
import json
import re
from dataclasses import replace

import pytest
from testnode import H100_NVL, Gpu, Hardware, Slice
from testnode.cards import Card

from slurm_mig_prolog.admin.gres_conf.model import Kind
from slurm_mig_prolog.admin.layout.agreement import gres_conf_verdict
from slurm_mig_prolog.slurm.type_ids import collisions

from .healthy import CAP, FIRST, GRES, SECOND, SMALL, WHOLE, healthy
from .test_checks import AMONG_OTHERS, CASES, HEALTHY, MISTAKES, SLURM_26_11, STALE, second_line

GRES_CONF, SLURM_CONF = "/etc/slurm/gres.conf", "/etc/slurm/slurm.conf"
HALVES = Hardware(SMALL.gpus[:1])
LATER_SLURM = {("slurm version", ""): "slurm 27.05.0"}
JUDGED = {kind.value for kind in Kind} - {"syntax", "autodetect-mixed", "missing-file"}
FAULTY = [second_line(text) for _, text in MISTAKES]
FAULTY += [
    healthy(
        lines=[FIRST, FIRST.replace("MultipleFiles", "File"), SECOND, WHOLE], gres=GRES.replace(":2", ":3")
    ),
    healthy(lines=["AutoDetect=2vml"]),
]
FAULTY += [machine for rule, _, machine in CASES + AMONG_OTHERS if rule in JUDGED]


def findings(machine, severity="warning"):
    return json.loads(machine.command("check", "--json", f"--severity={severity}").out)["findings"]


def changes(machine, *words):
    return json.loads(machine.command("gres-conf", "--diff", "--json", *words).out)["changes"]


def lines(machine, *words):
    return machine.command("gres-conf", "--no-cores", *words).out.splitlines()


def after_diff(machine):
    machine = copy.deepcopy(machine)
    for change in sorted(changes(machine), key=lambda one: -int(one["where"].partition(":")[2] or 0)):
        path, _, number = change["where"].partition(":")
        text = machine.files[path].split("\n")
        if change["advice"]:
            continue
        if path == SLURM_CONF:
            text[int(number) - 1] = re.sub(r"Gres=\S*", change["add"][0], text[int(number) - 1])
        else:
            start = int(number) - 1 if number else len(text)
            text[start : start + 1] = change["add"]
        machine.files[path] = "\n".join(text)
    return machine


def after_gres_conf(machine):
    machine = copy.deepcopy(machine)
    (node,) = json.loads(machine.command("gres-conf", "--json").out)["nodes"]
    machine.files[GRES_CONF] = "\n".join(node["gres_conf"])
    machine.files[SLURM_CONF] = re.sub(r"Gres=\S*", f"Gres={node['gres']}", machine.files[SLURM_CONF])
    return machine


@pytest.mark.parametrize("name", [name for name in HEALTHY if name != "without GPUs"])
def test_a_healthy_node_has_no_difference(name):
    machine = HEALTHY[name]
    assert (changes(machine), gres_conf_verdict(machine.survey())[0]) == ([], True)


@pytest.mark.parametrize("machine", FAULTY)
def test_an_error_is_a_difference_for_every_command(machine):
    found = changes(machine)
    assert gres_conf_verdict(machine.survey())[0] == (not found)
    assert found or not findings(machine, "error")


@pytest.mark.parametrize("cure", [after_diff, after_gres_conf])
@pytest.mark.parametrize("machine", FAULTY)
def test_the_edits_leave_only_what_they_ask_the_admin_to_do(machine, cure):
    by_hand = [change["advice"] for change in changes(machine) if change["advice"]]
    cured = cure(machine)
    assert [change["advice"] for change in changes(cured)] == by_hand
    errors = {finding["rule"] for finding in findings(cured, "error")} - {
        "no-instances",
        "autodetect-missing",
    }
    assert by_hand or not errors


def test_a_slice_that_is_kept_from_slurm_stays_out_beside_another_gpus_stale_lines():
    hardware = Hardware([SMALL.gpus[0], Gpu(slices=[Slice("7g.80gb")])])
    machine = healthy(
        hardware, [FIRST, WHOLE], "gpu:h100_3g_40gb:1,gpu:h100:1", settings="IgnoreRules=unlisted-device"
    )
    assert re.findall(r"Type=(\S+)", "\n".join(lines(machine))) == ["h100_3g_40gb", "h100_7g_80gb"]


@pytest.mark.parametrize(
    ("kept", "gres", "settings"),
    [
        ([FIRST, SECOND], "gpu:h100:1", None),
        ([FIRST, WHOLE], GRES, "IgnoreRules=unlisted-device"),
    ],
    ids=["a whole GPU", "a slice"],
)
def test_a_device_that_is_kept_from_slurm_stays_out_while_gres_is_still_the_old_one(kept, gres, settings):
    assert lines(healthy(lines=kept, gres=gres, settings=settings)) == kept


def test_count_only_is_not_copied_to_lines_with_files():
    machine = healthy(HALVES, ["Name=gpu Count=2 Flags=CountOnly"], "gpu:2")
    assert lines(machine) == [line.replace(" Type=h100_3g_40gb", "") for line in (FIRST, SECOND)]


@pytest.mark.parametrize(
    ("line", "gres", "fix"),
    [
        ("Name=gpu Count=1", "gpu:1", "Name=gpu File=/dev/nvidia0"),
        ("Name=gpu Type=big", "gpu:big:1", "Name=gpu Type=big File=/dev/nvidia0"),
    ],
)
def test_a_line_without_a_file_is_replaced(line, gres, fix):
    (finding,) = findings(healthy(Hardware([Gpu()]), [line], gres))
    assert (finding["line"], finding["fix"]) == (1, fix)


THREE_SIZES = Hardware([Gpu(slices=[Slice("3g.40gb"), Slice("1g.10gb"), Slice("1g.10gb")]), Gpu()])


@pytest.mark.parametrize(
    ("hardware", "gres", "types"),
    [
        (HALVES, "gpu:half:2", {"3g.40gb": "half"}),
        (SMALL, "gpu:half:2,gpu:full:1", {"3g.40gb": "half", None: "full"}),
        (SMALL, "gpu:any:3", {"3g.40gb": "any", None: "any"}),
        (THREE_SIZES, "gpu:small:2,gpu:3g:1,gpu:h100:1", {"3g.40gb": "3g", "1g.10gb": "small", None: "h100"}),
    ],
)
def test_an_empty_gres_conf_gets_the_types_of_gres(hardware, gres, types):
    machine = healthy(hardware, [], gres)
    assert re.findall(r"Type=(\S+)", "\n".join(lines(machine))) == [
        types[d.profile] for d in hardware.devices
    ]
    assert machine.command("gres-conf", "--node-gres")[1:] == (f"{gres}\n", "")


@pytest.mark.parametrize("gres", ["gpu:small:1,gpu:big:1", "gpu:h100:2"])
def test_a_type_that_could_mean_another_size_is_not_guessed_and_not_dropped_in_silence(gres):
    done = healthy(Hardware([Gpu(slices=[Slice("3g.40gb"), Slice("1g.10gb")])]), [], gres).command(
        "gres-conf"
    )
    assert set(re.findall(r"Type=(\S+)", done.out)) == {"h100_3g.40gb", "h100_1g.10gb"}
    assert f'no device has the Type "{gres.split(":")[1]}"' in done.err


NVL = Hardware([Gpu(card=H100_NVL, slices=[Slice("3g.47gb")])])


@pytest.mark.parametrize("present", [[], [f"Name=gpu Type=3g.47gb File={CAP}12"]], ids=["new", "in use"])
def test_no_type_is_written_that_slurm_takes_for_another_nodes(present):
    gres = "gpu:3g.47gb:1" if present else "nic:1"
    machine = healthy(NVL, present, gres, more="NodeName=node02 Gres=gpu:2g.48gb:1")
    done = machine.command("gres-conf", "--type={profile}", "--node-gres")
    assert (done.out.split(",")[0].strip(), "Slurm would take" in done.err) == ("gpu:3g_47gb:1", True)
    assert collisions(["2g.48gb", "3g.47gb", "3g_47gb"]) == [("2g.48gb", "3g.47gb")]


def test_no_two_types_of_one_node_are_written_that_slurm_takes_for_one():
    models = ["a10002", "a20001"]
    machine = healthy(
        Hardware([Gpu(card=Card("", f"NVIDIA {model}", 81920)) for model in models]), [], "nic:1"
    )
    types = re.findall(r"Type=(\S+)", "\n".join(lines(machine)))
    assert (len(collisions(models)), len(set(types)), collisions(types)) == (1, 2, [])


def test_check_has_no_note_about_the_types_that_we_choose():
    assert findings(after_gres_conf(healthy(lines=[], gres="nic:1")), "note") == []


WITH_UUIDS = [f"{line} Flags=env_uuid UUID={uuid}" for line, uuid in zip((FIRST, SECOND, WHOLE), SMALL.uuids)]


def test_uuids_are_written_kept_and_removed():
    assert lines(healthy(facts=SLURM_26_11), "--uuid") == WITH_UUIDS
    machine = healthy(lines=WITH_UUIDS, facts=SLURM_26_11)
    assert (findings(machine), changes(machine), lines(machine)) == ([], [], WITH_UUIDS)
    assert lines(machine, "--no-uuid") == [FIRST, SECOND, WHOLE]


def test_uuids_for_a_slurm_that_refuses_them_come_with_a_warning():
    assert "Slurm 26.05.5 refuses UUID=" in healthy().command("gres-conf", "--uuid").err


def test_a_new_slice_gets_a_uuid_where_the_others_have_one():
    assert lines(healthy(lines=WITH_UUIDS[::2], facts=SLURM_26_11)) == WITH_UUIDS


@pytest.mark.parametrize("stale", ["MIG-gone", SMALL.uuids[0]], ids=["dead", "another slice's"])
def test_a_stale_uuid_gets_the_live_one(stale):
    typed = [WITH_UUIDS[0], WITH_UUIDS[1].replace(SMALL.uuids[1], stale), WITH_UUIDS[2]]
    found = findings(healthy(lines=typed, facts=SLURM_26_11))
    assert {(finding["line"], finding["fix"]) for finding in found} == {(2, WITH_UUIDS[1])}


@pytest.mark.parametrize(("more", "errors"), [("", []), ('TaskProlog=""', ["wrong-uuid"])])
def test_a_stale_uuid_is_an_error_where_our_task_prolog_does_not_correct_it(more, errors):
    typed = [WITH_UUIDS[0].replace(SMALL.uuids[0], "MIG-gone"), *WITH_UUIDS[1:]]
    found = findings(healthy(lines=typed, more=more, facts=SLURM_26_11), "error")
    assert [finding["rule"] for finding in found] == errors


def test_one_uuid_for_a_range_of_files_becomes_a_line_for_each():
    hardware = Hardware([Gpu(), Gpu()])
    machine = healthy(hardware, ["Name=gpu File=/dev/nvidia[0-1] UUID=GPU-1"], "gpu:2", facts=SLURM_26_11)
    (finding,) = findings(machine, "error")
    expected = [f"Name=gpu File=/dev/nvidia{minor} UUID={uuid}" for minor, uuid in enumerate(hardware.uuids)]
    assert finding["fix"].split("\n") == expected


@pytest.mark.parametrize(
    ("key", "facts"), [("Socket=0", {}), ("Coress=0", LATER_SLURM), ("Index=3", LATER_SLURM)], ids=str
)
def test_no_cure_deletes_a_key_that_we_do_not_know(key, facts):
    machine = second_line(f"{STALE} {key}", facts=facts)
    assert {finding["fix"] for finding in findings(machine)} - {None} == {f"{SECOND} {key}"}
    assert [change["add"] for change in changes(machine) if change["add"]] == [[f"{SECOND} {key}"]]
    assert lines(machine)[1] == f"{SECOND} {key}"


def test_another_nodes_name_is_never_called_healthy():
    machine = healthy(more=f"NodeName=node02 Gres={GRES}")
    done = machine.command("check", "--node=node02")
    assert (done.status, done.out.splitlines()[-1]) == (3, "node02: could not check, 1 error")
    assert ("driver", "") not in machine.asked


def test_a_gpu_of_another_vendor_keeps_its_line():
    other = "Name=gpu Type=mi100 File=/dev/dri/renderD128"
    hardware = Hardware([replace(SMALL.gpus[1], minor=1)])
    machine = healthy(hardware, [WHOLE, other], "gpu:h100:1,gpu:mi100:1")
    assert (changes(machine), lines(machine)) == ([], [WHOLE, other])
