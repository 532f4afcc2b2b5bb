"""What slurmctld says of a node. The texts are those of Slurm 22.05.8 and 24.11.5."""

import pytest

from slurm_mig_prolog.errors import Problem
from slurm_mig_prolog.slurm.node_record import UnknownNode, indices_in_use, read_node

REPORT = """\
NodeName=node01 Arch=x86_64 CoresPerSocket=56
   Gres=gpu:H100_1g.10gb:1,gpu:H100:1,gpu:H100_3g.40gb:1
   GresDrain=N/A
   GresUsed=gpu:H100_1g.10gb:0(IDX:N/A),gpu:H100:0(IDX:N/A),gpu:H100_3g.40gb:1(IDX:2),shard:0
   RealMemory=1030000 AllocMem=0 FreeMem=23167 Sockets=2 Boards=1
   State={state} ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A
   Partitions=main,b
"""


class Controller:
    def __init__(self, state="MIXED", is_up=True):
        self.report, self.is_up = REPORT.format(state=state), is_up

    def run(self, *words):
        if not self.is_up or words[-1] not in ("node", "node01"):
            raise Problem("scontrol failed")
        return self.report


def test_a_record_has_the_types_in_order_and_the_indices_in_use():
    record = read_node(Controller(), "node01")
    assert (list(record.gpus), record.used_indices) == (["H100_1g.10gb", "H100", "H100_3g.40gb"], {2})


@pytest.mark.parametrize(
    ("gres_used", "indices"),
    [
        ("gpu:a:3(IDX:0,2-3),gpu:b:1(IDX:7)", {0, 2, 3, 7}),
        ("gpu:0,shard:(null):1(IDX:0)", {0}),
        ("gpu:(null):1(IDX:2),shard:(null):1(0/4,1/4,0/4)", {1, 2}),
        ("gpu:(null):0(IDX:N/A),nic:mlx:1(IDX:0)", set()),
    ],
)
def test_gpus_and_their_shards_count_as_in_use(gres_used, indices):
    assert indices_in_use(gres_used) == indices


@pytest.mark.parametrize(
    ("state", "is_out"),
    [("MIXED", False), ("IDLE+POWERED_DOWN", False), ("DOWN*", True), ("IDLE+DRAIN", True)],
)
def test_a_drained_or_down_node_is_out_of_service(state, is_out):
    assert read_node(Controller(state), "node01").is_out_of_service == is_out


@pytest.mark.parametrize("name", ["node0", "node[01-02]", "--help"])
def test_a_name_that_slurmctld_lacks_is_an_unknown_node(name):
    with pytest.raises(UnknownNode):
        read_node(Controller(), name)


def test_a_controller_that_is_down_does_not_make_a_node_unknown():
    with pytest.raises(Problem) as raised:
        read_node(Controller(is_up=False), "node01")
    assert not isinstance(raised.value, UnknownNode)
