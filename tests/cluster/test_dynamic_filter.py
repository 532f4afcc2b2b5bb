"""The filter, for steps and for the names of sizes, on two nodes that have only dynamic GPUs."""

import json
import re

import pytest
from dynamic_site import (
    FILTER,
    GRES_CONF,
    OLD_SLURM,
    ONE,
    SETUP,
    TWO,
    dynamic_cluster,
    gres,
    put_in_slurm_conf,
    slices_on,
)
from slicing import layout
from testnode import A30, Gpu, Hardware, Slice

pytestmark = pytest.mark.not_on("22.05", **OLD_SLURM)

NODES = [Hardware([Gpu(card=A30, mig=True)], seed=seed) for seed in ("node01", "node02")]
BACKFILL = "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,bf_interval=1"  # starts "A : B"


@pytest.fixture(scope="module")
def cluster(boot_for_module, slurm):
    return dynamic_cluster(boot_for_module, slurm, NODES, {0: "dynamic"}, {0: "dynamic"}, slurm_conf=BACKFILL)


def assert_one_slice_on_each_node(tasks, count):
    assert len(tasks) == count
    assert len({task.devices for task in tasks}) == len({task.node for task in tasks})
    assert all(task.devices[0].startswith("MIG-") for task in tasks)


@pytest.mark.parametrize("more", ["--gpus=1g.6gb:1", "--gpus-per-node=1"])
def test_a_size_may_be_named_in_two_options(cluster, more):
    assert_one_slice_on_each_node(cluster.srun(ONE, more), 1)


def test_steps_from_a_login_node_use_the_jobs_slice_or_say_why_not(cluster):
    options = ["--gpus=1", ONE, "--gres=gpu:2", TWO]
    steps = "\n".join(f"srun {option} printenv CUDA_VISIBLE_DEVICES" for option in options)
    done = cluster.run(["salloc", ONE, "sh", "-c", steps], user="user", env={"SQUEUE_PARTITION": "migpad"})
    first, second = done.stdout.split()
    assert (first[:4], first) == ("MIG-", second)
    assert "one on each node; use --gres=gpu:1g.6gb:1" in done.stderr
    assert "this job has a 1g.6gb slice" in done.stderr


def test_each_part_of_a_heterogeneous_step_uses_its_own_slice(cluster):
    script = f"""\
#!/bin/bash -e
#SBATCH -w node01 {ONE}
#SBATCH hetjob
#SBATCH -w node02 {TWO}
srun {ONE} probe : {TWO} probe
srun --gpus=1 probe : --gpus=1 probe
srun --het-group=1 --gres=gpu:1 probe
hold
"""
    job = cluster.sbatch(script=script)
    tasks = job.held()
    sizes = {task.node: slices_on(cluster, task.node)[task.devices[0]] for task in tasks}
    job.cancel()
    assert_one_slice_on_each_node(tasks, 5)
    assert sizes == {"node01": "1g.6gb", "node02": "2g.12gb"}


def test_the_sites_types_go_on_working_as_its_nodes_become_dynamic(boot, slurm):
    nodes = [Hardware([Gpu(card=A30, slices=[Slice("2g.12gb")] * 2)], seed=seed) for seed in "ab"]
    cluster = boot(slurm, "v2", hardware=nodes, hooks="all", start=False)
    cluster.write("/root/layout.yaml", layout(all="dynamic"))
    for name, hardware in zip(cluster.nodes, nodes):
        cluster.write(GRES_CONF, hardware.gres_conf(name), node=name)
        printed = json.loads(cluster.run(SETUP, node=name, check=True).stdout)
        put_in_slurm_conf(cluster, printed["slurm_conf"])
        cluster.write(FILTER, printed["cli_filter"])
        assert ('["A30_2g.12gb"]' in printed["cli_filter"]) == (name == "node02")  # No fixed one is left.
    cluster.start()
    for name in cluster.nodes:
        for kind in ("A30_2g.12gb", "A30_1g.6gb"):
            (task,) = cluster.hold(gres(kind), "-w", name).held()
            assert f"A30_{slices_on(cluster, name)[task.devices[0]]}" == kind
        assert not re.search(r"\[dynamic-", cluster.run("mig-resolve check", node=name).stdout)


@pytest.mark.not_on("24.11", reason="it has no CliFilterParameters")
def test_the_filter_goes_where_cli_filter_lua_path_says(boot, slurm):
    path = "/etc/filters/site.lua"
    cluster = boot(slurm, "v2", hardware=NODES[0], gres="", gres_conf="", hooks="all", start=False)
    cluster.node.mkdir("/etc/filters")
    cluster.write("/root/layout.yaml", layout(all="dynamic"))
    put_in_slurm_conf(cluster, [f"CliFilterParameters=cli_filter_lua_path={path}"])
    put_in_slurm_conf(cluster, json.loads(cluster.run(SETUP, check=True).stdout)["slurm_conf"])
    assert (cluster.path(path).exists(), cluster.path(FILTER).exists()) == (True, False)
    cluster.start()
    assert_one_slice_on_each_node(cluster.srun(ONE), 1)
    assert "[dynamic-filter]" not in cluster.run("mig-resolve check").stdout
    cluster.run(["mv", path, FILTER], check=True)
    assert f"{path}: error" in cluster.run("mig-resolve check").stdout
