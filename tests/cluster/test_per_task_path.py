"""What a task with a map loads: nothing of the admin's tools, and next to nothing of Python's."""

import ast

import pytest
from testnode import REFERENCE_TABLE as TABLE

from _mig_task import MODULES

ONE_2G = "--gres=gpu:H100_2g.20gb:1"
PACKAGE = "/opt/mig/lib/python3*/site-packages/slurm_mig_prolog"
BY_HASH = "python3 -m compileall -qf --invalidation-mode checked-hash nodemap/model.py"  # as in the RPM
LOADED = """\
import sys
sys.path.append(sys.argv[1] + "/..")
before = set(sys.modules)
import _mig_task
_mig_task.main()
print({name: hasattr(sys.modules[name], "__file__") for name in sys.modules.keys() - before})
"""


def loaded(cluster, *arguments):
    """The exported line, and for each module whether the usual import read it from a file."""
    command = f"/opt/mig/bin/python -I -S -c '{LOADED}' {PACKAGE}"
    line, modules = cluster.srun(ONE_2G, *arguments, command=command).stdout.splitlines()
    return line, ast.literal_eval(modules)


def test_a_task_with_a_map_loads_the_listed_modules_and_no_others(shared, slurm):
    line, modules = loaded(shared(slurm, "v2", hooks="all", interactive_step=True))
    assert line == f"export CUDA_VISIBLE_DEVICES={TABLE[8]}"
    assert {name: modules.pop(name) for name in MODULES} == dict.fromkeys(MODULES, False)
    assert modules.keys() <= {"_mig_task", "_socket", "gc"}


@pytest.mark.parametrize(
    ("change", "by_usual_import"),
    [
        ("rm -r nodemap/__pycache__", True),
        ("touch -d yesterday nodemap/model.py", True),
        (f"{BY_HASH}; touch -d yesterday nodemap/model.py", False),
        (f"{BY_HASH}; echo >> nodemap/model.py", True),
    ],
    ids=["missing", "stale", "by hash", "stale by hash"],
)
def test_only_bytecode_that_matches_its_source_is_used(boot, change, by_usual_import):
    cluster = boot(hooks="all")
    job = cluster.hold(ONE_2G)  # First, or root's Prolog would compile the module again.
    cluster.run(f"set -e; cd {PACKAGE}; {change}", check=True)
    line, modules = loaded(cluster, f"--jobid={job.id}")
    assert line == f"export CUDA_VISIBLE_DEVICES={TABLE[8]}"
    assert modules["slurm_mig_prolog.nodemap.model"] == by_usual_import
