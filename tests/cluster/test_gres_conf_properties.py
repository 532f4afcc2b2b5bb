"""gres-conf on generated sites, with real Slurm as the judge. --sites=300 tries more."""

import json
import re
from functools import cache

import pytest
from sites import damaged_sites, examples, healthy_sites
from test_check_properties import BootResult, outcomes, set_up

GRES_CONF = "/etc/slurm/gres.conf"


def pytest_generate_tests(metafunc):
    metafunc.parametrize("number", range(metafunc.config.getoption("sites")))


@cache
def _sites(strategy, slurm, count):
    return examples(strategy(slurm), count)


@pytest.fixture
def generate(slurm, number, pytestconfig):
    return lambda strategy: _sites(strategy, slurm, pytestconfig.getoption("sites"))[number]


def gres_conf(cluster, *words):
    done = cluster.run(["mig-resolve", "gres-conf", "--json", *words])
    return json.loads(done.stdout) if done.stdout else None


def test_a_healthy_node_is_left_alone(boot, slurm, generate):
    site = generate(healthy_sites)
    cluster = boot(slurm, site.confinement, start=False, **site.options)
    assert gres_conf(cluster, "--diff") == {"changes": []}
    (node,) = gres_conf(cluster, "--no-nodename")["nodes"]
    assert node["gres"] == site.gres[0]
    if site.autodetect:
        cluster.write(GRES_CONF, "\n".join(node["gres_conf"]) + "\n")
    else:
        own = [line for line in site.lines[1:] if "=node02 " not in line]
        assert node["gres_conf"] == [re.sub(r"NodeName=\S+ ", "", line) for line in own]
    assert outcomes(cluster, site, ["node01"]) == {"node01": BootResult.WORKS}


def apply_changes(cluster, changes):
    for change in sorted(changes, key=lambda change: -int(change["where"].partition(":")[2] or 0)):
        path, _, number = change["where"].partition(":")
        lines = cluster.read(path).split("\n")
        if not number:
            lines[-1:] = [lines[-1], *change["add"], ""]
        elif path == GRES_CONF:
            lines[int(number) - 1 : int(number)] = change["add"]
        else:
            lines[int(number) - 1] = re.sub(r" Gres=\S*", "", lines[int(number) - 1]) + f" {change['add'][0]}"
        cluster.write(path, "\n".join(lines))


HARDWARE_CHANGES = {
    "a display card is added",
    "a slice has another id",
    "a slice is gone",
    "MIG is off",
    "minors are swapped",
}


def changed_hardware(slurm):
    return damaged_sites(slurm, kinds=sorted(HARDWARE_CHANGES))


@pytest.mark.parametrize("slurm", ["24.11"])
def test_the_diff_follows_the_hardware_and_harms_no_other_node(boot, slurm, generate):
    site = generate(changed_hardware)
    print(site.damage, site.gres, site.gres_conf, sep="\n")
    cluster = set_up(boot, slurm, site)
    found = gres_conf(cluster, "--diff")
    print(found)
    if found is None:
        assert not cluster.hardware.devices
        return
    for change in found["changes"]:
        if change["advice"]:  # It asks for a line of its own in slurm.conf.
            gres = {**site.options["gres"], "node01": change["advice"].rpartition("Gres=")[2]}
            cluster.rewrite(node_lines=None, gres=gres)
    apply_changes(cluster, [change for change in found["changes"] if not change["advice"]])
    assert gres_conf(cluster, "--diff") == {"changes": []}
    assert set(outcomes(cluster, site, cluster.nodes).values()) == {BootResult.WORKS}
