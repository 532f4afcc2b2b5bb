"""Rows of the node map: Slurm's units joined with the driver's devices on (GPU minor, GI, CI)."""

from __future__ import annotations

import os
from collections import Counter

from ..nvidia import caps, procfs
from ..system.machine import DENIED, Machine
from .model import Row

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ..nvidia.caps import Address
    from ..nvidia.inventory import Inventory
    from ..slurm.order import Unit


class Hardware:
    """What exists, by procfs, and what the driver says of it."""

    def __init__(
        self,
        machine: Machine,
        instances: dict[tuple[int, int], list[int]],
        inventory: Callable[[], Inventory],
    ) -> None:
        self._machine = machine
        self._major = caps.caps_major(machine)
        self._instances = instances
        addresses = [(minor, gi, ci) for (minor, gi), cis in instances.items() for ci in cis]
        # Taken before the driver is asked: a slice that is re-created in between must look changed later.
        self._times: dict[Address, int | None] = {
            address: machine.changed(procfs.access_file(*address)) for address in addresses
        }
        self.inventory = inventory()
        self._gpus = {gpu["minor"]: gpu for gpu in self.inventory["gpus"]}
        self._slices = {
            (minor, piece["gi"], piece["ci"]): piece
            for minor, gpu in self._gpus.items()
            for piece in gpu["slices"]
        }

    def listed_rows(self, units: list[Unit]) -> list[Row]:
        """A row for each of Slurm's indices."""
        rows = []
        for index, (record, files) in enumerate(units):
            row = Row(files)
            row.index, row.type = index, record.type
            row.source = f"{os.path.basename(record.statement.path)}:{record.statement.line}"
            self._identify(row)
            rows.append(row)
        uses = Counter(row.uuid for row in rows if row.uuid)
        for row in rows:
            if uses[row.uuid] > 1:
                row.fault = f"is {row.uuid}, which another index names too, so that two jobs could share it"
                row.uuid = ""
        return rows

    def device_rows(self) -> list[Row]:
        """A row for each live device, those included that our cgroup hides."""
        addresses: set[Address] = {*self._times, *self._slices}
        sliced = {minor for minor, _ in self._instances}
        addresses.update((minor, None, None) for minor, gpu in self._gpus.items() if not gpu["mig"])
        addresses.update(
            (minor, None, None)
            for minor in caps.gpu_minors(self._machine)
            if minor not in sliced and self._machine.probe(caps.gpu_path(minor)) == DENIED
        )
        rows = []
        for address in sorted(
            addresses, key=lambda address: [-1 if part is None else part for part in address]
        ):
            row = Row(caps.needed_files(*address))
            self._describe(row, *address)
            rows.append(row)
        return rows

    def _identify(self, row: Row) -> None:
        """Sites name a slice by its GI cap, its CI cap or both, with or without the parent GPU."""
        addresses = {
            address for path in row.files if (address := caps.identify(self._machine, path, self._major))
        }
        minors = {minor for minor, _, _ in addresses}
        gis = {gi for _, gi, _ in addresses if gi is not None}
        cis = {ci for _, _, ci in addresses if ci is not None}
        if not minors:
            row.fault = "names no NVIDIA GPU or MIG cap"
        elif len(minors) > 1:
            row.fault = f"names files of GPUs {_and(minors)}"
        elif len(gis) > 1:
            row.fault = f"names caps of instances {_and(gis)} of GPU {min(minors)}"
        elif not gis:
            self._describe(row, min(minors), None, None)
        else:
            minor, gi = min(minors), min(gis)
            cis = cis or set(self._instances.get((minor, gi), ())) or {0}
            if len(cis) == 1:
                self._describe(row, minor, gi, min(cis))
            else:
                row.minor, row.gi = minor, gi
                row.fault = f"is {caps.describe(minor, gi)}, and could mean its compute instances {_and(cis)}"

    def _describe(self, row: Row, minor: int, gi: int | None, ci: int | None) -> None:
        row.minor, row.gi, row.ci = minor, gi, ci
        row.needs = caps.needed_files(minor, gi, ci)
        gpu = self._gpus.get(minor)
        if gi is None or ci is None:
            if gpu and not gpu["mig"]:
                row.uuid, row.memory_mib = gpu["uuid"], gpu["memory_mib"]
                return
            why = "is in MIG mode and cannot be used whole" if gpu else self._why_unseen(row)
        elif piece := self._slices.get((minor, gi, ci)):
            row.uuid, row.profile, row.memory_mib = piece["uuid"], piece["profile"], piece["memory_mib"]
            row.witness, row.witness_time = (
                procfs.access_file(minor, gi, ci),
                self._times.get((minor, gi, ci)),
            )
            return
        elif (minor, gi, ci) in self._times:
            why = self._why_unseen(row)
        else:
            why = "has no compute instance" if self._instances.get((minor, gi)) == [] else "no longer exists"
        row.fault = f"is {caps.describe(minor, gi, ci)}, which {why}"

    def _why_unseen(self, row: Row) -> str:
        if any(self._machine.probe(path) == DENIED for path in row.needs):
            return "the device cgroup hides from this process"
        faults = self.inventory["faults"]
        return "the driver does not show" + (f" ({faults[0]})" if faults else "")


def _and(numbers: set[int]) -> str:
    *most, last = map(str, sorted(numbers))
    return f"{', '.join(most)} and {last}"
