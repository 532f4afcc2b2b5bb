"""A few lines of shell that play systemctl for Slurm's daemons, on every node of a cluster."""

import os

from . import host
from .cluster import TOPOLOGY

OPTIONS = "/etc/default/slurmd"
SYSTEMCTL = """\
#!/bin/sh -e
pid_file=/run/$2.pid
case "$1" in
    stop)
        test -s "$pid_file" || exit 0
        pid=$(cat "$pid_file")
        kill "$pid" || true
        while ps -o stat= -p "$pid" | grep -qv Z; do sleep 0.05; done ;;
    start)
        test ! -e /run/broken
        rm -f "$pid_file"
        echo "$2" > /run/starts
        until [ -s "$pid_file" ]; do sleep 0.02; done ;;
    restart) "$0" stop "$2" && "$0" start "$2" ;;
    *) exec /usr/bin/systemctl "$@" ;;
esac
"""
# A child of the node's pid 1, since slurmd must be inside the node's cgroups.
STARTER = f"""
while read -r daemon; do
    . {OPTIONS}
    case $daemon in
        slurmd) eval "slurmd -D $SLURMD_OPTIONS < /dev/null &" ;;
        slurmctld) LD_PRELOAD=/usr/local/lib/eager-scheduler.so slurmctld -D < /dev/null & ;;
    esac
done <> /run/starts
"""


def install(cluster):
    config = cluster.config
    shim = (
        ["LD_PRELOAD=/usr/local/lib/only-cgroup-v2.so"] if config.cgroups == "v2" and not host.PURE_V2 else []
    )
    for name, node in cluster.nodes.items():
        words = "--conf-server node01" if config.configless else ""
        words += f"-Z --conf '{config.node_settings(name)}'" if config.is_dynamic(name) else ""
        node.write(OPTIONS, f'SLURMD_OPTIONS="{words}"\n')
        node.write("/usr/local/bin/systemctl", SYSTEMCTL)
        os.mkfifo(node.path("/run/starts"))
        node.daemon("starter", [TOPOLOGY, *shim, "bash", "-c", STARTER])
