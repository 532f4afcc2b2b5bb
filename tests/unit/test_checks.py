"""Each rule of check, on a described node. tests/cluster/test_check.py holds them to real Slurm."""

import os
from dataclasses import replace

import pytest
from testnode import A100_40, H100_NVL, H200, NO_GPUS, REFERENCE, V100, Ci, Gpu, Hardware, Slice
from testnode.cards import Card

from slurm_mig_prolog.admin.check import CHECKS, file_findings, findings
from slurm_mig_prolog.errors import Problem

from .healthy import CAP, FIRST, GRES, SECOND, SMALL, WHOLE, healthy

CONF = "/etc/slurm/gres.conf"
SLURM_24 = {("slurm version", ""): "slurm 24.11.5"}
DEBIAN_24 = {("slurm version", ""): "slurm-wlm 24.11.5"}
SLURM_22 = {("slurm version", ""): "slurm 22.05.8"}
SLURM_26_11 = {("slurm version", ""): "slurm 26.11.0"}
SHARDS = GRES + ",shard:4"
SLURMD = {"pid": 9, "program": "/usr/sbin/slurmd", "node": None, "dynamic": False, "gres": None}
OWN_DETECTION = "NodeName=node01 AutoDetect="
OLD_TRES = "gres/gpu,gres/gpu:h100,gres/gpu:h100_1g_10gb"
SIDE_NOTES = ("autodetect-available", "task-prolog-alone")
NVML = {"lines": ["AutoDetect=nvml"], "plugins": ["nvml"], "gres": "gpu:hbm3_3g:2,gpu:h100:1"}


def with_gpu_0(**changes):
    return Hardware([replace(SMALL.gpus[0], **changes), SMALL.gpus[1]])


def found(machine):
    return findings(machine.survey())


def rules(machine):
    return [finding.rule for finding in found(machine)]


def second_line(text, **options):
    return healthy(lines=[FIRST, text, WHOLE], **options)


def with_shards(text, **options):
    return healthy(lines=[FIRST, SECOND, WHOLE, f"Name=shard {text}"], more="GresTypes=gpu,shard", **options)


def cgroup_conf(text):
    return healthy(files={"/etc/slurm/cgroup.conf": text})


def hook(runnable=True, readable=True, calls=()):
    answer = {"runnable": runnable, "readable": readable, "calls": list(calls)}
    return {("hook", "/opt/mig/bin/mig-task-prolog"): answer}


def plugin(pyxis=None, **changes):
    line = {"path": "/etc/slurm/plugstack.conf", "line": 1, "is_valid": True, "follows_pyxis": False}
    line |= {"arguments": ["script=/opt/mig-task-prolog"], "file": "/lib/ours.so", "built_for": "26.05"}
    return {("plugstack", ""): {"ours": [line | changes], "pyxis": pyxis}}


def running_since(started, reloaded=0):
    return {("slurmd", ""): SLURMD, ("slurmd started", ""): started, ("slurmd reloaded", ""): reloaded}


def slices_named_mig():
    lines = [f"Name=mig File={CAP}[12,21]", WHOLE]
    return healthy(lines=lines, gres="gpu:h100:1,mig:2", more="GresTypes=gpu,mig")


def lost_gpu_1():
    inventory = healthy().survey().inventory
    return {("driver", ""): {**inventory, "gpus": inventory["gpus"][:1], "faults": ["GPU is lost"]}}


# A mistake on the second line, and the only rule that it may trip. The corrected line must be the right one.
MISTAKES = [
    ("syntax", f"AutoDetect=off {SECOND}"),
    ("syntax", "\ufeff" + SECOND),
    ("syntax", SECOND.replace(" ", "\xa0")),
    ("unknown-key", SECOND + " UniqueId=MIG-1"),
    ("unknown-key", SECOND.replace("Type", "Typ")),
    ("unknown-key", SECOND.replace("Name", "Nmae")),
    ("syntax", SECOND.replace("h100_3g_40gb", "'h100_3g_40gb'")),
    ("no-such-device", SECOND.replace("cap21", "cap30").replace("cap22", "cap31")),
    ("mixed-caps", SECOND.replace("cap22", "cap220")),
    ("mixed-caps", SECOND.replace("cap21", "cap12")),
    ("wrong-parent", SECOND.replace("nvidia0", "nvidia1")),
    ("split-slice", SECOND.replace("MultipleFiles", "File")),
    ("duplicate-device", FIRST),
    ("parent-denied", SECOND.replace("/dev/nvidia0,", "")),
    ("letter-case", SECOND.replace("h100", "H100")),
    ("letter-case", SECOND.replace("=gpu", "=GPU")),
    ("count-only", SECOND + " Flags=CountOnly"),
    ("unknown-key", SECOND + " UUID=MIG-1"),
]

