"""contrib/nhc, under a stand-in for NHC. With --nhc=DIRECTORY, under the real NHC that is installed there."""

from pathlib import Path

import pytest
from testnode import Gpu, Hardware, Slice, wait_until
from testnode.product import CHECKOUT

pytestmark = pytest.mark.any_slurm

GRES_CONF = "/etc/slurm/gres.conf"
PAIR = Hardware([Gpu(slices=[Slice("3g.40gb")] * 2)])
# What NHC 1.4.3 does with one check, on Slurm. It leaves a node alone that someone else has drained.
STAND_IN = """\
#!/bin/bash
PATH=/sbin:/usr/sbin:/bin:/usr/bin MARK_OFFLINE=1
set -f
reason() { sinfo -h -n "$HOSTNAME" -o %E; }
offline() { [[ ! $(reason) =~ ^(none|NHC:) ]] || scontrol update State=DRAIN NodeName="$1" Reason="NHC: $2"; }
die() {
    local status=$1
    shift
    eval offline "'$HOSTNAME'" "'$*'"
    exit "$status"
}
. /etc/nhc/scripts/mig_resolve.nhc
eval "$(sed -n 's/^ node.* || //p' /etc/nhc/nhc.conf)"
[[ $(reason) != NHC:* ]] || scontrol update State=RESUME NodeName="$HOSTNAME"
"""


@pytest.fixture
def cluster(boot, slurm, pytestconfig):
    contrib = CHECKOUT / "contrib/nhc"
    real = pytestconfig.getoption("nhc")
    files = {
        "/etc/nhc/scripts/mig_resolve.nhc": (contrib / "mig_resolve.nhc").read_text(),
        "/etc/nhc/nhc.conf": (contrib / "nhc.conf.example").read_text().replace(" gpu* ||", " node* ||"),
        **({} if real else {"/usr/sbin/nhc": STAND_IN}),
    }
    return boot(
        slurm, hardware=PAIR, hooks="all", files=files, layers=[Path(real).absolute()] if real else []
    )


def nhc(cluster):
    """Its status, and the reason if the node is drained afterwards."""
    status = cluster.run(["/usr/sbin/nhc"]).returncode
    return status, cluster.node_field("Reason") if "DRAIN" in cluster.node_field("State") else None


def test_a_finding_with_an_apostrophe_drains_the_node_until_the_repair(cluster):
    healthy = cluster.read(GRES_CONF)
    cluster.write(GRES_CONF, healthy + "Name=gpu it's';touch${IFS}/tmp/ran;'\n")
    assert "it's" in cluster.run("mig-resolve check --one-line").stdout
    status, reason = nhc(cluster)
    assert (status, cluster.path("/tmp/ran").exists()) == (1, False)
    assert reason.startswith("NHC: check_mig_resolve: ")
    assert "it`s" in reason

    cluster.write(GRES_CONF, healthy)
    assert cluster.run("mig-resolve check").returncode == 1  # Warnings do not fail the node.
    assert nhc(cluster) == (0, None)


def test_it_lifts_the_drain_of_our_prolog_after_the_repair(cluster):
    cluster.run("mig-resolve layout save", check=True)
    cluster.driver.destroy(0, 2)
    job = cluster.sbatch("--gres=gpu:2")
    wait_until(lambda: "DRAIN" in cluster.node_field("State") and job.state == "PENDING")
    status, reason = nhc(cluster)
    assert (status, reason.split()[0]) == (1, "mig-prolog:")
    cluster.run("mig-resolve layout apply", check=True)
    assert nhc(cluster) == (0, None)
