"""The binding as a pure function. The node and the first tests are the examples of docs/binding.md."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_mig_prolog.binding.model import Outcome, Rule
from slurm_mig_prolog.binding.rules import GrantNeeded, bind
from slurm_mig_prolog.nodemap.in_force import keep_rows
from slurm_mig_prolog.nodemap.model import NodeMap, Row
from slurm_mig_prolog.settings import Settings
from slurm_mig_prolog.slurm.task import BATCH, INTERACTIVE, STEP, Task
from slurm_mig_prolog.system.machine import DENIED, MISSING, REACHED

UUIDS = ("MIG-a", "MIG-b", "MIG-c", "MIG-d", "GPU-e")
NODE = NodeMap(
    "node01",
    tuple(
        Row((f"/dev/{uuid}",), index, gi=index if index < 4 else None, uuid=uuid)
        for index, uuid in enumerate(UUIDS)
    ),
)
GPU_BIND = "gres/gpu:per_task:1"


def binding(count, allowed=None, grant=None, node=NODE, context=STEP, missing=(), **task):
    """`allowed` are the indices that the device cgroup allows, or None where there is no cgroup."""
    access = {
        f"/dev/{u}": REACHED if allowed is None or i in allowed else DENIED for i, u in enumerate(UUIDS)
    }
    access.update({f"/dev/{UUIDS[index]}": MISSING for index in missing})
    return bind(node, Task(count, context=context, **task), access, Settings(), grant)


def result(*arguments, **options):
    found = binding(*arguments, **options)
    return found.rule, found.value


def test_rule_1_leaves_a_node_without_slices_alone():
    found = binding(1, step_gpus="0", node=NodeMap("node01", has_mig=False))
    assert (found.rule, found.outcome) == (Rule.NO_MIG, Outcome.UNTOUCHED)


def test_a_missing_file_refuses_only_the_task_that_holds_its_device():
    assert "/dev/MIG-b, which is missing" in binding(1, step_gpus="1", missing=[1]).reason
    assert binding(1, step_gpus="2", missing=[1]).value == "MIG-c"


def test_rule_3_believes_the_cgroup_and_not_the_index():
    assert result(2, allowed=[3], step_gpus="2", tres_bind=GPU_BIND) == (Rule.CGROUP, "MIG-d")


@pytest.mark.parametrize(("context", "uuid"), [(STEP, "MIG-c"), (BATCH, "MIG-a"), (INTERACTIVE, "MIG-a")])
def test_rule_4_takes_the_variable_that_slurm_set_for_this_kind_of_step(context, uuid):
    assert result(1, step_gpus="2", job_gpus="0", context=context) == (Rule.INDICES, uuid)


def test_rule_5_asks_for_the_jobs_indices_to_tell_a_position_from_an_index():
    task = {"step_gpus": "1", "tres_bind": GPU_BIND}
    assert isinstance(binding(2, **task).refusal, GrantNeeded)
    assert result(2, grant=[2, 3], **task) == (Rule.JOB_GRANT, "MIG-d")
    assert result(2, grant=[0, 1], **task) == (Rule.JOB_GRANT, "MIG-b")


def test_a_whole_gpu_gets_its_uuid():
    assert binding(1, step_gpus="4").value == "GPU-e"


def test_rule_7_keeps_the_uuid_that_autodetect_set():
    found = binding(1, cuda_devices="MIG-c", node=NODE._replace(detection="nvml"))
    assert (found.rule, found.outcome, found.value) == (Rule.AUTODETECT, Outcome.KEPT, None)


def test_rule_8_binds_an_ssh_session_by_its_cgroup():
    assert result(None, allowed=[1], context=None) == (Rule.OUTSIDE_TASK, "MIG-b")


def test_rule_8_leaves_a_task_without_a_count_alone():
    found = binding(None)
    assert (found.rule, found.outcome) == (Rule.OUTSIDE_TASK, Outcome.UNTOUCHED)


def test_the_manual_numbers_the_rules_that_the_code_reports():
    checkout = Path(__file__).parents[2]
    code = "".join(path.read_text() for path in checkout.glob("slurm_mig_prolog/binding/*.py"))
    reported = sorted({Rule[name] for name in re.findall(r"\bRule\.([A-Z_]+)", code)})
    numbered = re.findall(r"(?m)^\*\*([0-9]+)\. ", (checkout / "docs/binding.md").read_text())
    assert list(map(int, numbered)) == reported == list(Rule)


def test_where_only_the_job_is_confined_a_step_gets_its_own_indices():
    assert result(1, allowed=[1, 2], grant=[1, 2], step_gpus="2") == (Rule.CGROUP, "MIG-c")


def test_where_only_the_job_is_confined_a_task_with_gpu_bind_is_refused():
    found = binding(2, allowed=[1, 2, 3], grant=[1, 2, 3], step_gpus="1", tres_bind=GPU_BIND)
    assert (found.outcome, "confines only the job" in found.reason) == (Outcome.REFUSED, True)


def test_a_cgroup_that_allows_more_than_the_job_holds_is_refused():
    assert (
        "allows 2 devices, but the step holds 1"
        in binding(1, allowed=[1, 2], grant=[2], step_gpus="2").reason
    )


index_lists = st.lists(st.integers(0, 5), max_size=3).map(lambda indices: ",".join(map(str, indices)))


@given(
    st.integers(1, 3),
    st.sets(st.integers(0, 4), max_size=4),
    st.sampled_from([STEP, BATCH, None]),
    st.fixed_dictionaries(dict.fromkeys(("step_gpus", "job_gpus", "cuda_devices"), index_lists)),
    st.sampled_from([None, GPU_BIND]),
)
def test_no_variable_takes_a_task_beyond_its_cgroup(count, allowed, context, variables, tres_bind):
    found = binding(count, allowed, sorted(allowed), context=context, tres_bind=tres_bind, **variables)
    assert found.outcome is Outcome.REFUSED or set() < {row.index for row in found.rows} <= allowed


def listing(devices):
    """A device is a letter, and its Type is its case."""
    rows = tuple(Row((name,), index, str(name.isupper())) for index, name in enumerate(devices))
    return NodeMap("node01", rows, gres_types=tuple(row.type for row in rows))


@given(st.permutations("abcDEF"), st.integers(1, 6), st.sets(st.integers(0, 5)))
def test_after_an_edit_held_indices_keep_their_devices_and_the_others_get_free_ones(edited, count, held):
    old, new = listing("abcDEF"), listing(edited[:count])
    rows = keep_rows(new, [old.rows[index] for index in held], (), lambda row: row.files).rows
    assert all(rows[index] == old.rows[index] for index in held)
    working = [row for row in rows if not row.fault]
    assert len({row.files for row in working}) == len(working)
    assert all(row.type == new.rows[row.index].type for row in working if row.index not in held)
    assert held or rows == new.rows
