"""A MIG node without a GPU: real Slurm, device files and cgroups over a stand-in driver.

See docs/contributing.md.
"""

from .cards import A30, A100_40, A100_80, H100_80, H100_NVL, H200, V100
from .cluster import BootError, Cluster, DaemonDied, NodeInvalid
from .driver import Nvml
from .hardware import Ci, Gpu, Hardware, Ids, Slice, cap_file, cap_minor
from .jobs import PROBE, JobFailed
from .node import SETTINGS, Node
from .reference import FIFTY_SIX, NO_GPUS, REFERENCE, REFERENCE_TABLE
from .sandbox import wait_until

DEFAULT_VERSIONS = "22.05,24.11"

__all__ = [
    "A30",
    "A100_40",
    "A100_80",
    "DEFAULT_VERSIONS",
    "FIFTY_SIX",
    "H100_80",
    "H100_NVL",
    "H200",
    "NO_GPUS",
    "PROBE",
    "REFERENCE",
    "REFERENCE_TABLE",
    "SETTINGS",
    "V100",
    "BootError",
    "Ci",
    "Cluster",
    "DaemonDied",
    "Gpu",
    "Hardware",
    "Ids",
    "JobFailed",
    "Node",
    "NodeInvalid",
    "Nvml",
    "Slice",
    "cap_file",
    "cap_minor",
    "wait_until",
]
