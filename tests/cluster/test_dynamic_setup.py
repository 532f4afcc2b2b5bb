"""What setup does about dynamic slices on nodes that are not the usual case."""

import json

import pytest
from dynamic_site import (
    FILTER,
    GRES_CONF,
    OLD_SLURM,
    SETUP,
    dynamic_cluster,
    gres,
    put_in_slurm_conf,
    slices_on,
)
from slicing import changes, layout
from testnode import A30, A100_40, Gpu, Hardware, Slice

ONE_A30 = Hardware([Gpu(card=A30, mig=True)])
NEW_SLURM = pytest.mark.not_on("22.05", **OLD_SLURM)


def set_up(boot, slurm, hardware, **options):
    options = {"gres": "", "gres_conf": "", **options}
    cluster = boot(slurm, "v2", hardware=hardware, start=False, **options)
    cluster.write("/root/layout.yaml", layout(all="dynamic"))
    return cluster, cluster.run(SETUP)


def assert_refused(cluster, done, words):
    (line,) = done.stderr.splitlines()
    assert (done.returncode, words in line, changes(cluster.node)) == (1, True, []), line
    assert not cluster.path("/etc/mig-resolve/dynamic.json").exists()


@pytest.mark.not_on("24.11", "26.05", reason="they are new enough")
def test_an_old_slurm_is_refused(boot, slurm):
    assert_refused(*set_up(boot, slurm, ONE_A30), "need Slurm 24.11")


@NEW_SLURM
def test_two_models_on_one_node_are_refused(boot, slurm):
    assert_refused(*set_up(boot, slurm, Hardware([Gpu(), Gpu(card=A100_40)])), "different sizes")


@NEW_SLURM
def test_a_node_with_shards_of_its_own_is_refused(boot, slurm):
    assert_refused(*set_up(boot, slurm, ONE_A30, gres="gpu:1,shard:8"), "has shards or MPS")


@NEW_SLURM
def test_a_sites_own_filter_is_left_as_it_is(boot, slurm):
    cluster, done = set_up(boot, slurm, ONE_A30, files={FILTER: "-- ours\n"})
    printed = json.loads(done.stdout)
    assert (cluster.read(FILTER), cluster.read("/etc/slurm/mig_cli_filter.lua")) == (
        "-- ours\n",
        printed["cli_filter"],
    )
    put_in_slurm_conf(cluster, printed["slurm_conf"])
    assert "[dynamic-filter]" in cluster.run("mig-resolve check").stdout


@NEW_SLURM
def test_a_type_of_fixed_slices_keeps_its_meaning(boot, slurm):
    nodes = [Hardware([Gpu(card=A30, slices=[Slice("4g.24gb")])], seed="fixed"), ONE_A30]
    cluster = dynamic_cluster(boot, slurm, nodes, start=False)
    cluster.write(GRES_CONF, nodes[0].gres_conf("node01").replace("A30_", ""))
    put_in_slurm_conf(cluster, ["NodeName=node01 CPUs=4 Gres=gpu:4g.24gb:1"])
    cluster.write("/root/layout.yaml", layout(all="dynamic"))
    printed = json.loads(cluster.run(SETUP, node="node02", check=True).stdout)
    put_in_slurm_conf(cluster, printed["slurm_conf"])
    cluster.write(FILTER, printed["cli_filter"])
    cluster.write(GRES_CONF, cluster.read(GRES_CONF) + "".join(f"{line}\n" for line in printed["gres_conf"]))
    cluster.start()
    for size, node in (("4g.24gb", "node01"), ("dyn_4g.24gb", "node02")):
        (task,) = cluster.hold(gres(size)).held()
        assert (task.node, slices_on(cluster, node)[task.devices[0]]) == (node, "4g.24gb")
