"""What slurmctld says of a node. The texts are those of Slurm 22.05.8 and 24.11.5."""

import pytest

from slurm_mig_prolog.dynamic.offers import offers_of
from slurm_mig_prolog.errors import Problem
from slurm_mig_prolog.slurm.node_record import UnknownNode, read_node, read_nodes

REPORT = """\
NodeName=node01 Arch=x86_64 CoresPerSocket=56
   CPUAlloc=1 CPUEfctv=112 CPUTot=112 CPULoad=0.79
   Gres={gres}
   GresDrain=N/A
   GresUsed={used}
   RealMemory=1030000 AllocMem=0 FreeMem=23167 Sockets=2 Boards=1
   State={state} ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A
   Partitions=main,b
   Comment=State=DOWN
   Gres=gpu:9

"""
GRES = "gpu:H100_1g.10gb:1,gpu:H100:1,gpu:H100_3g.40gb:1"
USED = "gpu:H100_1g.10gb:0(IDX:N/A),gpu:H100:0(IDX:N/A),gpu:H100_3g.40gb:1(IDX:2),shard:0"


class Controller:
    def __init__(self, state="MIXED", is_up=True, gres=GRES, used=USED):
        self.report, self.is_up = REPORT.format(state=state, gres=gres, used=used), is_up

    def show(self, *words):
        if not self.is_up or words[-1] not in ("node", "node01"):
            raise Problem("scontrol failed")
        return self.report

    def run(self, *words):
        assert words[0] == "sinfo"
        return "node01\n"


def test_a_record_has_the_types_in_order_and_the_indices_in_use():
    record = read_node(Controller(), "node01")
    assert (list(record.gpus), record.used_indices) == (["H100_1g.10gb", "H100", "H100_3g.40gb"], {2})


@pytest.mark.parametrize(
    ("gres", "used", "indices", "unused"),
    [
        ("gpu:a:7,gpu:b:1", "gpu:a:3(IDX:0,2-3),gpu:b:1(IDX:7)", {0, 2, 3, 7}, {"a": 4, "b": 0}),
        ("gpu:2,shard:8", "gpu:0,shard:(null):1(IDX:0)", {0}, {"": 1}),
        ("gpu:3,shard:12", "gpu:(null):1(IDX:2),shard:(null):3(0/4,3/4,0/4)", {1, 2}, {"": 1}),
        (
            "gpu:a:1,gpu:b:2,shard:a:4,shard:b:8",
            "gpu:a:0(IDX:N/A),gpu:b:0(IDX:N/A),shard:a:0(0/4),shard:b:1(1/4,0/4)",
            {1},
            {"a": 1, "b": 1},
        ),
        ("gpu:1,nic:mlx:1", "gpu:(null):0(IDX:N/A),nic:mlx:1(IDX:0)", set(), {"": 1}),
        ("gpu:3", "gpu:1", {0, 1, 2}, {"": 2}),
        ("gpu:4,shard:20", "gpu:(null):1(IDX:0),shard:8(-/5,5/5,3/5,0/5)", {0, 1, 2}, {"": 1}),
    ],
    ids=["typed", "shard-22.05", "shard", "typed-shard", "other-gres", "only-a-count", "whole-beside-shards"],
)
def test_gpus_and_their_shards_count_as_in_use(gres, used, indices, unused):
    record = offers_of(Controller(gres=gres, used=used), "node01")
    assert (record.used_indices, record.unused_gpus) == (indices, unused)


@pytest.mark.parametrize(
    ("gres", "used", "drained", "unused"),
    [
        ("gpu:a:8", "gpu:a:0(IDX:N/A)", "gres/gpu(IDX:3)(ecc),cpu(IDX:0,2-3)(x),mem(CNT:9)(y)", {"a": 7}),
        ("gpu:a:2,gpu:b:3", "gpu:a:1(IDX:0)", "gres/gpu(IDX:0,2)(a),gres/gpu(IDX:4)(b c)", {"a": 1, "b": 1}),
        ("gpu:3,shard:15", "gpu:0,shard:3(d/5,d3/5,0/5)", "gres/gpu(IDX:0-1)(ecc)", {"": 1}),
        ("gpu:2", "gpu:0", "cpu(IDX:0)(as gres/gpu(IDX:1)(x) did, with MemSpecLimit=4G)", {"": 2}),
        (
            "gpu:dynamic0:1,gpu:dynamic1:1,migsize:1g:no_consume:1,migsize:7g:no_consume:7",
            "shard:dynamic0:0(d/7),shard:dynamic1:2(2/7)",
            "gres/gpu(IDX:0)(ecc)",
            {"1g": 5, "7g": 0},
        ),
    ],
    ids=["one", "also-in-use", "shards", "in-a-reason", "dynamic-slices"],
)
def test_a_drained_device_is_not_free(gres, used, drained, unused):
    """The forms are those in the GRES guide of Slurm 26.11."""
    controller = Controller("MIXED+DEGRADED", gres=gres, used=f"{used}\n   DrainedTRES={drained}")
    record = offers_of(controller, "node01")
    assert (record.takes_jobs, record.unused_gpus) == (True, unused)


@pytest.mark.parametrize(("state", "free"), [("MIXED+DEGRADED", 0), ("MIXED", 1)])
def test_a_drained_device_after_a_comment_counts_only_on_a_degraded_node(state, free):
    controller = Controller(state)
    controller.report = controller.report.rstrip() + "\n   DrainedTRES=gres/gpu(IDX:1)(ecc)\n"
    assert offers_of(controller, "node01").unused_gpus["H100"] == free


def test_a_comment_does_not_change_a_record():
    (record,) = read_nodes(Controller()).values()
    assert (record.state, sum(record.gpus.values())) == ("MIXED", 3)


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
