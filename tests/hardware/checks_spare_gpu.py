"""The checks that destroy and create slices. Each starts on an empty GPU."""

import os
import shutil
import stat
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

NOBODY = 65534
# As a monitoring daemon does: look a slice up, ask about it, and stay.
WATCH_SLICE = """
import sys, pynvml
pynvml.nvmlInit()
print(pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByUUID(sys.argv[1])).total, flush=True)
sys.stdin.read()
"""


class SpareCheck(Check):
    spare = None  # the SpareGpu, once the command line has named it

    def setUp(self):
        self.spare.clear()
        self.profiles = [profile for profile in self.spare.profiles if profile.kind in gpus.PLAIN_KINDS]
        self.smallest = self.profiles[0]

    def create_smallest(self, count=None):
        return [self.spare.create(self.smallest, start) for start in self.smallest.starts[:count]]

    def keep_busy(self, device, uid=None):
        self.needs(cuda_program.is_installed(), "libcuda.so.1 of CUDA 11.4 or later")
        program = self.spare.keep_busy(device, uid)
        self.assertEqual(program.result, as_cuda_shows(device))
        return program


def entries(device):
    """(procfs entry, cap file) of the GPU instance and of the compute instance."""
    addresses = [(device.minor, device.gi, ci) for ci in (None, device.ci)]
    return [(procfs.access_file(*address), caps.cap_path(*address)) for address in addresses]


def give_to(uid, device, keep=True):
    """Let one user alone open a slice. With `keep`, tell nvidia-modprobe to leave its cap files alone."""
    for entry, file in entries(device):
        if keep:
            with open(entry, "a") as opened:
                opened.write("DeviceFileModify: 0\n")
        os.chown(file, uid, uid)
        os.chmod(file, 0o400)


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

    def test_a_program_that_only_watches_a_slice_does_not_block_its_destruction(self):
        (device,) = self.create_smallest(1)
        argv = [sys.executable, "-c", WATCH_SLICE, device.uuid]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as watcher:
            self.assertTrue(watcher.stdout.readline(), "the program could not look the slice up")
            self.spare.destroy(device)

    def test_the_UUID_of_a_destroyed_slice_opens_nothing(self):
        gone, neighbour = self.create_smallest(2)
        self.keep_busy(neighbour)
        self.spare.destroy(gone)
        self.assertEqual(opens(gone.uuid), NO_DEVICE)


class Owning(SpareCheck):
    """Cap files that belong to one user"""

    def test_CUDA_accepts_caps_with_mode_0400_beside_unreadable_ones(self):
        left, own, right = self.create_smallest(3)
        for uid, device in ((0, left), (NOBODY, own), (0, right)):
            give_to(uid, device)
        self.keep_busy(own, NOBODY)
        self.assertEqual(opens(self.spare.uuid, uid=NOBODY), as_cuda_shows(own))

    def test_CUDA_does_not_open_the_slice_of_another_user(self):
        own, other = self.create_smallest(2)
        give_to(NOBODY, own)
        give_to(0, other)
        self.keep_busy(own, NOBODY)
        self.assertEqual(opens(other.uuid, uid=NOBODY, busy=True), NO_DEVICE)

    def test_nvidia_modprobe_resets_a_cap_unless_DeviceFileModify_is_0(self):
        self.needs(shutil.which("nvidia-modprobe"), "nvidia-modprobe")
        for device, keep, expected in zip(
            self.create_smallest(2), (False, True), ((0, 0o444), (NOBODY, 0o400))
        ):
            give_to(NOBODY, device, keep)
            for entry, file in entries(device):
                subprocess.run(["nvidia-modprobe", "-f", entry], timeout=60)
                status = os.stat(file)
                self.assertEqual((status.st_uid, stat.S_IMODE(status.st_mode)), expected, file)

    def test_a_new_slice_does_not_inherit_DeviceFileModify(self):
        (old,) = self.create_smallest(1)
        give_to(NOBODY, old)
        self.spare.destroy(old)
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
