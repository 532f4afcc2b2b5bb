"""The checks that destroy and create slices. Each starts on an empty GPU."""

import os
import subprocess
import sys
import time

import cuda_program
import gpus
import pynvml
from checks_read_only import cap_fields
from cuda_program import NO_DEVICE, as_cuda_shows, opens
from report import Check
from spare_gpu import describe

from slurm_mig_prolog.nvidia import caps, procfs

# As a monitoring daemon does: look a slice up, ask about it, and stay.
WATCH_SLICE = """
import sys, pynvml
pynvml.nvmlInit()
print(pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByUUID(sys.argv[1])).total, flush=True)
sys.stdin.read()
"""
# As slurmd does under AutoDetect=nvml, from 24.11: list the slices, and stay.
LIST_SLICES = """
import sys, gpus, pynvml
pynvml.nvmlInit()
print(len(gpus.all_slices()), flush=True)
sys.stdin.read()
"""
# Reaches every instance of a GPU, as our Epilog does before it destroys one.
REACH_INSTANCES = """
import sys, gpus, pynvml, spare_gpu
pynvml.nvmlInit()
gpu = pynvml.nvmlDeviceGetHandleByUUID(sys.argv[1])
sys.exit(gpus.error_of(spare_gpu.layout_of, gpu, gpus.profiles(gpu)))
"""


class SpareCheck(Check):
    spare = None  # the SpareGpu, once the command line has named it

    def setUp(self):
        self.spare.clear()
        self.profiles = [profile for profile in self.spare.profiles if profile.kind in gpus.PLAIN_KINDS]
        self.smallest = self.profiles[0]

    def create_smallest(self, count=None):
        return [self.spare.create(self.smallest, start) for start in self.smallest.starts[:count]]

    def keep_busy(self, device):
        self.needs(cuda_program.is_installed(), "libcuda.so.1 of CUDA 11.4 or later")
        program = self.spare.keep_busy(device)
        self.assertEqual(program.result, as_cuda_shows(device))
        return program


def entries(device):
    """(procfs entry, cap file) of the GPU instance and of the compute instance."""
    addresses = [(device.minor, device.gi, ci) for ci in (None, device.ci)]
    return [(procfs.access_file(*address), caps.cap_path(*address)) for address in addresses]


def remove_files(device, for_good):
    """If `for_good`, also forbid NVML and nvidia-modprobe to make them again."""
    for entry, file in entries(device):
        if for_good:
            with open(entry, "a") as opened:
                opened.write("DeviceFileModify: 0\n")
        os.remove(file)


def reach_in_a_new_process(gpu_uuid):
    """NVML's error code. This process may have the instances open from before."""
    with python(REACH_INSTANCES, gpu_uuid) as program:
        return program.wait()


def python(code, *arguments):
    env = dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", code, *arguments], env=env, **pipes)


class Creating(SpareCheck):
    """Creating slices"""

    def test_procfs_entries_come_and_go_with_a_slice(self):
        (device,) = self.create_smallest(1)
        for entry, file in entries(device):
            minor = os.minor(os.stat(file).st_rdev)
            self.assertEqual(cap_fields(entry), {"Minor": minor, "Mode": 0o444, "Modify": 1})
        self.spare.destroy(device)
        self.assertEqual([entry for entry, _ in entries(device) if os.path.exists(entry)], [])

    def test_a_slice_that_is_made_again_has_a_new_change_time(self):
        (old,) = self.create_smallest(1)
        before = {os.stat(entry).st_ctime_ns for entry, _ in entries(old)}
        self.spare.destroy(old)
        time.sleep(0.05)  # Longer than a tick of the kernel's clock.
        (new,) = self.create_smallest(1)
        self.note(f"its UUID is {'the same' if new.uuid == old.uuid else 'new'}")
        self.assertEqual(new.gi, old.gi)
        self.assertEqual(before & {os.stat(entry).st_ctime_ns for entry, _ in entries(new)}, set())

    def test_instance_ids_follow_the_placement_or_the_order_of_creation(self):
        forwards = [device.gi for device in self.create_smallest()]
        self.spare.clear()
        backwards = [self.spare.create(self.smallest, start).gi for start in reversed(self.smallest.starts)]
        self.note(f"created from left to right: {forwards}")
        self.note(f"created from right to left: {backwards}")
        self.assertIn(forwards, (backwards, backwards[::-1]))
        self.note(f"they follow the {'order of creation' if forwards == backwards else 'placement'}")

    def test_a_plain_profile_fits_once_for_each_of_its_placements(self):
        for profile in self.profiles:
            self.spare.clear()
            for start in profile.starts:
                self.spare.create(profile, start)
            if profile.count != len(profile.starts):
                self.note(f"{len(profile.starts)} of {profile.name} fit, but the driver says {profile.count}")

    def test_a_placement_that_is_taken_is_refused(self):
        self.create_smallest(1)
        error = gpus.error_of(self.spare.create, self.smallest, self.smallest.starts[0])
        self.assertEqual(error, pynvml.NVML_ERROR_INSUFFICIENT_RESOURCES)

    def test_any_free_placement_can_be_used_beside_a_busy_slice(self):
        placements = [(profile, start) for profile in self.profiles for start in profile.starts]
        refused = []
        for busy, busy_start in placements:
            self.spare.clear()
            self.keep_busy(self.spare.create(busy, busy_start))
            for profile, start in placements:
                if profile.covers(start).isdisjoint(busy.covers(busy_start)):
                    try:
                        self.spare.destroy(self.spare.create(profile, start))
                    except pynvml.NVMLError_InsufficientResources:
                        refused.append(f"{profile.name} at {start} beside {busy.name} at {busy_start}")
        self.assertFalse(refused, "\n" + "\n".join(refused))

    def test_a_gap_between_busy_slices_can_be_filled_again(self):
        devices = self.create_smallest()
        programs = [self.keep_busy(device) for device in devices]
        for start, device, program in zip(self.smallest.starts, devices, programs):
            program.end()
            self.spare.destroy(device)
            self.keep_busy(self.spare.create(self.smallest, start))


