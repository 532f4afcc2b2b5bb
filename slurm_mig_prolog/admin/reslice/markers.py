"""What one run must tell the next, and neither Slurm nor the hardware can. A reboot loses it."""

from __future__ import annotations

from ...system import files
from ...system.machine import read_text


class Marker:
    def __init__(self, name: str) -> None:
        self._path = f"{files.RUN_DIR}/reslice.{name}"

    def read(self) -> str | None:
        try:
            return read_text(self._path)
        except FileNotFoundError:
            return None

    def write(self, text: str = "") -> None:
        files.write_atomically(self._path, text, durable=False)

    def remove(self) -> None:
        files.remove(self._path)


# The node's drain is ours.
DRAINED = Marker("drained")
# slurmctld has the devices in their old order. Holds its start time, once slurmd has the new order.
REORDERED = Marker("reordered")
