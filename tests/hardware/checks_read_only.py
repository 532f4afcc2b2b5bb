"""The checks that change nothing. They are safe beside running jobs: CUDA starts, but makes no context."""

import json
import os
import re
import stat
import subprocess
import sys
import time
from pathlib import Path

import cuda_program
import gpus
import pynvml
from cuda_program import INVALID_DEVICE, NO_DEVICE, as_cuda_shows, opens
from report import Check

from slurm_mig_prolog.nvidia import caps, procfs
from slurm_mig_prolog.system.machine import Machine

CAPABILITIES = Path(procfs.CAPABILITIES)
UNKNOWN_UUID = "GPU-00000000-0000-0000-0000-000000000000"
# From NVIDIA's MIG user guide. Kind of profile -> its starts and its size.
SEVEN_SLICE_PLACEMENTS = {
    0: ((0, 1, 2, 3, 4, 5, 6), 1),
    1: ((0, 2, 4), 2),
    2: ((0, 4), 4),
    3: ((0,), 4),
    4: ((0,), 8),
}
# In a process of its own, as the product forks before it starts NVML.
READ_INVENTORY = """
import json
from slurm_mig_prolog.nvidia.inventory import read_inventory
from slurm_mig_prolog.system.machine import Machine
print(json.dumps(read_inventory(Machine(), 120)))
"""


def cap_fields(entry):
    return {key: int(value) for key, value in re.findall(r"DeviceFile(\w+): (\d+)", Path(entry).read_text())}


class Files(Check):
    """Files in /proc and /dev"""

    def test_cap_minors_follow_our_formula(self):
        table = Path("/proc/driver/nvidia-caps/mig-minors").read_text()
        rows = re.findall(r"^gpu(\d+)/gi(\d+)(?:/ci(\d+))?/access (\d+)$", table, re.MULTILINE)
        for gpu, gi, ci, minor in rows:
            self.assertEqual(caps.cap_address(int(minor)), (int(gpu), int(gi), int(ci) if ci else None))
        self.assertEqual(len(rows), 32 * 15 * 9)

    def test_no_other_cap_has_the_minor_of_a_slice(self):
        entries = [
            entry for entry in [*CAPABILITIES.glob("*"), *CAPABILITIES.glob("mig/*")] if entry.is_file()
        ]
        minors = {entry.name: cap_fields(entry)["Minor"] for entry in sorted(entries)}
        self.note(", ".join(f"{name} {minor}" for name, minor in minors.items()))
        self.assertEqual((minors["config"], minors["monitor"]), (1, 2))
        self.assertEqual([name for name, minor in minors.items() if caps.cap_address(minor)], [])

    def test_device_files_have_the_numbers_in_their_names(self):
        expected = {caps.gpu_path(gpu.minor): (caps.GPU_MAJOR, gpu.minor) for gpu in gpus.all_gpus()}
        major = caps.caps_major(Machine())
        self.assertIsNotNone(major, "/proc/devices has no nvidia-caps")
        for file in Path(caps.DIRECTORY).glob("nvidia-cap*"):
            expected[file] = (major, int(file.name.removeprefix("nvidia-cap")))
        for file, numbers in expected.items():
            status = os.stat(file)
            self.assertTrue(stat.S_ISCHR(status.st_mode), file)
            self.assertEqual((os.major(status.st_rdev), os.minor(status.st_rdev)), numbers, file)

    def test_procfs_and_NVML_give_each_GPU_the_same_minor(self):
        minors = {}
        for file in Path("/proc/driver/nvidia/gpus").glob("*/information"):
            fields = dict(re.findall(r"^(.+?):\s*(.*)$", file.read_text(), re.MULTILINE))
            minors[fields.get("GPU UUID")] = int(fields["Device Minor"])
        for gpu in gpus.all_gpus():
            self.assertEqual(minors.get(gpu.uuid), gpu.minor)

    def test_procfs_has_an_entry_for_each_slice(self):
        for device in self.needs(gpus.all_slices(), "a slice"):
            for ci in (None, device.ci):
                entry = procfs.access_file(device.minor, device.gi, ci)
                self.assertEqual(cap_fields(entry)["Minor"], caps.cap_minor(device.minor, device.gi, ci))

    def test_reading_a_procfs_entry_keeps_its_change_time(self):
        entry = CAPABILITIES / "mig/monitor"
        before = entry.stat().st_ctime_ns
        time.sleep(0.05)  # Longer than a tick of the kernel's clock.
        entry.read_text()
        self.assertEqual(entry.stat().st_ctime_ns, before)


