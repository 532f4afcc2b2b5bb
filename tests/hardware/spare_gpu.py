"""A GPU whose slices the checks may destroy, and the layout that it must have again afterwards."""

from __future__ import annotations

import contextlib
import ctypes
import os
import stat
from dataclasses import dataclass, field
from pathlib import Path

import gpus
import pynvml
from cuda_program import CudaProgram

from slurm_mig_prolog.nvidia import caps, procfs
from slurm_mig_prolog.system.machine import Machine


class NotSpare(Exception):
    pass


@dataclass(frozen=True)
class ComputeInstance:
    profile_id: int
    start: int
    size: int
    id: int = field(compare=False)
    handle: object = field(compare=False, repr=False)


@dataclass(frozen=True)
class GpuInstance:
    profile: gpus.GiProfile
    start: int
    compute_instances: list[ComputeInstance]
    id: int = field(compare=False)
    handle: object = field(compare=False, repr=False)


def describe(layout):
    """With the instance ids."""
    return (
        "".join(
            f"\n  {gi.profile.name} at {gi.start}, GPU instance {gi.id}, compute instances: "
            + (", ".join(f"{ci.id} ({ci.size}c)" for ci in gi.compute_instances) or "none")
            for gi in layout
        )
        or " no slices"
    )


class SpareGpu:
    """Raises NotSpare unless the GPU is idle and has MIG on."""

    def __init__(self, uuid):
        if os.geteuid():
            raise NotSpare("--spare-gpu needs root")
        gpu = next((gpu for gpu in gpus.all_gpus() if gpu.uuid == uuid), None)
        if gpu is None:
            raise NotSpare(f'no GPU has the UUID {uuid!r}; "nvidia-smi -L" lists them')
        if not gpu.mig:
            raise NotSpare(f'GPU {gpu.minor} has MIG off; turn it on with "nvidia-smi -i {uuid} -mig 1"')
        if pids := [pid for device in gpu.slices for pid in gpus.process_ids(device.handle)]:
            raise NotSpare(f"GPU {gpu.minor} is in use by process {pids[0]}; drain the node, and wait")
        self.handle, self.minor, self.uuid = gpu.handle, gpu.minor, uuid
        self.profiles = gpus.profiles(gpu.handle)
        self.first_layout = self.layout()
        seen = {gi.id: sorted(ci.id for ci in gi.compute_instances) for gi in self.first_layout}
        if seen != {
            gi: cis for (minor, gi), cis in procfs.instances(Machine()).items() if minor == self.minor
        }:
            raise NotSpare(
                f"NVML and procfs list different slices on GPU {gpu.minor}; run this outside any job"
            )
        self._first_cap_files = {file: file.stat() for file in self._cap_files()}
        self._programs = []

    def layout(self):
        return layout_of(self.handle, self.profiles)

    def create(self, profile, start):
        """A GPU instance that one compute instance fills, with its cap files."""
        handle = self._create_gpu_instance(profile, start)
        largest = max(_compute_profiles(handle), key=lambda info: (info.sliceCount, info.multiprocessorCount))
        ci = pynvml.nvmlComputeInstanceGetInfo(
            pynvml.nvmlGpuInstanceCreateComputeInstance(handle, largest.id)
        )
        gi = pynvml.nvmlGpuInstanceGetInfo(handle)
        self.make_cap_files(gi.id, [ci.id])
        (device,) = (device for device in gpus.read_gpu(self.handle).slices if device.gi == gi.id)
        return device

    def destroy(self, device):
        _destroy(next(gi for gi in self.layout() if gi.id == device.gi))

    def keep_busy(self, device):
        """Start a CUDA program on a slice. It runs until its `end`, or until `clear`."""
        self._programs.append(CudaProgram(device.uuid, busy=True))
        return self._programs[-1]

    def clear(self):
        """No program, no slice, and the cap files as they were at first."""
        while self._programs:
            self._programs.pop().end()
        # Root too needs an instance's files to destroy it, so they go last.
        for (minor, gi), cis in procfs.instances(Machine()).items():
            if minor == self.minor:
                self.make_cap_files(gi, cis)
        for gi in self.layout():
            _destroy(gi)
        for file in self._cap_files():
            if first := self._first_cap_files.get(file):
                os.chown(file, first.st_uid, first.st_gid)
                file.chmod(stat.S_IMODE(first.st_mode))
            else:
                file.unlink()

    def restore(self):
        self.clear()
        # Where ids follow the order of creation, this order gives the old ones back.
        for gi in sorted(self.first_layout, key=lambda gi: gi.id):
            handle = self._create_gpu_instance(gi.profile, gi.start)
            for ci in sorted(gi.compute_instances, key=lambda ci: ci.id):
                _create_compute_instance(handle, ci)
        for gi in self.layout():
            self.make_cap_files(gi.id, [ci.id for ci in gi.compute_instances])

    def _create_gpu_instance(self, profile, start):
        place = pynvml.c_nvmlGpuInstancePlacement_t(start, profile.size)
        return pynvml.nvmlDeviceCreateGpuInstanceWithPlacement(self.handle, profile.id, ctypes.byref(place))

    def _cap_files(self):
        numbers = range(caps.cap_minor(self.minor, 0), caps.cap_minor(self.minor + 1, 0))
        return list(filter(Path.exists, (Path(caps.DIRECTORY, f"nvidia-cap{number}") for number in numbers)))

    def make_cap_files(self, gi, cis):
        if not os.path.isdir(caps.DIRECTORY):
            os.mkdir(caps.DIRECTORY)
            os.chmod(caps.DIRECTORY, 0o755)
        for ci in (None, *cis):
            path = caps.cap_path(self.minor, gi, ci)
            number = os.makedev(caps.caps_major(Machine()), caps.cap_minor(self.minor, gi, ci))
            with contextlib.suppress(FileExistsError):
                os.mknod(path, stat.S_IFCHR, number)
                os.chmod(path, 0o444)


