"""The devices that CUDA opens for this process, from the driver's own libcuda."""

from __future__ import annotations

import ctypes
import uuid

from ..errors import Problem
from ..system.child import in_child

_NO_DEVICE = 100


def opened_devices(timeout: float) -> list[str] | None:
    """Their UUIDs, without "MIG-" or "GPU-". None if libcuda is missing or too old."""
    return in_child(_ask, timeout, "CUDA")


def _ask() -> list[str] | None:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
        # From CUDA 11.4. The older cuDeviceGetUuid names a slice's parent GPU.
        get_uuid = cuda.cuDeviceGetUuid_v2
    except (OSError, AttributeError):
        return None
    status = cuda.cuInit(0)
    if status == _NO_DEVICE:
        return []
    _check("cuInit", status)
    count, device, found = ctypes.c_int(), ctypes.c_int(), []
    _check("cuDeviceGetCount", cuda.cuDeviceGetCount(ctypes.byref(count)))
    for ordinal in range(count.value):
        raw = ctypes.create_string_buffer(16)
        _check("cuDeviceGet", cuda.cuDeviceGet(ctypes.byref(device), ordinal))
        _check("cuDeviceGetUuid_v2", get_uuid(raw, device))
        found.append(str(uuid.UUID(bytes=raw.raw)))
    return found


def _check(function: str, status: int) -> None:
    if status:
        raise Problem(f"{function} failed with CUDA error {status}")
