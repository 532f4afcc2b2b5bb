"""Making the files in /dev/nvidia-caps by nvidia-modprobe's rules, as neither the kernel nor udev does."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from typing import NamedTuple

from ..errors import Problem
from ..system import files
from ..system.machine import Machine
from . import caps, procfs


class CapChanges(NamedTuple):
    created: list[str]
    mended: list[str]  # had another number, mode or owner
    withheld: list[str]  # missing, and the driver was loaded with ModifyDeviceFiles=0


def make_cap_files(machine: Machine) -> CapChanges:
    """Files of instances that are gone stay: a running slurmd may still name them."""
    major = caps.caps_major(machine)
    if major is None:
        raise Problem("/proc/devices has no nvidia-caps", "load the NVIDIA driver first")
    sources = [f"{procfs.CAPABILITIES}/mig/{name}" for name in ("config", "monitor")]
    for (minor, gi), cis in procfs.instances(machine).items():
        sources += [procfs.access_file(minor, gi, ci) for ci in (None, *cis)]
    made = CapChanges([], [], [])
    for source in sources:
        try:
            _make(_fields(machine, source), major, made)
        except OSError as error:
            cure = "run this as root" if os.geteuid() else "fix that and run the command again"
            raise Problem(f"cannot make the files in {caps.DIRECTORY}: {error.strerror}", cure) from None
    return made


def _fields(machine: Machine, source: str) -> dict[str, int]:
    try:
        text = machine.read(source)
    except FileNotFoundError:
        return {}  # The instance has just been destroyed.
    return {key: int(value) for key, value in re.findall(r"^DeviceFile(\w+): *([0-9]+)$", text, re.MULTILINE)}


def _make(fields: dict[str, int], major: int, made: CapChanges) -> None:
    if "Minor" not in fields:
        return
    path = f"{caps.DIRECTORY}/nvidia-cap{fields['Minor']}"
    if fields.get("Modify", 1) != 1:
        if not os.path.exists(path):
            made.withheld.append(path)
        return
    _make_directory(made)
    number = os.makedev(major, fields["Minor"])
    mode, owner = fields.get("Mode", 0o400) & 0o777, (fields.get("UID", 0), fields.get("GID", 0))
    old = os.lstat(path) if os.path.lexists(path) else None
    if not old or (old.st_mode, old.st_rdev, (old.st_uid, old.st_gid)) != (
        stat.S_IFCHR | mode,
        number,
        owner,
    ):
        temporary = f"{caps.DIRECTORY}/.{os.getpid()}.tmp"
        files.remove(temporary)
        os.mknod(temporary, stat.S_IFCHR, number)
        try:
            os.chown(temporary, *owner)
            os.chmod(temporary, mode)
            os.replace(temporary, path)
        finally:
            files.remove(temporary)
        (made.mended if old else made.created).append(path)
    # systemd resolves a container's devices through these links, where the system has their directory.
    with contextlib.suppress(OSError):
        os.symlink(os.path.relpath(path, "/dev/char"), f"/dev/char/{major}:{fields['Minor']}")


def _make_directory(made: CapChanges) -> None:
    existed = os.path.isdir(caps.DIRECTORY)
    os.makedirs(caps.DIRECTORY, exist_ok=True)
    status = os.stat(caps.DIRECTORY)
    if (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) != (0o755, 0, 0):
        os.chown(caps.DIRECTORY, 0, 0)
        os.chmod(caps.DIRECTORY, 0o755)
        made.mended.extend([caps.DIRECTORY] * existed)
