"""This host's GPUs and slices as Grid Engine resource maps (RSMAP)."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from ...binding.gridengine import device_id, size_word
from ...errors import Problem
from ...nodemap.join import Hardware
from ...nodemap.model import Row
from ...nvidia.inventory import Inventory
from ..devices import all_devices


@dataclass(frozen=True)
class ResourceMap:
    name: str
    devices: dict[str, Row]  # by id

    @property
    def definition(self) -> str:
        return f"{self.name} {self.name} RSMAP <= YES HOST 0 0"

    def value(self, plain: bool) -> str:
        # The last file is the one that no other device needs: a slice's CI cap, or a whole GPU's own.
        entries = [
            key if plain else f"{key}[device={row.files[-1]},uuid={row.uuid}]"
            for key, row in self.devices.items()
        ]
        return f"{self.name}={len(entries)}({' '.join(entries)})"


def resource_maps(hardware: Hardware, inventory: Inventory, name: str, per_size: bool) -> list[ResourceMap]:
    rows = all_devices(hardware, inventory)
    ids = [device_id(row, inventory) for row in rows]
    commonest, uses = Counter(ids).most_common(1)[0]
    if uses > 1:
        raise Problem(
            f"{uses} devices would have the id {commonest}", 'use the UUIDs of "mig-resolve list" as ids'
        )
    complexes: dict[str, dict[str, Row]] = {}
    for key, row in zip(ids, rows):
        size = f"_{size_word(row)}" if per_size and row.is_slice else ""
        complexes.setdefault(name + size, {})[key] = row
    return [ResourceMap(*pair) for pair in complexes.items()]
