"""Controls a node's stand-in driver (nvml/): its hardware, device files, faults and call log."""

import contextlib
import os
import shutil
import stat
import subprocess
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

from .cards import CARDS
from .hardware import Ci, Gpu, Ids, Slice, cap_minor, ids_by_place

DIRECTORY = "/var/lib/nvidia-standin"
CAPABILITIES = "/proc/driver/nvidia/capabilities"
HANG = -1
FIRST_WITH_IMEX = 550
WATCH = """\
import sys, pynvml
pynvml.nvmlInit()
print(pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByUUID(sys.argv[1])), flush=True)
sys.stdin.read()
"""


class Nvml(IntEnum):
    UNINITIALIZED = 1
    INVALID_ARGUMENT = 2
    NOT_SUPPORTED = 3
    NO_PERMISSION = 4
    NOT_FOUND = 6
    INSUFFICIENT_SIZE = 7
    DRIVER_NOT_LOADED = 9
    FUNCTION_NOT_FOUND = 13
    GPU_IS_LOST = 15
    RESET_REQUIRED = 16
    LIB_RM_VERSION_MISMATCH = 18
    IN_USE = 19
    INSUFFICIENT_RESOURCES = 23
    UNKNOWN = 999


class Call(NamedTuple):
    function: str
    pid: int
    uid: int


