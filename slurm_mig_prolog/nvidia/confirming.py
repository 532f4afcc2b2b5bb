"""Asking the driver about a few known devices. A walk of all slices takes seconds on a large node."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Optional

from .inventory import instance_ids, mig_is_on
from .nvml import Nvml, with_driver

# UUID, GI, CI and profile. A whole GPU has only the first.
Known = tuple[str, Optional[int], Optional[int], str]


def are_unchanged(devices: Iterable[Known], timeout: float) -> bool:
    """Live only. False if one is gone, or the driver cannot find it by its UUID."""
    return with_driver(lambda nvml: all(_is_unchanged(nvml, *device) for device in devices), timeout)


def _is_unchanged(nvml: Nvml, uuid: str, gi: int | None, ci: int | None, profile: str) -> bool:
    try:
        device = nvml.nvmlDeviceGetHandleByUUID(uuid)
        if gi is None:
            return not mig_is_on(nvml, device)
        # A UUID can come back for another profile. Old drivers name none.
        named = nvml.nvmlDeviceGetName(device).partition(" MIG ")[2]
        return instance_ids(nvml, device) == (gi, ci) and named in ("", profile)
    except nvml.NVMLError:
        return False
