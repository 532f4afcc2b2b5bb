"""What must hold before a node gives up dynamic GPUs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ..slurm.installation import Installation
from ..slurm.order import wanted_counts
from ..slurm.queue import read_jobs
from .gres import offered_sizes
from .names import dynamic_type


def why_shards_must_stay(slurm: Installation, node: str, gres: str, fixed_minors: Iterable[int]) -> str:
    """Empty if none of these GPUs is dynamic in Gres=, or slurmctld has forgotten the node's jobs.

    When it starts, slurmctld looks up the shards of every job that it remembers, ended ones too. If the
    node has lost them, 24.11 crashes there (_build_shared_gres_details), from the second start on.
    """
    loses_shards = any(dynamic_type(minor) in wanted_counts(gres) for minor in fixed_minors)
    if not loses_shards or not read_jobs(slurm, f"--nodelist={node}", "--states=all"):
        return ""
    age = slurm.shown_value("config", "MinJobAge")
    when = "so set MinJobAge above 0" if age.startswith("0") else f"which takes MinJobAge ({age})"
    return f"slurmctld must forget the ended jobs of {node} before it loses shards, {when}"


def types_for_waiting_jobs(old_gres: str, new_gres: str, new_counts: Mapping[str, int]) -> dict[str, int]:
    """A job that waits for a size cannot use a fixed slice of that name, nor the other way round."""
    old_fixed, old_sizes = wanted_counts(old_gres), offered_sizes(old_gres)
    fixed = {kind: count for kind, count in new_counts.items() if kind not in old_sizes}
    return fixed | {kind: shards for kind, shards in offered_sizes(new_gres).items() if kind not in old_fixed}
