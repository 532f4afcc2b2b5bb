"""What a dynamic slice's Prolog and Epilog cost, against a script that lists the slices with pynvml.

Usage, as root on an idle machine: PYTHONPATH=tests:tests/cluster python benchmarks/dynamic_hooks.py

The node has eight dynamic H100s and nine jobs. Exits 1 if a hook takes more than 2.5 times as long.
"""

import json
import statistics
import sys
from pathlib import Path

from dynamic_site import dynamic_cluster, gres
from testnode import Cluster, Gpu, Hardware

ROUNDS, LIMIT = 25, 2.5
LISTING = """\
import contextlib, pynvml as nvml
nvml.nvmlInit()
for gpu in map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount())):
    for slot in range(nvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
        with contextlib.suppress(nvml.NVMLError_NotFound):
            print(nvml.nvmlDeviceGetUUID(nvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, slot)))
nvml.nvmlShutdown()
"""
FILES = {
    "/srv/listing.py": LISTING,
    "/srv/turns.py": Path(__file__).with_name("dynamic_turns.py").read_text(),
}
SLURMDS_VARIABLES = {"SLURM_CONF": "/etc/slurm/slurm.conf", "SLURMD_NODENAME": "node01"}

with dynamic_cluster(Cluster, "24.11", Hardware([Gpu()] * 8), {"all": "dynamic"}, files=FILES) as cluster:
    job = cluster.hold(gres("2g.20gb"))
    for _ in range(8):
        cluster.sbatch(gres("4g.40gb"), script=": > /home/.probes/held-$SLURM_JOB_ID; exec sleep 3600").held()
    cluster.driver.log_calls(on=False)
    timer = ["/opt/mig/bin/python", "/srv/turns.py", ROUNDS, job.id]
    rounds = json.loads(cluster.run(timer, env=SLURMDS_VARIABLES, check=True, timeout=600).stdout)
    assert not cluster.syslog.lines("mig-prolog"), "a hook failed"

ratios = {}
for clock in ("wall", "cpu"):
    medians = {name: statistics.median(each[name][clock] for each in rounds) for name in rounds[0]}
    for name, seconds in medians.items():
        ratios[clock, name] = seconds / medians["listing"]
        print(f"{clock:5}{name:8}{seconds * 1e3:6.0f} ms {ratios[clock, name]:5.2f} x")
sys.exit(max(ratios["wall", "Prolog"], ratios["wall", "Epilog"]) > LIMIT)
