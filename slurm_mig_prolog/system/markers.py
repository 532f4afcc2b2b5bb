"""What one run must tell the next, and neither Slurm nor the hardware can. A reboot loses it."""

from __future__ import annotations

from . import files
from .machine import read_text


class Marker:
    def __init__(self, name: str) -> None:
        self._path = f"{files.RUN_DIR}/{name}"

    def read(self) -> str | None:
        try:
            return read_text(self._path)
        except FileNotFoundError:
            return None

    def exists(self) -> bool:
        return self.read() is not None

    def write(self, text: str = "") -> None:
        files.ensure_root_owned_dir(files.RUN_DIR)
        files.write_atomically(self._path, text, durable=False)

    def remove(self) -> None:
        files.remove(self._path)