# Nodes with one thing wrong: the rule, what its first finding says, and the node.
CASES = [
    ("syntax", 'cannot read "GPU two"', healthy(lines=[FIRST, SECOND, "GPU two", WHOLE])),
    ("syntax", "a line of its own", healthy(more="GresTypes=gpu KillWait=30")),
    ("syntax", "a line of its own", cgroup_conf("ConstrainDevices=yes ConstrainCores=yes")),
    ("unknown-key", "perhaps you mean Epilog", healthy(more="Epilogue=/bin/true")),
    ("unknown-key", "perhaps you mean Gres", healthy(more="NodeName=node02 Gress=nic:1")),
    ("wrapped-line", "slurm.conf:6", healthy(more="NodeName=node02\n  Gres=gpu:1")),
    ("bad-node-list", "slurm.conf:4 has the node", healthy(more="NodeName=node[00-02]")),
    ("bad-node-list", "more than 65536", healthy(more="NodeName=a[1-40000]\nNodeName=b[1-40000]")),
    ("type-collision", '"h100_2g_41gb"', healthy(more="NodeName=node02 Gres=gpu:h100_2g_41gb:1")),
    ("unknown-tres-type", "leaves out gpu:h100_3g_40gb", healthy(more=f"AccountingStorageTRES={OLD_TRES}")),
    ("unknown-key", '"MultipleFile"', second_line(SECOND.replace("Files", "File"))),
    ("wrapped-line", "join it to line 2", second_line(SECOND.replace(" Mul", "\nMul") + "\nCores=0-55")),
    ("syntax", 'slurm.conf:5: error: cannot read "GPU nodes"', healthy(more="GPU nodes")),
    ("syntax", "cgroup.conf:1: error: the file starts", cgroup_conf("\ufeffConstrainDevices=yes")),
    ("syntax", "no-break space", second_line(SECOND.replace(" Mul", "\xa0Mul"))),
    ("nameless-line", "Slurm ignores it", second_line(f"NodeName=node01\n{SECOND}")),
    ("mixed-flags", "no_gpu_env, unlike line 1", second_line(SECOND + " Flags=no_gpu_env")),
    ("shared-count", "shard:4", with_shards("Count=3", gres=SHARDS)),
    ("shared-file-unlisted", "cap22", with_shards(f"File={CAP}22")),
    ("autodetect-missing", "finds no GPU", healthy(**{**NVML, "plugins": ["generic"]})),
    ("autodetect-missing", "will not start", second_line(f"{SECOND}\nAutoDetect=nvml", facts=DEBIAN_24)),
    ("autodetect-mixed", "installing", second_line(f"{SECOND}\nAutoDetect=nvml", facts=SLURM_24)),
    ("autodetect-mixed", "reorders or drops", second_line(f"{SECOND}\nAutoDetect=nvml", plugins=["nvml"])),
    ("duplicate-device", "not start", healthy(lines=[FIRST, SECOND, WHOLE, WHOLE], gres=GRES[:-1] + "2")),
    ("stale-uuid", 'UUID="MIG-1", but GPU 0', second_line(SECOND + " UUID=MIG-1", facts=SLURM_26_11)),
    (
        "wrong-uuid",
        "MIG-1",
        second_line(
            f"{SECOND} Flags=env_uuid UUID=MIG-1",
            facts=SLURM_26_11,
            settings="Mode=log\nIgnoreRules=not-enforcing",
        ),
    ),
    (
        "bad-uuid",
        "than its GPU",
        healthy(lines=[FIRST, SECOND, WHOLE, "Name=shard UUID=GPU-1"], facts=SLURM_26_11),
    ),
    ("bad-record", "remove Count=", second_line(SECOND + " Count=2")),
    ("bad-gres", "bad count", healthy(gres="gpu:1g.10gb")),
    ("gres-types", "lacks gpu", healthy(more="GresTypes=nic")),
    ("count-mismatch", "will not use the node", healthy(gres=GRES.replace(":2", ":3"))),
    ("uncounted-device", "every job can then open", healthy(gres=GRES.replace(":2", ":1"))),
    ("uncounted-device", "Gres= does not count the gpu:", healthy(gres="nic:1")),
    ("count-mismatch", "AutoDetect finds 2", healthy(**{**NVML, "gres": "gpu:40gb:3"})),
    ("mixed-types", "with and without", healthy(gres="gpu:h100_3g_40gb:2,gpu:1")),
    ("mixed-types", "has no Type", second_line(SECOND.replace("Type=h100_3g_40gb ", ""))),
    ("no-instances", "GPU 0 is in MIG mode", healthy(with_gpu_0(slices=[], mig=True))),
    ("mig-off", "slices of GPU 0", healthy(with_gpu_0(slices=[], mig=False))),
    ("no-such-device", "instance 2, which does not exist", healthy(with_gpu_0(slices=[Slice("3g.40gb")]))),
    ("no-such-device", "GPU 1, which the driver does not show", healthy(Hardware(SMALL.gpus[:1]))),
    ("driver-fault", "GPU is lost", healthy(facts=lost_gpu_1())),
    (
        "mig-gpu-as-whole",
        "GPU 0",
        healthy(lines=[FIRST, SECOND, WHOLE, WHOLE[:-1] + "0"], gres=GRES[:-1] + "2"),
    ),
    ("missing-file", "make-caps", healthy(facts={("probe", CAP + "22"): FileNotFoundError()})),
    ("unreadable-file", "cap22", healthy(facts={("probe", CAP + "22"): "unreadable"})),
    ("unreadable-file", "and 3 more", healthy(facts={("closed files", ""): ["/dev/nvidia-caps"]})),
    ("wrong-file", "should be a device", healthy(facts={("probe", CAP + "22"): "not a device"})),
    ("wrong-file", "major number 511", healthy(facts={("device", CAP + "22"): os.makedev(234, 22)})),
    ("shared-file-unlisted", "nvidia7", with_shards("File=/dev/nvidia7")),
    ("detected-cores", "GPU 0 near cores 0-1,", healthy(with_gpu_0(cpus=range(2)), **NVML)),
    ("bad-cores", "core 167", second_line(SECOND + " CPUs=0-55,112-167")),
    ("bad-cores", "cannot read", second_line(SECOND + " Cores=all")),
    ("cores-off-socket", "cores 8-15", second_line(SECOND + " Cores=8-15")),
    ("cores-off-socket", "slurmd -C", second_line(SECOND + " Cores=0-55", geometry="CPUs=112")),
    ("cores-after-upgrade", "25.11", second_line(SECOND + " CPUs=0-55", geometry="CPUs=112", facts=SLURM_24)),
    ("broken-task-prolog", "every task fails", healthy(facts=hook(runnable=False))),
    ("broken-plugin", "does not take", healthy(facts=plugin(arguments=["script"]))),
    ("plugin-version", "Slurm 25.11, so Slurm 26.05", healthy(facts=plugin(built_for="25.11"))),
    ("plugin-order", "/lib/ours.so restore", healthy(facts=plugin("stack:2"), more='TaskProlog=""')),
    ("pyxis-task-prolog", "add our plugin", healthy(facts={("plugstack", ""): {"ours": [], "pyxis": "x:1"}})),
    ("no-task-prolog", "set script=", healthy(facts=plugin(arguments=["script=/x"]), more='TaskProlog=""')),
    ("no-task-prolog", "does not call", healthy(facts=hook())),
    ("no-task-prolog", "there is no TaskProlog", healthy(more='TaskProlog=""')),
    ("no-prolog", "the Epilog", healthy(settings="JobFiles=jobstats")),
    ("no-isolation", "task/cgroup", healthy(more="TaskPlugin=task/affinity")),
    ("no-isolation", "ConstrainDevices", healthy(files={"/etc/slurm/cgroup.conf": None})),
    ("unlisted-device", "4 devices", healthy(Hardware([Gpu()] * 4), lines=[], gres="nic:1")),
    ("unlisted-device", "counts 0 of 2", healthy(Hardware([Gpu()] * 2), **{**NVML, "gres": "nic:1"})),
    ("other-gres-name", 'grants these slices as "mig"', slices_named_mig()),
    (
        "other-gres-name",
        "GresTypes lacks",
        healthy(lines=[FIRST, SECOND, WHOLE.replace("=gpu", "=3pu")], gres=GRES.replace(",gpu:h100:1", "")),
    ),
    ("surplus-entry", "nvidia1", healthy(lines=[FIRST, SECOND, WHOLE, WHOLE])),
    (
        "unusable-cores",
        "core 167",
        second_line(SECOND + " Cores=112-167", facts={("slurm version", ""): "23.02.8"}),
    ),
    ("bad-links", "counts 3", second_line(SECOND + " Links=0,-1,0,0", gres="gpu:3,shard:6")),
    ("bad-links", "4 entries", second_line(SECOND + " Links=0,-1,,0")),
    ("bad-record", "second Name=gpu", healthy(**{**NVML, "lines": ["AutoDetect=nvml", *["Name=gpu"] * 2]})),
    ("bad-node-range", "gres.conf:3", second_line(f"{SECOND}\nNodeName=node[97,99,] {WHOLE}")),
    ("bad-node-range", "unmatched bracket", second_line(f"{SECOND}\nNodeName=node[97-99 {WHOLE}")),
    ("syntax", "slurm.conf:5: error", healthy(more="NodeName=node[9-2]")),
    ("nul-bytes", "gres.conf:4", healthy(lines=[FIRST, SECOND, WHOLE, "\0" * 9])),
    ("unknown-autodetect", '"all"', second_line(f"{SECOND}\nAutoDetect=all", facts=DEBIAN_24)),
    ("unknown-key", "mean ConstrainCores", cgroup_conf("ConstrainDevices=yes\nConstrainCore=yes")),
    ("unknown-key", "26.05 has no key", cgroup_conf("ConstrainDevices=yes\nTaskAffinity=no")),
    ("syntax", "carriage returns", healthy(lines=["\r".join(["# GPUs", FIRST, SECOND, WHOLE])])),
    ("syntax", "carriage returns", healthy(files={"/etc/slurm/slurm.conf": "# Slurm\rNodeName=node01\r"})),
    ("mixed-flags", "CountOnly", second_line(SECOND + " Flags=CountOnly", facts=SLURM_24)),
    ("swapped-gpus", "GPU 0 fit GPU 1", healthy(Hardware([Gpu(), Gpu(slices=SMALL.gpus[0].slices)]))),
    ("bad-setting", "perhaps you mean dotted-type", healthy(settings="IgnoreRules=doted-type")),
    ("unlisted-device", "no line lists a GPU of node01", healthy(lines=[], gres="nic:1")),
    ("type-size", "the device is 4g.40gb", healthy(with_gpu_0(slices=[Slice("4g.40gb"), Slice("3g.40gb")]))),
    ("autodetect-mixed", "installing its plugin", healthy(lines=["AutoDetect=nvml", FIRST, SECOND, WHOLE])),
    ("autodetect-mixed", "Slurm ignores", second_line(SECOND + " AutoDetect=nvml")),
    ("stale-slurmd", "restart slurmd", healthy(facts={**running_since(5), ("changed", CONF): 6})),
    ("bad-setting", '"Mdoe" is not a setting', healthy(settings="Mdoe=log")),
    ("not-enforcing", "Mode=log", healthy(settings="Mode=log")),
    ("autodetect-available", "may not need", healthy(plugins=["nvml"])),
    ("slurm-mig-fault", "typed --gpus-per-task", healthy(facts=SLURM_22)),
    ("mps-one-gpu", "one of the node's GPUs", healthy(lines=[FIRST, SECOND, WHOLE, "Name=mps Count=300"])),
    ("mps-one-gpu", "Flags=all_sharing", healthy(gres=GRES + ",mps:300")),
    ("no-saved-layout", "layout save", healthy(files={"/etc/mig-resolve/layout.yaml": None})),
    ("dotted-type", "OnDemand", healthy(REFERENCE, lines=[REFERENCE.gres_conf()], gres=REFERENCE.gres())),
]