class Nvml(Check):
    """NVML"""

    def test_we_find_every_GPU_and_slice(self):
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        found = json.loads(subprocess.check_output([sys.executable, "-B", "-c", READ_INVENTORY], env=env))
        self.assertEqual(found["faults"], [])
        self.assertEqual(
            {gpu["uuid"]: [(part["gi"], part["ci"]) for part in gpu["slices"]] for gpu in found["gpus"]},
            {gpu.uuid: [(device.gi, device.ci) for device in gpu.slices] for gpu in gpus.all_gpus()},
        )

    def test_a_GPU_with_MIG_off_has_no_slices(self):
        for gpu in self.needs([gpu for gpu in gpus.all_gpus() if gpu.mig is False], "a GPU with MIG off"):
            self.assertEqual(pynvml.nvmlDeviceGetMaxMigDeviceCount(gpu.handle), 0)
            error = gpus.error_of(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, gpu.handle, 0)
            self.assertEqual(error, pynvml.NVML_ERROR_NOT_FOUND)

    def test_each_slice_has_a_UUID_of_its_own(self):
        self.needs(gpus.driver_branch() >= 470, "driver 470")
        uuids = [device.uuid for device in self.needs(gpus.all_slices(), "a slice")]
        self.assertEqual(len(set(uuids)), len(uuids))
        for uuid in uuids:
            self.assertRegex(uuid, r"^MIG-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")

    def test_the_name_of_a_slice_ends_with_its_profile(self):
        for device in self.needs(gpus.all_slices(), "a slice"):
            self.assertRegex(pynvml.nvmlDeviceGetName(device.handle), r" MIG (\dc\.)?\dg\.\d+gb([+-]\S+)?$")

    def test_each_device_lists_its_processes(self):
        devices = [device for gpu in gpus.all_gpus() for device in (gpu.slices if gpu.mig else [gpu])]
        for device in self.needs(devices, "a slice or a whole GPU"):
            self.assertEqual(gpus.error_of(gpus.process_ids, device.handle), pynvml.NVML_SUCCESS)

    def test_placements_are_those_of_the_MIG_user_guide(self):
        self.needs(os.geteuid() == 0, "root")
        cards = {(gpu.model, gpu.mig): gpu for gpu in gpus.all_gpus() if gpu.mig is not None}
        compared = False
        for gpu in cards.values():
            profiles = gpus.profiles(gpu.handle)
            self.note(_profile_table(gpu, profiles))
            if any(profile.compute_slices == 7 for profile in profiles):
                compared = True
                found = {p.kind: (p.starts, p.size) for p in profiles if p.kind in SEVEN_SLICE_PLACEMENTS}
                self.assertEqual(found, SEVEN_SLICE_PLACEMENTS)
        self.needs(compared, "a GPU that lists a 7g profile")


def _profile_table(gpu, profiles):
    lines = [f"{gpu.model} with MIG {'on' if gpu.mig else 'off'}"]
    lines.append("kind name           id count  SMs     MiB  starts:size" if profiles else "no profiles")
    for p in profiles:
        numbers = f"{p.id:3} {p.count:5} {p.multiprocessors:4} {p.memory_mib:7}"
        lines.append(f"{p.kind:4} {p.name:13} {numbers}  {','.join(map(str, p.starts))}:{p.size}")
    return "\n".join(lines)


class CudaWithWholeGpus(Check):
    """CUDA_VISIBLE_DEVICES with whole GPUs"""

    def setUp(self):
        self.needs(cuda_program.is_installed(), "libcuda.so.1 of CUDA 11.4 or later")
        self.gpu = self.needs([gpu for gpu in gpus.all_gpus() if not gpu.mig], "a GPU with MIG off")[-1]

    def test_a_UUID_opens_that_GPU(self):
        digits = self.gpu.uuid.removeprefix("GPU-")
        for value in (f"GPU-{digits}", f"GPU-{digits[:8]}", f"GPU-{digits.upper()}", f"GPU-{digits},"):
            self.assertEqual(opens(value), as_cuda_shows(self.gpu), value)

    def test_an_empty_value_opens_nothing(self):
        self.assertEqual(opens(""), NO_DEVICE)

    def test_a_number_past_the_last_device_opens_nothing(self):
        self.assertEqual(opens("99"), NO_DEVICE)

    def test_the_list_ends_at_an_entry_that_names_no_device(self):
        self.assertEqual(opens(f"{self.gpu.uuid},{UNKNOWN_UUID}"), as_cuda_shows(self.gpu))
        self.assertEqual(opens(f"{UNKNOWN_UUID},{self.gpu.uuid}"), NO_DEVICE)
        self.assertEqual(opens(f" {self.gpu.uuid}"), NO_DEVICE)

    def test_a_device_that_is_named_twice_is_an_error(self):
        self.assertEqual(opens(f"{self.gpu.uuid},{self.gpu.uuid}"), INVALID_DEVICE)


class CudaWithSlices(Check):
    """CUDA_VISIBLE_DEVICES with slices"""

    def setUp(self):
        self.needs(cuda_program.is_installed(), "libcuda.so.1 of CUDA 11.4 or later")
        self.slices = self.needs(gpus.all_slices(), "a slice")

    def test_a_UUID_opens_that_slice(self):
        for device in (self.slices[0], self.slices[-1]):
            self.assertEqual(opens(device.uuid), as_cuda_shows(device))

    def test_a_process_gets_several_slices_from_driver_570_on(self):
        first, last = self.slices[0], self.slices[-1]
        self.needs((first.minor, first.gi) != (last.minor, last.gi), "two GPU instances")
        expected = [first, last] if gpus.driver_branch() >= 570 else [first]
        self.assertEqual(opens(f"{first.uuid},{last.uuid}"), as_cuda_shows(*expected))