class Destroying(SpareCheck):
    """Destroying slices"""

    def test_a_slice_cannot_be_destroyed_until_its_process_ends(self):
        (device,) = self.create_smallest(1)
        program = self.keep_busy(device)
        self.assertEqual(gpus.process_ids(device.handle), [program.pid])
        self.assertEqual(gpus.error_of(self.spare.destroy, device), pynvml.NVML_ERROR_IN_USE)
        program.end()
        self.spare.destroy(device)

    def test_a_program_that_has_only_listed_a_slice_does_not_block_its_destruction(self):
        (device,) = self.create_smallest(1)
        with python(LIST_SLICES) as lister:
            self.assertTrue(lister.stdout.readline(), "the program could not list the slices")
            self.spare.destroy(device)

    def test_a_program_that_watches_a_slice_blocks_its_destruction_at_most_until_it_ends(self):
        (device,) = self.create_smallest(1)
        with python(WATCH_SLICE, device.uuid) as watcher:
            self.assertTrue(watcher.stdout.readline(), "the program could not look the slice up")
            error = gpus.error_of(self.spare.destroy, device)
        self.assertIn(error, (pynvml.NVML_SUCCESS, pynvml.NVML_ERROR_IN_USE))
        self.note("it blocked the destruction" if error else "it did not block the destruction")
        if error:
            self.spare.destroy(device)

    def test_the_UUID_of_a_destroyed_slice_opens_nothing(self):
        gone, neighbour = self.create_smallest(2)
        self.keep_busy(neighbour)
        self.spare.destroy(gone)
        self.assertEqual(opens(gone.uuid), NO_DEVICE)


class Reaching(SpareCheck):
    """Reaching a slice through its cap files"""

    def test_NVML_makes_missing_cap_files_for_root(self):
        (device,) = self.create_smallest(1)
        remove_files(device, for_good=False)
        self.assertEqual(reach_in_a_new_process(self.spare.uuid), pynvml.NVML_SUCCESS)
        self.assertEqual([file for _, file in entries(device) if not os.path.exists(file)], [])

    def test_under_DeviceFileModify_0_root_needs_files_that_are_made_by_hand(self):
        (device,) = self.create_smallest(1)
        remove_files(device, for_good=True)
        error = reach_in_a_new_process(self.spare.uuid)
        self.note(f"without them, NVML's error code is {error}")
        self.assertEqual([file for _, file in entries(device) if os.path.exists(file)], [])
        self.spare.make_cap_files(device.gi, [device.ci])
        self.assertEqual(reach_in_a_new_process(self.spare.uuid), pynvml.NVML_SUCCESS)
        self.spare.destroy(device)

    def test_a_new_slice_does_not_inherit_DeviceFileModify(self):
        (old,) = self.create_smallest(1)
        remove_files(old, for_good=True)
        self.spare.clear()
        (new,) = self.create_smallest(1)
        self.assertEqual([cap_fields(entry)["Modify"] for entry, _ in entries(new)], [1, 1])


class Afterwards(Check):
    """Afterwards"""

    def the_layout_is_restored(self):
        spare = SpareCheck.spare
        try:
            spare.restore()
            self.assertEqual(spare.layout(), spare.first_layout)
        except Exception:
            self.note(f"Make this layout again before you resume the node:{describe(spare.first_layout)}")
            raise
        if describe(spare.layout()) != describe(spare.first_layout):
            self.note(f'The ids have changed, so run "mig-resolve check":{describe(spare.layout())}')
