"""The cluster's partitions, as sinfo shows them to the caller. Live only."""

from __future__ import annotations

from dataclasses import dataclass

from .installation import Installation


@dataclass(frozen=True)
class SlurmPartition:
    name: str
    is_default: bool
    is_up: bool


def read_partitions(slurm: Installation, with_hidden: bool) -> list[SlurmPartition]:
    """sinfo also hides the partitions that are closed to the caller's groups."""
    listed = slurm.run(
        "sinfo", "--noheader", "--local", "--format=%P %a", *(["--all"] if with_hidden else [])
    )
    rows = (line.rpartition(" ") for line in dict.fromkeys(listed.splitlines()))
    return [
        SlurmPartition(name.removesuffix("*"), name.endswith("*"), state == "up") for name, _, state in rows
    ]