class Driver:
    """A denied device vanishes and the rest move up (`hiding="renumber"`), or gives "no_permission"."""

    def __init__(self, node, hardware, hiding="renumber"):
        self._node = node
        self._at_boot = hardware
        self._renumbers = {"renumber": True, "no_permission": False}[hiding]
        self._generation = 0
        self._ids = {}
        self._store(hardware, loaded=bool(hardware.gpus))
        node.mkdir(f"{DIRECTORY}/users")
        node.path(f"{DIRECTORY}/users").chmod(0o1777)
        node.write(f"{DIRECTORY}/open-instances", "", 0o444)
        self.log_calls()
        if hardware.gpus:
            self._mknod("/dev/nvidiactl", 195, 255, 0o666)
            for gpu in hardware.gpus:
                self._mknod(f"/dev/nvidia{gpu.minor}", 195, gpu.minor, 0o666)
            self.make_caps()
            majors = f"195 nvidia\n195 nvidiactl\n{hardware.caps_major} nvidia-caps\n\nBlock"
            node.write(f"{DIRECTORY}/devices", node.read("/proc/devices").replace("\nBlock", majors), 0o444)
            node.run(["mount", "--bind", f"{DIRECTORY}/devices", "/proc/devices"], check=True)

    @property
    def hardware(self):
        """As it is now, with changes made through NVML."""
        return replace(self._at_boot, gpus=parse_state(self._node.read(f"{DIRECTORY}/state")))

    def destroy(self, minor, gi):
        """Destroy a GPU instance. Its cap files linger, as real ones do."""
        self._change(minor, [instance for instance in self.hardware.gpu(minor).slices if instance.gi != gi])

    def create(self, minor, *slices, caps=True):
        self._change(minor, [*self.hardware.gpu(minor).slices, *slices])
        if caps:
            self.make_caps()

    def recreate(self, minor, gi):
        """Destroy a GPU instance and make it again under the same ids. Returns its new UUID."""
        (old,) = (instance for instance in self.hardware.gpu(minor).slices if instance.gi == gi)
        self.destroy(minor, gi)
        self.create(minor, replace(old, uuid=None, cis=[replace(ci, uuid=None) for ci in old.cis]))
        return next(d.uuid for d in self.hardware.devices if (d.minor, d.gi) == (minor, gi))

    def reboot(self, keep_mode=True):
        """Lose all instances and cap files; Ampere keeps the MIG mode, Hopper does not."""
        gpus = [replace(gpu, slices=(), mig=gpu.mig and keep_mode) for gpu in self.hardware.gpus]
        self._node.remove("/dev/nvidia-caps")
        self._store(replace(self._at_boot, gpus=gpus))

    def replace(self, hardware):
        """Other modes, slices or minors, among the device files that the node has."""
        self._store(hardware)

    def reset_gpus(self):
        """As `nvidia-smi -r`: instances go, and a pending MIG mode takes hold."""
        lines = map(str.split, self._node.read(f"{DIRECTORY}/state").splitlines())
        pending = {int(line[1]): line[5] == "1" for line in lines if line[0] == "gpu"}
        gpus = [replace(gpu, slices=(), mig=pending[gpu.minor]) for gpu in self.hardware.gpus]
        self._store(replace(self._at_boot, gpus=gpus))

    def unload(self):
        """No kernel module: no procfs entries, and NVML says DRIVER_NOT_LOADED. Device files stay."""
        self._store(self.hardware, loaded=False)
        self._node.remove("/proc/driver/nvidia", "/proc/driver/nvidia-caps")

    def load(self):
        self._store(self.hardware)

    def make_caps(self):
        """Make the missing cap files, as running nvidia-smi does."""
        minors = [1, 2, *([4323] if int(self._at_boot.driver.split(".")[0]) >= FIRST_WITH_IMEX else [])]
        for gpu in self.hardware.gpus:
            for instance in gpu.slices:
                minors += [
                    cap_minor(gpu.minor, instance.gi, ci) for ci in (None, *(c.id for c in instance.cis))
                ]
        self._node.mkdir("/dev/nvidia-caps")
        for minor in minors:
            mode = 0o400 if minor in (1, 4323) else 0o444
            self._mknod(f"/dev/nvidia-caps/nvidia-cap{minor}", self._at_boot.caps_major, minor, mode)

    @contextlib.contextmanager
    def process_on(self, uuid, memory_mib=100, kind="C", **options):
        """A real process, outside any job, that uses a device until the block ends. Gives its pid."""
        command = ["use-gpu", uuid, memory_mib, kind, "sh", "-c", "echo $$; exec cat"]
        with self._node.spawn(command, stdin=subprocess.PIPE, **options) as process:
            yield int(process.stdout.readline() or process.stderr.read())

    @contextlib.contextmanager
    def watcher_of(self, uuid):
        """A monitor such as DCGM: it has a slice open until the block ends, and no list shows it."""
        command = ["/opt/mig/bin/python", "-c", WATCH, uuid]
        with self._node.spawn(command, stdin=subprocess.PIPE) as process:
            assert process.stdout.readline(), process.stderr.read()
            yield

    def fail(self, function="*", error=Nvml.UNKNOWN, nth=0, gpu=-1):
        """Make a function (named without _v2 and the like; "*" for all) return an error.

        `gpu` limits that to one minor, and `nth` to the n-th such call of each process, from 1.
        """
        faults = self._node.read(f"{DIRECTORY}/faults", missing="")
        self._node.write(f"{DIRECTORY}/faults", f"{faults}{function} {int(error)} {nth} {gpu}\n")

    def fail_once(self, function="*", error=Nvml.UNKNOWN, nth=1):
        """As `fail`, but `nth` counts the calls of all processes together. One such fault at a time."""
        self._node.write(f"{DIRECTORY}/tally", "", 0o666)
        self.fail(function, error, -nth)

    def hang(self, function="*", nth=0, gpu=-1):
        """As `fail`, but the call blocks, deaf to all signals but SIGKILL, until `heal`."""
        self.fail(function, HANG, nth, gpu)

    def mismatch_library(self):
        self.fail("nvmlInit", Nvml.LIB_RM_VERSION_MISMATCH)

    def lose_gpu(self, minor):
        self.fail("*", Nvml.GPU_IS_LOST, gpu=minor)

    def heal(self):
        self._node.remove(f"{DIRECTORY}/faults")

    def log_calls(self, on=True):
        """Start an empty call log, or keep none."""
        if on:
            self._node.write(f"{DIRECTORY}/calls", "", 0o666)
        else:
            self._node.remove(f"{DIRECTORY}/calls")

    @property
    def calls(self):
        lines = map(str.split, self._node.read(f"{DIRECTORY}/calls").splitlines())
        return [Call(function, int(pid), int(uid)) for function, pid, uid, _ in lines]

    @property
    def gpus_asked(self):
        """The minors of the GPUs that the logged calls were about."""
        return {int(line.split()[3]) for line in self._node.read(f"{DIRECTORY}/calls").splitlines()} - {-1}

    @property
    def initialisations(self):
        return sum(call.function == "nvmlInit" for call in self.calls)

    def _change(self, minor, slices):
        self._generation += 1
        gpus = [replace(g, slices=slices, mig=True) if g.minor == minor else g for g in self.hardware.gpus]
        self._store(replace(self._at_boot, gpus=gpus, seed=f"generation {self._generation}"))

    def _store(self, hardware, loaded=True):
        self._remove_old_entries(hardware)
        lines = [
            ("driver", hardware.driver, *map(int, (loaded, self._renumbers, hardware.profiles_need_mig)))
        ]
        lines += [line for gpu in hardware.gpus for line in _lines(gpu, self._ids_of(gpu))]
        self._node.write(f"{DIRECTORY}/state", "".join(" ".join(map(str, line)) + "\n" for line in lines))
        self._node.run(["sync-procfs"], check=True)

    def _remove_old_entries(self, hardware):
        """An instance that takes another's ids gets procfs entries of its own."""
        for old in parse_state(self._node.read(f"{DIRECTORY}/state", missing="")):
            new = next((gpu for gpu in hardware.gpus if (gpu.minor, gpu.uuid) == (old.minor, old.uuid)), None)
            kept = (
                [(instance.gi, instance.profile, list(instance.cis)) for instance in new.slices]
                if new
                else []
            )
            gone = [
                f"{CAPABILITIES}/gpu{old.minor}/mig/gi{instance.gi}"
                for instance in old.slices
                if (instance.gi, instance.profile, instance.cis) not in kept
            ]
            if not new:
                gone += [f"{CAPABILITIES}/gpu{old.minor}", f"/proc/driver/nvidia/gpus/{old.bus_id}"]
            for path in gone:
                shutil.rmtree(self._node.path(path), ignore_errors=True)

    def _ids_of(self, gpu):
        """Size -> the ids of its placements. A card keeps the id that a test gives a slice, at that place."""
        usual = {profile.size: ids_by_place(gpu, profile) for profile in gpu.card.profiles}
        by_size = self._ids.setdefault((gpu.uuid, gpu.card, gpu.ids), usual)
        for instance in gpu.slices:
            size = gpu.card.profile(instance.profile).size
            ids, place = by_size[size], instance.start // size
            if instance.gi in ids:
                ids[ids.index(instance.gi)], ids[place] = ids[place], instance.gi
        return by_size

    def _mknod(self, path, major, minor, mode):
        file = self._node.path(path)
        if not file.exists():
            os.mknod(file, stat.S_IFCHR, os.makedev(major, minor))
            file.chmod(mode)


