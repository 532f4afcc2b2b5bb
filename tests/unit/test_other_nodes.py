"""A hook leaves out the lines for other nodes, and must still find all of its own."""

import pytest
from testnode import REFERENCE
from testnode import REFERENCE_TABLE as TABLE

from .fakes import FakeMachine
from .test_decision import outcome

OWN = REFERENCE.gres_conf("node01")
OTHERS = "".join(
    f"NodeName={names} Name=gpu Type=H100_1g.10gb File=/dev/nvidia0\n"
    for names in ("node011", "node0,ode01", "node[02-99]", "node[1-9]")
)


def hooks_survey(**node):
    return FakeMachine(env={"SLURMD_NODENAME": "node01"}, **node).survey(skip_other_nodes=True)


@pytest.mark.parametrize("names", ["node01", "a,node01,b", "node[00-03]", "a[1-2],node0[1,3]", '"node01"'])
def test_a_hook_reads_its_own_lines_and_no_others(names):
    survey = hooks_survey(
        gres_conf=OTHERS + OWN.replace("node01", names),
        slurm_conf=f"NodeName=default Gres={REFERENCE.gres()}\nNodeName=node09 A=1\nNodeName={names} A=1",
    )
    assert tuple(row.uuid for row in survey.node_map.rows) == TABLE
    assert (survey.node_map.rows[0].source, survey.slurm_conf.has_node("node09")) == ("gres.conf:5", False)


def test_a_line_that_continues_another_nodes_is_not_taken_for_ours():
    survey = hooks_survey(
        gres_conf=f"NodeName=node02 \\\nName=gpu Type=H100_1g.10gb File=/dev/nvidia0\n{OWN}"
    )
    assert tuple(row.uuid for row in survey.node_map.rows) == TABLE


def test_a_broken_line_for_another_node_refuses_no_task():
    assert outcome(1, step="8", gres_conf=f"{OWN}NodeName=node02 Name=gpu half saved") == [8]
