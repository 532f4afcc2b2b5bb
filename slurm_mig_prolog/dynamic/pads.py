"""Pads: root's sleeping jobs, which hold the shards that a fragmented GPU has no room for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ..slurm.gres_conf import PAD_PARTITION, dynamic_type
from ..slurm.installation import Installation
from ..slurm.queue import read_jobs


@dataclass(frozen=True)
class Pad:
    shards: int
    minutes: int | None  # its time limit, by which backfill plans


def set_pads(slurm: Installation, node: str, wanted: Mapping[int, Pad]) -> None:
    """Leave each GPU, by its minor, with the pad that it needs, and with no other.

    Slurm starts no job on a node while one is completing there. So whether we run in an Epilog or cancel
    a pad, the new pad is waiting by the time that the shards are free, and it has the highest priority.
    """
    missing = {f"shard:{dynamic_type(minor)}:{pad.shards}": pad for minor, pad in wanted.items()}
    surplus = []
    for job_id, gres in _present_pads(slurm, node):
        if gres in missing:
            del missing[gres]
        else:
            surplus.append(job_id)
    for gres, pad in missing.items():
        _submit(slurm, node, gres, pad.minutes)
    if surplus:
        slurm.run("scancel", "--quiet", *surplus)


def _present_pads(slurm: Installation, node: str) -> list[tuple[str, str]]:
    """The id and the --gres of each that waits or runs."""
    only_ours = ("--user=root", f"--partition={PAD_PARTITION}", f"--name={_name(node)}")
    return [
        (str(job.id), ",".join(job.requests).removeprefix("gres/"))
        for job in read_jobs(slurm, *only_ours)
        if job.state in ("PENDING", "CONFIGURING", "RUNNING")
    ]


def _submit(slurm: Installation, node: str, gres: str, minutes: int | None) -> None:
    slurm.run(
        "sbatch",
        f"--job-name={_name(node)}",
        f"--partition={PAD_PARTITION}",
        f"--nodelist={node}",
        f"--gres={gres}",
        "--gres-flags=disable-binding",  # Any core will do.
        f"--time={minutes or 'UNLIMITED'}",
        "--priority=TOP",
        "--mem=1M",
        "--no-requeue",
        "--chdir=/",
        "--output=/dev/null",
        "--wrap=exec /bin/sleep 2147483647",
    )


def _name(node: str) -> str:
    return f"pad-{node}"
