"""Print a snapshot from a task that holds index 7 of the reference node, on the test node.

PYTHONPATH=tests .venv/bin/python scripts/record_example.py > contrib/examples/h100x4.json
"""

from testnode import Cluster

with Cluster("22.05", "none") as cluster:
    cluster.hold("--gres=gpu:H100_1g.10gb:7")
    print(cluster.srun("--gres=gpu:H100_1g.10gb:1", command="mig-resolve snapshot").stdout, end="")