# The same, where other rules have their say too.
SPLIT_GI = with_gpu_0(slices=[Slice("3g.40gb"), Slice("3g.40gb", cis=[Ci(1), Ci(2)])])
AMONG_OTHERS = [
    ("unlisted-gpu-first", "GPU 0", healthy(Hardware([Gpu()] * 2), lines=[WHOLE], gres="gpu:h100:1")),
    ("ambiguous-instance", "2 compute instances", healthy(SPLIT_GI, lines=[f"Name=gpu File={CAP}21"])),
    (
        "parent-denied",
        "cap21",
        healthy(SPLIT_GI, lines=[SECOND, f"Name=gpu MultipleFiles=/dev/nvidia0,{CAP}23"]),
    ),
    ("gi-without-ci", "-gi 2 -cci", healthy(with_gpu_0(slices=[Slice("3g.40gb"), Slice("3g.40gb", cis=[])]))),
    ("no-such-device", "neither an NVIDIA GPU", second_line("Name=gpu Type=h100_3g_40gb File=/dev/null")),
    ("no-such-device", "no device file", second_line("Name=gpu Type=h100_3g_40gb")),
    ("shared-multiple-files", "22.05", healthy(more="GresTypes=gpu,shard", facts=SLURM_22)),
    ("old-slurm", "21.08.8", healthy(facts={("slurm version", ""): "slurm 21.08.8"})),
    ("syntax", "single quotes", healthy(gres=f"'{GRES}'")),
    ("task-prolog-alone", "set Prolog=", healthy(has_prolog=False)),
    ("count-mismatch", "2 Links", healthy(Hardware([Gpu()] * 2), **{**NVML, "gres": "gpu:1"})),
    ("parent-at-risk", "would deny", second_line(SECOND.replace("/dev/nvidia0,", ""), more="TaskPlugin=x")),
    ("autodetect-cloud", "cloud node", healthy(**NVML, geometry="CPUs=112 State=CLOUD")),
    ("autodetect-conflict", "line 3", second_line(f"{SECOND}\n{OWN_DETECTION}nvml\n{OWN_DETECTION}off")),
    ("syntax", "slurm.conf:4: error: the line has a no-break", healthy(geometry="CPUs=112\xa0Sockets=2")),
    ("syntax", '"on" is neither yes nor no', cgroup_conf("ConstrainDevices=on")),
    ("nvml-library", "link that", healthy(**NVML, facts={**SLURM_22, ("library", "libnvidia-ml.so"): False})),
    (
        "cores-not-detected",
        "GPU 1 near cores 56-111",
        healthy(**{**NVML, "lines": ["AutoDetect=nvml", f"{WHOLE} Cores=0-55"]}),
    ),
    (
        "autodetect-unbound",
        "GPU 0 whole",
        healthy(lines=["AutoDetect=nvidia"], plugins=["nvidia"], gres="gpu:2"),
    ),
    ("uncounted-device", "counts 2 of 3", healthy(**{**NVML, "gres": "gpu:3g:2"})),
    ("count-mismatch", "finds 0", healthy(lines=["AutoDetect=nvidia"], plugins=["nvidia"], gres="gpu:3g:2")),
    ("slurm-mig-fault", "wrong slices", healthy(**NVML, facts={("slurm version", ""): "slurm 23.02.6"})),
]

