"""Joining the rows of Slurm's files with the driver's devices, on GPU minor, GI and CI."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from ..nvidia import caps
from ..nvidia.caps import Address
from ..nvidia.inventory import Inventory
from ..slurm.order import Unit
from ..system.machine import DENIED, Machine
from .device_files import DeviceFiles, Unclear
from .model import NodeMap, Row


def rows_of(units: Iterable[Unit]) -> tuple[Row, ...]:
    """A row for each of Slurm's indices, with only what gres.conf says."""
    rows = []
    for index, (record, files) in enumerate(units):
        source = f"{os.path.basename(record.statement.path)}:{record.statement.line}"
        rows.append(Row(files, index, record.type, source, record.uuid, record.cores))
    return tuple(rows)


def device_files(machine: Machine, paths: Iterable[str], caps_major: int | None) -> DeviceFiles:
    return DeviceFiles(tuple(filter(None, (caps.identify(machine, path, caps_major) for path in paths))))


class Hardware:
    """The instances that procfs lists, and what the driver says of them."""

    def __init__(
        self, machine: Machine, instances: dict[tuple[int, int], list[int]], inventory: Inventory
    ) -> None:
        self._machine = machine
        self._major = caps.caps_major(machine)
        self._instances = instances
        self._listed: set[Address] = {(minor, gi, ci) for (minor, gi), cis in instances.items() for ci in cis}
        self._inventory = inventory
        self._gpus = {gpu["minor"]: gpu for gpu in self._inventory["gpus"]}
        self._slices = {
            (minor, piece["gi"], piece["ci"]): piece
            for minor, gpu in self._gpus.items()
            for piece in gpu["slices"]
        }

    def join(self, listing: NodeMap) -> NodeMap:
        """The map with the driver's side filled in, in place of any that it had."""
        gpu_order = () if self._inventory["faults"] else tuple(self._gpus)
        if listing.detection:
            return listing._replace(rows=self.device_rows(), others=(), gpu_order=gpu_order)
        rows = self.joined_rows(listing.rows)
        others = self.device_rows(without={(row.minor, row.gi, row.ci) for row in rows if row.uuid})
        return listing._replace(rows=rows, others=others, gpu_order=gpu_order)

    def joined_rows(self, listed: Sequence[Row]) -> tuple[Row, ...]:
        rows = [self._joined(row) if row.files else row for row in listed]
        uses = Counter(row.uuid for row in rows if row.uuid)
        twice = "which another index names too, so that two jobs could share it"
        return tuple(
            row._replace(uuid="", fault=f"is {row.uuid}, {twice}") if uses[row.uuid] > 1 else row
            for row in rows
        )

    def device_rows(self, without: Collection[object] = ()) -> tuple[Row, ...]:
        """A row for each live device, including those that our cgroup hides. `without` has addresses."""
        in_order = sorted(
            self._addresses().difference(without),
            key=lambda address: [-1 if part is None else part for part in address],
        )
        return tuple(self._described(Row(caps.needed_files(*address)), *address) for address in in_order)

    def _addresses(self) -> set[Address]:
        sliced = {minor for minor, _ in self._instances}
        whole = [minor for minor, gpu in self._gpus.items() if not gpu["mig"]]
        whole += [
            minor
            for minor in caps.gpu_minors(self._machine)
            if minor not in sliced and self._machine.probe(caps.gpu_path(minor)) == DENIED
        ]
        return {*self._listed, *self._slices, *((minor, None, None) for minor in whole)}

    def _joined(self, listed: Row) -> Row:
        row = Row(listed.files, listed.index, listed.type, listed.source, listed.typed_uuid, listed.cores)
        files = device_files(self._machine, row.files, self._major)
        device = files.device(self._instances)
        if not isinstance(device, Unclear):
            return self._described(row, *device)
        minors = {minor for minor, _, _ in files.addresses}
        if device is Unclear.NOT_NVIDIA:
            return row._replace(fault="names no NVIDIA GPU or MIG cap")
        if len(minors) > 1:
            return row._replace(fault=f"names files of GPUs {_and(minors)}")
        minor, gi = files.instances[0]
        if len(files.instances) > 1:
            return row._replace(
                fault=f"names caps of instances {_and(gi for _, gi in files.instances)} of GPU {minor}"
            )
        cis = files.cis or self._instances[minor, gi]
        fault = f"is {caps.describe(minor, gi)}, and could mean its compute instances {_and(cis)}"
        return row._replace(minor=minor, gi=gi, fault=fault)

    def _described(self, row: Row, minor: int, gi: int | None, ci: int | None) -> Row:
        row = row._replace(minor=minor, gi=gi, ci=ci, needs=caps.needed_files(minor, gi, ci))
        if gi is None or ci is None:
            return self._whole_gpu(row, minor)
        name = caps.describe(minor, gi, ci)
        if piece := self._slices.get((minor, gi, ci)):
            return row._replace(uuid=piece["uuid"], profile=piece["profile"], memory_mib=piece["memory_mib"])
        if (minor, gi, ci) in self._listed:
            return self._unseen(row, name)
        why = "has no compute instance" if self._instances.get((minor, gi)) == [] else "no longer exists"
        return row._replace(fault=f"is {name}, which {why}")

    def _whole_gpu(self, row: Row, minor: int) -> Row:
        name, gpu = caps.describe(minor), self._gpus.get(minor)
        if not gpu:
            return self._unseen(row, name)
        if why := self._wrong_mode(minor, gpu["mig"]):
            return row._replace(fault=f"is {name}, which {why}")
        return row._replace(uuid=gpu["uuid"], model=gpu["name"], memory_mib=gpu["memory_mib"])

    def _wrong_mode(self, minor: int, mig: bool) -> str:
        return "is in MIG mode and cannot be used whole" if mig else ""

    def _unseen(self, row: Row, name: str) -> Row:
        if any(self._machine.probe(path) == DENIED for path in row.needs):
            return row._replace(
                fault=f"is {name}, which the device cgroup hides from this process", may_work=True
            )
        faults = self._inventory["faults"]
        fault = f"is {name}, which the driver does not show" + (f" ({faults[0]})" if faults else "")
        return row._replace(fault=fault, may_work=self._inventory.get("timed_out", False), is_unanswered=True)


def _and(numbers: Iterable[int]) -> str:
    *most, last = map(str, sorted(numbers))
    return f"{', '.join(most)} and {last}"
