"""--node with the name of another machine."""

import pytest

from .healthy import GRES, healthy

OTHER = f"NodeName=node02 Gres={GRES}"


@pytest.mark.parametrize(
    ("command", "status"), [("check", 3), ("gres-conf", 0), ("jobs", 2), ("selftest", 2)]
)
def test_the_admin_is_told_that_it_does_not_reach_that_machine(command, status):
    done = healthy(more=OTHER).command(command, "--node=node02")
    assert (done.status, "this machine is node01, not node02" in done.out + done.err) == (status, True)


@pytest.mark.parametrize("words", ["3", "list", "explain 3", "gridengine rsmap", "make-caps", "snapshot"])
def test_this_machines_devices_never_show_under_another_nodes_name(words):
    done = healthy(more=OTHER).command("--node=node02", *words.split())
    assert done == (2, "", "mig-resolve: this machine is node01, not node02; run the command on node02\n")


def test_a_host_whose_name_is_no_nodes_may_be_any():
    done = healthy(more=OTHER, facts={("hostname", ""): "ib-17"}).command("check", "--node=node02")
    assert done == (0, "node02: healthy\n", "")
