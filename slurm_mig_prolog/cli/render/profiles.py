"""The profiles that a node's GPUs offer, as a table for each model."""

from __future__ import annotations

from collections.abc import Sequence

from ...admin.layout.live import GpuLayout
from ...admin.words import as_ranges
from ...nvidia.partitions import Profile
from ..output import show, show_table, show_wrapped
from .plans import gpu_json

Offers = Sequence[tuple[GpuLayout, list[Profile]]]


def show_profiles(offers: Offers) -> None:
    """GPUs go by nvidia-smi's numbers here, as in a layout file."""
    by_model = {gpu.model: (gpu, profiles) for gpu, profiles in offers}
    for count, (model, (gpu, profiles)) in enumerate(by_model.items()):
        if count:
            show()
        numbers = as_ranges(other.position for other, _ in offers if other.model == model)
        show_wrapped(f"{model} (gpu: {numbers})")
        if gpu.mig is None:
            show("This card has no MIG mode.")
        elif not profiles:
            command = f"nvidia-smi -i {gpu.position} -mig 1"
            show_wrapped(f'This driver lists no profiles while MIG is off. Turn it on with "{command}".')
        else:
            rows = [
                (p.name, p.id, p.memory_mib and f"{p.memory_mib} MiB", p.most, as_ranges(p.starts), p.size)
                for p in profiles
            ]
            show_table(("PROFILE", "ID", "MEMORY", "COUNT", "STARTS", "SIZE"), rows)


def profiles_json(offers: Offers) -> list[dict[str, object]]:
    return [{**gpu_json(gpu), "profiles": list(map(_profile_json, profiles))} for gpu, profiles in offers]


def _profile_json(profile: Profile) -> dict[str, object]:
    return {
        "name": profile.name,
        "id": profile.id,
        "memory_mib": profile.memory_mib,
        "count": profile.most,
        "starts": profile.starts,
        "size": profile.size,
    }
