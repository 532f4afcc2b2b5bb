"""What a hook's Python loads, it loads for every task or job of the node."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

NOT_FOR_HOOKS = {"admin", "cli", "snapshot", "psutil", "rich", "yaml"}


@pytest.mark.parametrize("hook", ["task_prolog", "prolog"])
def test_a_hook_loads_no_admin_tool_and_only_the_named_calls_of_dynamic_slices(hook):
    code = f"import sys, slurm_mig_prolog.hooks.{hook}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2], text=True)
    packages = {name.removeprefix("slurm_mig_prolog.").partition(".")[0] for name in loaded.split()}
    assert ("hooks" in packages, packages & NOT_FOR_HOOKS) == (True, set())
    assert "slurm_mig_prolog.dynamic." not in loaded


def test_a_task_loads_none_of_the_slow_standard_modules():
    """Without these, a task with TaskProlog= alone takes a fifth less time. Use a NamedTuple for a record."""
    code = "import sys, slurm_mig_prolog.hooks.task_prolog; print(*sys.modules)"
    command = [sys.executable, "-S", "-c", code]
    loaded = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True).split()
    assert {"dataclasses", "json", "pathlib"}.intersection(loaded) == set()


def test_the_hooks_of_dynamic_slices_load_neither_dataclasses_nor_pathlib():
    """Every job of such a node starts Python twice."""
    code = "import sys, slurm_mig_prolog.hooks.prolog, slurm_mig_prolog.dynamic.hooks; print(*sys.modules)"
    command = [sys.executable, "-S", "-c", code]
    loaded = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True).split()
    assert {"dataclasses", "pathlib"}.intersection(loaded) == set()


def test_the_code_that_binds_fixed_slices_says_nothing_of_dynamic_ones():
    """But for one field of the stored map. Slurm's dynamic nodes, those of slurmd -Z, are another thing."""
    words = re.compile(
        r"dynamic[ _](slice|gpu|minor|type)|is_dynamic|dynamic\.json|migsize|migpad", re.IGNORECASE
    )
    package = Path(__file__).parents[2] / "slurm_mig_prolog"
    layers = ("hooks", "binding", "nodemap", "slurm", "nvidia", "system")
    paths = [path for layer in layers for path in (package / layer).rglob("*.py")]
    assert [path for path in paths if words.search(path.read_text())] == [package / "nodemap/model.py"]
