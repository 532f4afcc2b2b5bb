"""What check says of a node with dynamic slices, and the names that sizes get."""

import json
from pathlib import Path

import pytest
from testnode import A30, Gpu, Hardware, Slice

from slurm_mig_prolog.admin.check import CHECKS, ERROR, findings
from slurm_mig_prolog.dynamic.cli_filter import filter_text
from slurm_mig_prolog.dynamic.config import read_config
from slurm_mig_prolog.dynamic.size_names import name_sizes, names_like_other_nodes
from slurm_mig_prolog.errors import Problem
from slurm_mig_prolog.slurm.order import wanted_counts

from .healthy import healthy

CONFIG = "/etc/mig-resolve/dynamic.json"
SAMPLE = (Path(__file__).parents[1] / "samples/dynamic-1.json").read_text()
SIZES = {"1g.6gb": 1, "2g.12gb": 2, "4g.24gb": 4}
GRES = "gpu:dynamic0:1,shard:dynamic0:4," + ",".join(f"migsize:{k}:no_consume:{n}" for k, n in SIZES.items())
LINES = ["Name=gpu Type=dynamic0 File=/dev/nvidia0", "Name=shard Type=dynamic0 Count=4 File=/dev/nvidia0"]
SLURM_CONF = """\
GresTypes=gpu,shard,migsize
CliFilterPlugins=lua
PrologFlags=Alloc
Prolog=/opt/mig/bin/mig-prolog
Epilog=/opt/mig/bin/mig-prolog
PartitionName=main Nodes=ALL
PartitionName=migpad Nodes=node01 PriorityTier=65533
"""
BUSY = Hardware([Gpu(card=A30, slices=[Slice("2g.12gb")])])
PREEMPTION = "PreemptType=preempt/partition_prio\nPreemptMode=REQUEUE"


def node(more="", old="", new="", filter_sizes=SIZES, config=SAMPLE, version="24.11.5", fence=(), **options):
    facts = {("cli filter", "/etc/slurm"): filter_sizes, ("slurm version", ""): f"slurm {version}"}
    facts["pad faults", "node01"] = []
    facts["fence", ""] = list(fence)
    options = {"hardware": BUSY, "lines": LINES, "gres": GRES, **options}
    return healthy(more=SLURM_CONF.replace(old, new) + more, files={CONFIG: config}, facts=facts, **options)


def errors(machine):
    return {finding.rule for finding in findings(machine.survey()) if finding.severity == ERROR}


CASES = [
    ("dynamic-old-slurm", {"version": "24.05.8"}),
    ("dynamic-preemption", {"more": PREEMPTION}),
    ("dynamic-preemption", {"more": "PreemptType=preempt/qos"}),
    ("dynamic-slurm-conf", {"old": "PrologFlags=Alloc"}),
    ("dynamic-slurm-conf", {"old": "Alloc", "new": "RunInJob"}),
    ("dynamic-slurm-conf", {"old": "CliFilterPlugins=lua"}),
    ("dynamic-slurm-conf", {"old": ",migsize"}),
    ("dynamic-slurm-conf", {"old": "Nodes=node01", "new": "Nodes=node02", "more": "NodeName=node02"}),
    ("dynamic-slurm-conf", {"old": "Nodes=ALL", "new": "Nodes=ALL PriorityTier=65533"}),
    ("dynamic-slurm-conf", {"old": "Nodes=ALL", "new": "Nodes=ALL OverSubscribe=EXCLUSIVE"}),
    ("dynamic-slurm-conf", {"old": "Nodes=ALL", "new": "Nodes=ALL ExclusiveUser=YES"}),
    ("dynamic-slurm-conf", {"more": "SelectTypeParameters=CR_Core,MULTIPLE_SHARING_GRES_PJ"}),
    ("dynamic-unconfined", {"more": "TaskPlugin=task/affinity"}),
    ("dynamic-fence", {"fence": ["the kernel refuses the fence", "upgrade it"]}),
    ("dynamic-no-hook", {"old": "Epilog=/opt/mig/bin/mig-prolog"}),
    ("dynamic-filter", {"filter_sizes": None}),
    ("dynamic-filter", {"filter_sizes": {**SIZES, "2g.12gb": 3}}),
    ("dynamic-type-clash", {"more": "NodeName=node02 Gres=gpu:2g.12gb:2"}),
    ("dynamic-type-clash", {"more": "NodeName=node02 Gres=gpu:dynamic0:1,migsize:2g.12gb:no_consume:6"}),
    ("dynamic-mismatch", {"lines": LINES[:1]}),
    ("dynamic-mismatch", {"gres": GRES.replace(":4,", ":3,")}),
]


