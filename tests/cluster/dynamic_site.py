"""Clusters with dynamic GPUs, set up as an admin would: with setup, and the lines that it prints."""

import json
import re

from slicing import layout
from testnode import wait_until

SLURM_CONF, GRES_CONF, FILTER = "/etc/slurm/slurm.conf", "/etc/slurm/gres.conf", "/etc/slurm/cli_filter.lua"
RUN = "/run/slurm-mig-prolog"
SETUP = ["mig-resolve", "setup", "/root/layout.yaml", "--gres-conf", GRES_CONF, "--yes", "--json"]
OLD_SLURM = {"reason": "dynamic slices need Slurm 24.11"}


def dynamic_cluster(boot, slurm, hardware, *layouts, confinement="v2", start=True, **options):
    """One layout for each node, as slicing.layout() takes it."""
    cluster = boot(
        slurm, confinement, hardware=hardware, gres="", gres_conf="", hooks="all", start=False, **options
    )
    for name, slices in zip(cluster.nodes, layouts):
        cluster.write("/root/layout.yaml", layout(slices), node=name)
        printed = json.loads(cluster.run(SETUP, node=name, check=True).stdout)
        put_in_slurm_conf(cluster, printed["slurm_conf"])
        if printed["cli_filter"]:
            cluster.write(FILTER, printed["cli_filter"])
    if start:
        cluster.start()
    return cluster


def put_in_slurm_conf(cluster, lines):
    text = cluster.read(SLURM_CONF)
    for line in lines:
        start = (
            line.split()[0] + " "
            if line.startswith(("NodeName=", "PartitionName="))
            else line.split("=")[0] + "="
        )
        text, replaced = re.subn(rf"(?m)^{re.escape(start)}.*", line, text)
        text += "" if replaced else f"{line}\n"
    cluster.write(SLURM_CONF, text)


def gres(size):
    return f"--gres=gpu:{size}:1"


ONE, TWO, FOUR = map(gres, ("1g.6gb", "2g.12gb", "4g.24gb"))  # the sizes of an A30


def uuid_of(job):
    (uuid,) = job.held()[0].devices
    return uuid


def fill(cluster, *options):
    """Three small jobs on an A30, in the order of their places. The last place stays free."""
    jobs = [cluster.sbatch(ONE, "--time=30", *options, script="probe; hold") for _ in range(3)]
    uuids = {uuid_of(job): job for job in jobs}
    return [
        uuids[piece.uuid] for piece in sorted(cluster.hardware.gpus[0].slices, key=lambda piece: piece.start)
    ]


def fragment(cluster, *options):
    """Leave two places free that are not a pair. Returns the jobs that stay."""
    jobs = fill(cluster, *options)
    jobs[1].cancel()
    settle(cluster)
    return jobs[0], jobs[2]


def running_pad(cluster, other_than=None):
    """The only pad of a fragmented A30, once its Prolog has run."""

    def started():
        listed = cluster.run("squeue -h -p migpad -o '%A %T %r'", check=True).stdout.split()
        return listed[1:] == ["RUNNING", "None"] and int(listed[0]) != other_than

    wait_until(started, "a pad")
    ((job, request),) = pads(cluster).items()
    assert request == "shard:dynamic0:1"
    return cluster.job(job)


def pads(cluster, state="all"):
    """The --gres of each pad, by its job id."""
    states = "PENDING,RUNNING" if state == "all" else state
    listed = cluster.run(f"squeue -h -p migpad -t {states} -o '%A %b'", check=True).stdout
    return {int(job): request.removeprefix("gres/") for job, request in map(str.split, listed.splitlines())}


def slices_on(cluster, node="node01"):
    """The profile of each slice that the driver has, by its UUID."""
    return {device.uuid: device.profile for device in cluster.nodes[node].hardware.devices if device.profile}


def settle(cluster):
    """Wait until every Epilog has run."""
    wait_until(
        lambda: not cluster.run("squeue -h -t COMPLETING,CONFIGURING", check=True).stdout, "the Epilogs"
    )


def leftovers(cluster):
    """What jobs and pads have left, once the queue is empty."""
    wait_until(lambda: not cluster.run("squeue -h", check=True).stdout, "the queue to empty")
    # After a node failure, a job leaves the queue before its Epilog has run.
    try:
        wait_until(lambda: not _left_by_jobs(cluster), timeout=20)
    except TimeoutError:
        return _left_by_jobs(cluster)
    return []


def _left_by_jobs(cluster):
    found = []
    for node in cluster.nodes.values():
        minors = json.loads(node.read("/etc/mig-resolve/dynamic.json", missing="{}")).get("minors", [])
        found += [piece for minor in minors for piece in node.hardware.gpu(minor).slices]
        found += [*node.path(RUN).glob("job-[0-9]*"), *node.path(RUN).glob("dynamic-*")]
        found += node.path("/sys/fs/cgroup").glob("**/mig_job_*")
    return found
