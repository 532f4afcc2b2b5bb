"""The way into the driver: nvidia-ml-py, initialised in a child with a deadline."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, TypeVar

from ..errors import ASK_ADMIN, Problem
from ..system.child import in_child

Result = TypeVar("Result")
Nvml = Any  # the pynvml module, which has no types

_LIBRARY = "libnvidia-ml.so.1"
_LIBRARY_DIRECTORIES = ("/usr/lib64", f"/usr/lib/{os.uname().machine}-linux-gnu", "/usr/lib")
LIBRARY_PATHS = tuple(f"{directory}/{_LIBRARY}" for directory in _LIBRARY_DIRECTORIES)


def with_driver(work: Callable[[Nvml], Result], timeout: float) -> Result:
    """Return the plain data that work(pynvml) returns. Every failure becomes a Problem."""

    def session() -> Result:
        nvml = _initialised()
        try:
            return work(nvml)
        except nvml.NVMLError as error:
            raise Problem(f'the NVIDIA driver answered "{error}"') from None

    return in_child(session, timeout, "the NVIDIA driver")


def or_none(nvml: Nvml, call: Callable[[object], Any], handle: object) -> Any:
    """For a detail that binding does not need. Old drivers lack some, and a confined job is refused some."""
    try:
        return call(handle)
    except nvml.NVMLError:
        return None


def _initialised() -> Nvml:
    nvml = _import_pynvml()
    if os.environ.get("LD_LIBRARY_PATH"):
        _prefer_system_library()
    try:
        nvml.nvmlInit()
    except nvml.NVMLError as error:
        known = {
            nvml.NVML_ERROR_LIBRARY_NOT_FOUND: (f"{_LIBRARY} is not installed", "install the NVIDIA driver"),
            nvml.NVML_ERROR_DRIVER_NOT_LOADED: ("the NVIDIA driver is not loaded", 'run "modprobe nvidia"'),
            nvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
                "the NVIDIA driver and its library have different versions",
                "reboot the node",
            ),
        }
        cause, cure = known.get(error.value, (f'NVML failed to start with "{error}"', 'try "nvidia-smi -L"'))
        raise Problem(cause, ASK_ADMIN + cure) from None
    return nvml


def _import_pynvml() -> Nvml:
    try:
        import pynvml
    except ImportError:
        raise Problem("nvidia-ml-py is missing", "ask your admin to reinstall slurm-mig-prolog") from None
    return pynvml


def _prefer_system_library() -> None:
    """A job's LD_LIBRARY_PATH may lead to CUDA's stub. A library that is already loaded wins over it."""
    import ctypes

    for path in LIBRARY_PATHS:
        try:
            ctypes.CDLL(path)
        except OSError:
            continue
        return
