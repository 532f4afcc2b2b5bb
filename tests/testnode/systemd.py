"""Booting a node under real systemd, with Debian's own units for munge and Slurm."""

import contextlib
import os
import subprocess

from . import host
from .cluster import TOPOLOGY
from .sandbox import wait_until

SLURM = "24.11"
OPTIONS = {"packages": ("systemd", "dbus"), "cgroup_conf": "ConstrainDevices=yes\nCgroupPlugin=cgroup/v2\n"}
# The node shares the host's kernel, which must keep its settings, modules and clock.
PREPARE = """
    mount --bind -o ro /proc/sys /proc/sys
    cd /usr/lib/systemd/system
    rm -r {.,/etc/systemd/system}/{sysinit,timers,getty,local-fs}.target.wants 2> /dev/null || true
    find {multi-user,sockets}.target.wants -type l ! -name 'dbus*' ! -name systemd-journald.socket -delete
    chown munge /etc/munge/munge.key
    mkdir -p /var/spool/slurmd /var/spool/slurmctld
"""
UNPRIVILEGED = "setpriv --bounding-set=-sys_boot,-sys_module,-sys_time,-sys_rawio"


@contextlib.contextmanager
def booted(cluster):
    """Takes a cluster of one node, made with SLURM, "v2", OPTIONS and start=False."""
    preload = "" if host.PURE_V2 else "LD_PRELOAD=/usr/local/lib/only-cgroup-v2.so"
    cluster.write("/etc/default/slurmd", f"{TOPOLOGY}\n{preload}\n")
    cluster.write("/etc/default/slurmctld", "LD_PRELOAD=/usr/local/lib/eager-scheduler.so\n")
    cluster.write("/etc/default/munge", "OPTIONS=--force --origin=127.0.0.1\n")
    cluster.write("/etc/systemd/system/slurmctld.service.d/root.conf", "[Service]\nUser=root\nGroup=root\n")
    cluster.write("/etc/munge/munge.key", os.urandom(128), 0o600)
    cluster.run(["bash", "-ec", PREPARE], check=True)
    # The shell that was pid 1 ended when its input closed. This ends systemd then, even if we are killed.
    ender = ["sh", "-c", f"read -r _; kill -KILL {cluster.node.pid}"]
    with subprocess.Popen(ender, stdin=subprocess.PIPE, start_new_session=True):
        cluster.node.send_to_init(f"exec {UNPRIVILEGED} env container=test /lib/systemd/systemd")
        wait_until(lambda: _state(cluster) in ("running", "degraded"), "the boot to end", timeout=200)
        yield cluster


def failed_units(cluster):
    listed = cluster.run("systemctl list-units --failed --plain --no-legend", check=True).stdout
    return [line.split()[0] for line in listed.splitlines()]


def _state(cluster):
    return cluster.run(["systemctl", "is-system-running"]).stdout.strip()