def layout_of(gpu, profiles):
    found = []
    for profile in profiles:
        for handle in gpus.listed(
            pynvml.nvmlDeviceGetGpuInstances, gpu, profile.id, pynvml.c_nvmlGpuInstance_t
        ):
            info = pynvml.nvmlGpuInstanceGetInfo(handle)
            found.append(
                GpuInstance(profile, info.placement.start, _compute_instances(handle), info.id, handle)
            )
    return sorted(found, key=lambda gi: gi.start)


def _compute_profiles(gi):
    call = pynvml.nvmlGpuInstanceGetComputeInstanceProfileInfo
    engines = pynvml.NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED
    return {info.id: info for _, info in gpus.offered(lambda kind: call(gi, kind, engines, 1))}.values()


def _compute_instances(gi):
    found = []
    for profile in _compute_profiles(gi):
        call = pynvml.nvmlGpuInstanceGetComputeInstances
        for handle in gpus.listed(call, gi, profile.id, pynvml.c_nvmlComputeInstance_t):
            info = pynvml.nvmlComputeInstanceGetInfo(handle)
            found.append(
                ComputeInstance(profile.id, info.placement.start, info.placement.size, info.id, handle)
            )
    return sorted(found, key=lambda ci: ci.start)


def _create_compute_instance(gi, ci):
    place = pynvml.c_nvmlComputeInstancePlacement_t(ci.start, ci.size)
    try:
        pynvml.nvmlGpuInstanceCreateComputeInstanceWithPlacement(gi, ci.profile_id, ctypes.byref(place))
    except (pynvml.NVMLError_FunctionNotFound, pynvml.NVMLError_NotSupported):  # before driver 525
        pynvml.nvmlGpuInstanceCreateComputeInstance(gi, ci.profile_id)


def _destroy(gi):
    for ci in gi.compute_instances:
        pynvml.nvmlComputeInstanceDestroy(ci.handle)
    pynvml.nvmlGpuInstanceDestroy(gi.handle)