def test_a_complete_node_has_no_error_while_a_job_has_a_slice():
    assert errors(node()) == set()


@pytest.mark.parametrize(("rule", "change"), CASES, ids=str)
def test_each_missing_or_harmful_part_is_an_error(rule, change):
    assert errors(node(**change)) == {rule}


def test_every_check_has_a_case():
    on_real_slurm = {"dynamic-accounting", "dynamic-no-room", "dynamic-pad"}
    assert {rule for rule, _ in CASES} | on_real_slurm == {
        name for name in CHECKS if name.startswith("dynamic-")
    }


def test_preemption_may_be_on_in_partitions_without_the_node():
    assert errors(node(PREEMPTION, "Nodes=ALL", "Nodes=ALL PreemptMode=OFF")) == set()


def test_mig_that_is_off_after_a_reboot_is_an_error():
    assert errors(node(hardware=Hardware([Gpu(card=A30)]))) == {"mig-off"}


@pytest.mark.parametrize("config", [None, "", "[]", SAMPLE.replace('"length": 1', '"length": 0')])
def test_a_missing_or_damaged_dynamic_json_is_an_error(config):
    assert "dynamic-mismatch" in errors(node(config=config))


def test_a_later_version_of_dynamic_json_is_refused():
    with pytest.raises(Problem, match="is not of version 1"):
        read_config(node(config=json.dumps({**json.loads(SAMPLE), "version": 2})))


@pytest.mark.parametrize(
    ("other_gres", "fixed", "name"),
    [
        ([], [], "2g.12gb"),
        (["migsize:2g.12gb:no_consume:2"], [], "2g.12gb"),
        ([], ["2g.12gb"], "dyn_2g.12gb"),
        (["migsize:2g.12gb:no_consume:6"], [], "dyn_2g.12gb"),
        (["migsize:dyn_2g.12gb:no_consume:2"], [], "dyn_2g.12gb"),
        (["migsize:dyn_2g.12gb:no_consume:6"], ["2g.12gb"], "dyn2_2g.12gb"),
    ],
)
def test_a_size_never_takes_a_name_that_means_something_else(other_gres, fixed, name):
    assert name_sizes(read_config(node()).geometry, other_gres, "", fixed, {}, {})["2g.12gb"] == name


@pytest.mark.parametrize(
    ("other_gres", "name"),
    [
        ("gpu:A30_1g.6gb:4", "A30_2g.12gb"),
        ("gpu:nvidia_a30_1g_6gb:4", "nvidia_a30_2g_12gb"),
        ("gpu:A30_2g.12gb:2", "dyn_A30_2g.12gb"),
        ("gpu:dynamic0:1,migsize:dyn_A30_2g.12gb:no_consume:2", "dyn_A30_2g.12gb"),
        ("gpu:A30_1g.6gb:4,migsize:2g.12gb:no_consume:2", "2g.12gb"),
        ("gpu:H100_2g.20gb:3", "2g.12gb"),
    ],
)
def test_a_new_node_names_its_sizes_as_other_nodes_name_the_same_model(other_gres, name):
    geometry = read_config(node()).geometry
    site_names = names_like_other_nodes(geometry, "a30", [other_gres])
    fixed = wanted_counts(other_gres)
    assert name_sizes(geometry, [other_gres], "", fixed, site_names, {})["2g.12gb"] == name


def test_a_size_takes_no_name_that_slurm_takes_for_another():
    other_gres = ["migsize:3g.11gb:no_consume:2"]
    assert name_sizes(read_config(node()).geometry, other_gres, "", [], {}, {})["2g.12gb"] == "dyn_2g.12gb"


def test_text_from_slurm_conf_cannot_become_lua():
    with pytest.raises(Problem, match="odd characters"):
        filter_text(['migsize:a"]=os.exit()--:no_consume:1'])
