"""Which device do the files of a gres.conf line name? The hooks, check and layout all ask here."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from ..nvidia.caps import Address


class Unclear(Enum):
    """Why some files name no single device."""

    NOT_NVIDIA = auto()
    SEVERAL_DEVICES = auto()  # the caps of several instances, or several whole GPUs
    WRONG_PARENT = auto()  # the caps of one GPU's slice, with another GPU's /dev/nvidiaN
    SEVERAL_CIS = auto()  # only the cap of a GPU instance, which has several compute instances


class DeviceFiles(NamedTuple):
    """Sites name a slice by its GI cap, its CI cap or both, with or without the parent GPU."""

    addresses: tuple[Address, ...]  # of the files that are NVIDIA's

    @property
    def parents(self) -> list[int]:
        """The minors of the /dev/nvidiaN among the files."""
        return sorted({minor for minor, gi, _ in self.addresses if gi is None})

    @property
    def instances(self) -> list[tuple[int, int]]:
        """(minor, GI) of the caps among the files."""
        return sorted({(minor, gi) for minor, gi, _ in self.addresses if gi is not None})

    @property
    def cis(self) -> list[int]:
        return sorted({ci for _, _, ci in self.addresses if ci is not None})

    def device(self, live_instances: Mapping[tuple[int, int], list[int]]) -> Address | Unclear:
        """The device need not exist."""
        if not self.addresses:
            return Unclear.NOT_NVIDIA
        if not self.instances:
            return (self.parents[0], None, None) if len(self.parents) == 1 else Unclear.SEVERAL_DEVICES
        if len(self.instances) > 1 or len(self.cis) > 1:
            return Unclear.SEVERAL_DEVICES
        minor, gi = self.instances[0]
        if self.parents not in ([], [minor]):
            return Unclear.WRONG_PARENT
        cis = self.cis or live_instances.get((minor, gi)) or [0]
        return (minor, gi, cis[0]) if len(cis) == 1 else Unclear.SEVERAL_CIS