def _mask(numbers):
    return sum(1 << number for number in numbers)


def _lines(gpu, ids):
    mig, card, cpus = int(gpu.mig), gpu.card, (gpu.cpus[0], gpu.cpus[-1])
    yield (
        "gpu",
        gpu.minor,
        gpu.uuid,
        gpu.bus_id,
        mig,
        mig,
        _mask(gpu.holes),
        *cpus,
        card.memory_mb,
        gpu.ids.value,
        card.model,
    )
    for p in card.profiles:
        places = p.size, _mask(p.starts), "".join(f"{gi:x}" for gi in ids[p.size])
        yield "profile", p.id, p.name, p.compute, p.memory_mb, p.multiprocessors, *places
    for instance in gpu.slices:
        yield "gi", instance.gi, card.profile(instance.profile).id, instance.start
        for ci in instance.cis:
            yield "ci", ci.id, ci.compute, ci.uuid


def parse_state(text):
    gpus = []
    for kind, *fields in map(str.split, text.splitlines()):
        if kind == "gpu":
            minor, uuid, bus_id, mig, _, mask, first, last, _, ids, *model = fields
            holes = [place for place in range(8) if int(mask) >> place & 1]
            cpus = range(int(first), int(last) + 1)
            card = CARDS[" ".join(model)]
            gpus.append(Gpu(int(minor), [], card, mig == "1", uuid, bus_id, holes, cpus, Ids(ids)))
        elif kind == "gi":
            gi, profile_id, start = map(int, fields)
            (name,) = (profile.name for profile in gpus[-1].card.profiles if profile.id == profile_id)
            gpus[-1].slices.append(Slice(name, gi, start=start, cis=[]))
        elif kind == "ci":
            gpus[-1].slices[-1].cis.append(Ci(int(fields[1]), int(fields[0]), fields[2]))
    return gpus
