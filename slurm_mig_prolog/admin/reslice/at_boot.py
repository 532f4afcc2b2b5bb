"""What makes a node's slices when it boots."""

from __future__ import annotations

import glob
import os
import re

from ...system.machine import text_or_empty

LAYOUT_UNIT = "mig-resolve-layout"

_ENABLED_UNITS = "/etc/systemd/system/*.wants"
_STARTED_AT_BOOT = (f"{_ENABLED_UNITS}/*.service", "/etc/rc.local", "/etc/rc.d/rc.local", "/etc/cron.d/*")
_MAKES_SLICES = re.compile(r"^[^#\n]*(nvidia-mig-parted|/nvidia-mig-manager/|nvidia-smi +mig )", re.MULTILINE)


def is_enabled(unit: str) -> bool:
    return bool(glob.glob(f"{_ENABLED_UNITS}/{unit}.service"))


def other_maker_of_slices() -> str | None:
    """The name of a unit or script that does. We do not follow the scripts that those call."""
    for path in sorted(path for pattern in _STARTED_AT_BOOT for path in glob.glob(pattern)):
        if _MAKES_SLICES.search(text_or_empty(path)):
            return os.path.basename(path)
    return None