WITH_DISPLAY = Hardware([*SMALL.gpus, Gpu(card=Card("T400", "NVIDIA T400 4GB", 4096))])
HEALTHY = {
    "as written": healthy(),
    "with CRLF and odd case": healthy(
        lines=[f"{line}\r".replace("Type", "TYPE") for line in (FIRST, SECOND, WHOLE)]
    ),
    "with only GI caps": healthy(
        lines=[f"Name=gpu File={CAP}[12,21]", "Name=gpu File=/dev/nvidia1"], gres="gpu:3"
    ),
    "with an untyped Gres=": healthy(gres="gpu:3"),
    "with memory rounded by 22.05": healthy(
        lines=[line.replace("40gb", "39gb") for line in (FIRST, SECOND, WHOLE)],
        gres=GRES.replace("40gb", "39gb"),
    ),
    "with other nodes' lines": healthy(lines=[FIRST, SECOND, WHOLE, f"NodeName=node1 {FIRST}"]),
    "with inherited flags": healthy(lines=[FIRST + " Flags=no_gpu_env", SECOND, WHOLE]),
    "with shards of a whole GPU": second_line(f"{SECOND}\nName=shard Count=4 File=/dev/nvidia1", gres=SHARDS),
    "with all cores": second_line(SECOND + " Cores=0-111"),
    "with shards after 22.05": healthy(more="GresTypes=gpu,shard"),
    "with MPS on all GPUs": healthy(lines=[FIRST, SECOND, WHOLE, "Name=mps Count=3 Flags=all_sharing"]),
    "with a script that calls us": healthy(facts=hook(calls=["mig-task-prolog"])),
    "with a script that we cannot read": healthy(facts=hook(readable=False)),
    "with files older than slurmd": healthy(facts=running_since(5)),
    "with a slurmd that reloaded": healthy(facts={**running_since(5, reloaded=7), ("changed", CONF): 6}),
    "with accounting for each Type": healthy(more="AccountingStorageTRES=gres/gpu,GRES/gpu:H100,license/x:y"),
    "with Types that a dynamic node may have": healthy(
        more=f"MaxNodeCount=9\nAccountingStorageTRES={OLD_TRES}"
    ),
    "with a partition of a node set": healthy(
        more="NodeSet=gpus Nodes=node01\nPartitionName=p Nodes=gpus,node01"
    ),
    "with Types that collide on other nodes": healthy(more="NodeName=a Gres=gpu:2g.48gb:1,gpu:3g.47gb:1"),
    "without scontrol": healthy(facts={("slurm version", ""): Problem("no scontrol")}),
    "without MIG": healthy(
        Hardware([Gpu(card=V100, minor=1)]), lines=[WHOLE], gres="gpu:h100:1", more="TaskPlugin=x"
    ),
    "with a display card left out": healthy(WITH_DISPLAY),
    "with a display card that only Gres= leaves out": healthy(
        WITH_DISPLAY, lines=[FIRST, SECOND, WHOLE, "Name=gpu Type=t400 File=/dev/nvidia2"]
    ),
    "with a Type by usable memory": healthy(
        Hardware([Gpu(card=H200, slices=[Slice("1g.18gb", gi=7)])]),
        lines=[f"Name=gpu Type=1g_16gb File={CAP}66"],
        gres="gpu:1g_16gb:1",
    ),
    "with a rule that the settings silence": healthy(settings="Mode=log\nIgnoreRules=not-enforcing"),
    "with a low count that the settings accept": healthy(
        gres=GRES.replace(":2", ":1"), settings="IgnoreRules=uncounted-device"
    ),
    "with far cores and no AutoDetect": healthy(lines=[FIRST, SECOND, f"{WHOLE} Cores=0-55"]),
    "with a key of cgroup.conf that a later Slurm may know": healthy(
        files={"/etc/slurm/cgroup.conf": "ConstrainDevices=yes\nNewKey=1"},
        facts={("slurm version", ""): "slurm 27.05.0"},
    ),
    "without GPUs": healthy(NO_GPUS, lines=[], gres="nic:1", facts={("driver", ""): Problem("no driver")}),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_node_has_no_finding(name):
    assert found(HEALTHY[name]) == []


@pytest.mark.parametrize(("rule", "text"), MISTAKES)
def test_a_mistake_is_one_finding_with_its_line_and_the_right_text(rule, text):
    assert [(f.rule, f.path, f.line, f.fix) for f in found(second_line(text))] == [(rule, CONF, 2, SECOND)]


@pytest.mark.parametrize(("rule", "words", "machine"), CASES)
def test_one_fault_is_one_finding(rule, words, machine):
    (finding,) = (f for f in found(machine) if f.rule not in SIDE_NOTES or f.rule == rule)
    assert finding.rule == rule
    assert words in str(finding)


@pytest.mark.parametrize(("rule", "words", "machine"), AMONG_OTHERS)
def test_a_fault_is_named_among_its_effects(rule, words, machine):
    assert any(finding.rule == rule and words in str(finding) for finding in found(machine))


def test_every_check_has_a_case():
    assert {case[0] for case in MISTAKES + CASES + AMONG_OTHERS} == {
        name for name in CHECKS if not name.startswith(("dynamic-", "layout-"))
    }


def test_a_wrapped_line_is_put_together_and_hides_no_other_fault():
    wrapped, wrong = found(second_line(SECOND.replace(" Mul", "\nMul").replace("nvidia0", "nvidia1")))[::-1]
    assert (wrong.rule, wrong.line, wrong.fix) == ("wrong-parent", 2, SECOND)
    assert (wrapped.rule, wrapped.line) == ("wrapped-line", 3)


@pytest.mark.parametrize("joint", [",\n", ",\n    ", "\n,", "\n"])
def test_a_line_wrapped_inside_its_files_is_joined_and_not_taken_for_a_comment(joint):
    (finding,) = found(second_line(joint.join(SECOND.rsplit(",", 1))))
    assert (finding.rule, finding.line, finding.fix) == ("wrapped-line", 3, SECOND)


def test_a_wrong_count_is_corrected_and_other_resources_stay():
    (finding,) = found(healthy(gres="gpu:h100:1,gpu:3g:2,nic:1"))
    assert finding.fix == "Gres=gpu:h100:1,gpu:h100_3g_40gb:2,nic:1"


def fixes(machine):
    return [finding.fix for finding in found(machine)]


def test_an_unlisted_slice_gets_a_line_in_the_sites_style_and_a_count():
    machine = healthy(lines=[f"{FIRST} CPUs=0-55", WHOLE], gres=GRES.replace(":2", ":1"))
    assert fixes(machine) == [f"{SECOND} Cores=0-55", f"Gres={GRES}"]


@pytest.mark.parametrize(
    ("first", "stale", "right"),
    [
        (f"File={CAP}12", f"File={CAP}30", f"File={CAP}21"),
        (f"File={CAP}13", f"File={CAP}31", f"File={CAP}22"),
        (f"MultipleFiles={CAP}[12-13]", f"MultipleFiles={CAP}[30-31]", f"MultipleFiles={CAP}21,{CAP}22"),
    ],
)
def test_a_corrected_line_names_a_slice_as_the_other_lines_do(first, stale, right):
    lines = [f"Name=gpu {first}", f"Name=gpu {stale}", "Name=gpu File=/dev/nvidia1"]
    assert fixes(healthy(lines=lines, gres="gpu:3")) == [f"Name=gpu {right}"]


STALE = SECOND.replace("cap21", "cap30").replace("cap22", "cap31")


def test_a_line_that_other_nodes_share_is_split():
    machine = healthy(lines=[f"NodeName=node[01-03] {line}" for line in (FIRST, STALE, WHOLE)])
    assert fixes(machine) == [f"NodeName=node[02-03] {STALE}\nNodeName=node01 {SECOND}"]


def test_a_line_that_other_nodes_may_read_gets_advice_alone():
    (finding,) = found(second_line(STALE, more=f"NodeName=node02 Gres={GRES}"))
    assert finding.fix is None
    assert f"{CAP}21,{CAP}22; change the line only if no other node reads" in finding.cure


def test_confinement_gets_no_line_while_it_would_lock_a_slice_out():
    machine = second_line(SECOND.replace("/dev/nvidia0,", ""), more="TaskPlugin=task/affinity")
    assert [f.fix for f in found(machine) if f.rule == "no-isolation"] == [None]


def test_an_unknown_key_that_may_mean_something_is_not_dropped():
    assert fixes(second_line(SECOND + " Socket=0")) == [None]


@pytest.mark.parametrize(("gres", "fix"), [(GRES, None), ("gpu:3", SECOND.replace("3g_40gb", "4g_40gb"))])
def test_a_wrong_size_gets_a_line_only_if_gres_need_not_change(gres, fix):
    assert fixes(healthy(with_gpu_0(slices=[Slice("3g.40gb"), Slice("4g.40gb")]), gres=gres)) == [fix]


@pytest.mark.parametrize(("version", "refused"), [(SLURM_22, "1g.12gb"), (SLURM_24, "1g.11gb")])
@pytest.mark.parametrize("kind", ["1g.11gb", "1g.12gb"])
def test_a_detected_type_must_be_the_one_that_this_slurm_gives(version, refused, kind):
    hardware = Hardware([Gpu(card=H100_NVL, slices=[Slice("1g.12gb")])])
    machine = healthy(hardware, **{**NVML, "gres": f"gpu:{kind}:1"}, facts=version)
    assert ("count-mismatch" in rules(machine)) == (kind == refused)


def test_the_nvml_link_is_not_advised_beside_hand_written_slices():
    facts = {**SLURM_22, ("library", "libnvidia-ml.so"): False}
    machine = second_line(f"{SECOND}\nAutoDetect=nvml", plugins=["nvml"], facts=facts)
    assert rules(machine) == ["autodetect-mixed", "slurm-mig-fault"]


def test_the_files_alone_show_another_nodes_faults_without_the_driver():
    lines = [f"NodeName=node[01-03] {line}" for line in (FIRST, WHOLE)]
    lines += [f"NodeName=node[01,03] {SECOND}", f"NodeName=node02 {FIRST}"]
    machine = healthy(lines=lines, more=f"NodeName=node02 Gres={GRES}\nNodeName=node03 Gres={GRES},gpu:a30:1")
    by_node = file_findings(machine.survey(), ["node01", "node02", "node03"])
    assert {node: [f.rule for f in each] for node, each in by_node.items()} == {
        "node01": [],
        "node02": ["duplicate-device"],
        "node03": ["count-mismatch"],
    }
    assert ("driver", "") not in machine.asked


@pytest.mark.parametrize("name", ["shards", "nvenc"])
@pytest.mark.parametrize("file", ["/dev/nvidia1", f"{CAP}12"])
def test_a_second_resource_on_a_listed_device_is_no_misspelt_gpu(name, file):
    lines = [FIRST, SECOND, WHOLE, f"Name={name} Count=4 File={file}"]
    assert rules(healthy(lines=lines)) == []
    lines.remove(SECOND)
    assert found(healthy(lines=lines)) == found(healthy(lines=lines[:-1]))


def test_gpus_are_matched_by_minor_and_not_by_position():
    hardware = Hardware([Gpu(minor=1, card=A100_40), Gpu(minor=0, slices=SMALL.gpus[0].slices)])
    assert rules(healthy(hardware)) == []


def test_a_node_that_detects_its_slices_needs_no_task_prolog():
    assert rules(healthy(**NVML, more='TaskProlog=""')) == ["autodetect-available"]


def test_a_dead_driver_is_asked_once_and_the_files_are_still_checked():
    machine = second_line(SECOND + " UniqueId=1", facts={("driver", ""): Problem("the driver hangs")})
    assert rules(machine) == ["not-checked", "unknown-key"]
    assert machine.asked.count(("driver", "")) == 1


def test_inside_a_job_hidden_slices_are_not_called_gone():
    (finding,) = found(healthy(granted=SMALL.uuids[:1]))
    assert (finding.rule, finding.cure) == ("not-checked", "run the check outside any job")


def test_a_check_stops_at_a_hundred_findings():
    assert rules(healthy(lines=[FIRST, SECOND, WHOLE, *["junk"] * 500])) == ["syntax"] * 100
