"""What this machine can run."""

import os
import shutil
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
PURE_V2 = (CGROUPS / "cgroup.controllers").exists()
V2_ROOT = CGROUPS if PURE_V2 else CGROUPS / "unified"
HAS_V1 = (CGROUPS / "devices/devices.list").exists()
HAS_V2 = (V2_ROOT / "cgroup.controllers").exists()


def why_no_test_node():
    """Why no test node can start here, or None."""
    if not Path("/etc/debian_version").exists():
        return "the test node needs Debian"
    if os.geteuid() != 0:
        return "the test node needs root"
    for program in ("debootstrap", "gcc", "make", "unshare", "nsenter"):
        if not shutil.which(program):
            return f"the test node needs {program}, which scripts/test installs"
    if not os.access(V2_ROOT if HAS_V2 else CGROUPS / "devices", os.W_OK):
        return "the test node needs a writable /sys/fs/cgroup, which an unprivileged container lacks"
    return None


def why_no_confinement(confinement):
    if {"none": True, "v1": HAS_V1, "v2": HAS_V2}[confinement]:
        return None
    return f"this machine has no cgroup {confinement} hierarchy"
