"""A driver may lack any NVML function that a newer nvidia-ml-py calls."""

import re

import pytest
from testnode import Gpu, Hardware, Nvml, Slice

FILES = {
    "/etc/slurm/slurm.conf": "NodeName=node01\n",
    "/etc/mig-resolve/layout.yaml": "version: 1\ngpus:\n  - gpu: all\n    slices: {7g.80gb: 1}\n",
}


def one_gpu(driver):
    return Hardware([Gpu(slices=[Slice("3g.40gb")])], driver)


@pytest.mark.parametrize("kind", ["C", "M"], ids=["compute", "mps"])
def test_processes_are_seen_by_a_driver_without_the_v3_calls(bare_node, kind):
    node = bare_node("24.11", one_gpu("470.57.02"), files=FILES)
    with node.driver.process_on(node.hardware.uuids[0], kind=kind) as pid:
        done = node.run("mig-resolve layout apply")
    assert done.returncode == 1
    assert re.search(rf"\b{pid}\b", done.stderr), done.stderr


def test_a_missing_function_never_shows_as_a_python_exception(bare_node):
    node = bare_node("24.11", one_gpu("570.86.15"), files=FILES)
    tried, shown = set(), {}
    for command in ("mig-resolve gres-conf", "mig-resolve layout apply --dry-run"):
        node.driver.heal()
        node.driver.log_calls()
        node.run(command, check=True)
        for function in sorted({call.function for call in node.driver.calls} - tried):
            tried.add(function)
            node.driver.heal()
            node.driver.fail(function, Nvml.FUNCTION_NOT_FOUND)
            done = node.run(command)
            if re.search(r"\wError\b|Traceback", done.stdout + done.stderr):
                shown[function] = done.stderr
    assert "nvmlDeviceGetMPSComputeRunningProcesses" in tried
    assert shown == {}
