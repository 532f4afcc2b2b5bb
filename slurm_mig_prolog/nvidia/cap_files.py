"""Making the files in /dev/nvidia-caps by nvidia-modprobe's rules, as neither the kernel nor udev does."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ..errors import trying_to
from ..system import files
from ..system.machine import Machine
from . import caps, procfs


class CapFile(NamedTuple):
    """A device file as the driver wants it."""

    path: str
    device: int
    mode: int
    owner: tuple[int, int]
    may_change: bool  # False under DeviceFileModify: 0


class CapChanges(NamedTuple):
    created: list[str]
    mended: list[str]  # had another number, mode or owner
    withheld: list[str]  # missing, and the driver forbids making them


def cap_changes(machine: Machine) -> CapChanges:
    """What make_cap_files would do."""
    return _changes(list(_wanted_files(machine)))


def make_cap_files(machine: Machine) -> CapChanges:
    """Files of instances that are gone stay: a running slurmd may still name them."""
    wanted = list(_wanted_files(machine))
    cure = "run this as root" if os.geteuid() else "fix that and run the command again"
    with trying_to(f"make the files in {caps.DIRECTORY}", cure):
        changes = _changes(wanted)
        if changes.created or changes.mended:
            _make_directory()
        for file in wanted:
            if file.path in changes.created or file.path in changes.mended:
                _make(file)
            if file.may_change:
                _link_by_number(file)
    return changes


def make_instance_files(machine: Machine, minor: int, gi: int, cis: Collection[int]) -> None:
    """The usual files of one instance, whatever its procfs entries say. Raises OSError."""
    major = caps.required_caps_major(machine)
    _make_directory()
    for ci in (None, *cis):
        device = os.makedev(major, caps.cap_minor(minor, gi, ci))
        file = CapFile(caps.cap_path(minor, gi, ci), device, 0o444, (0, 0), may_change=True)
        if not os.path.lexists(file.path) or not _is_right(file):
            _make(file)
        _link_by_number(file)


def _make_directory() -> None:
    os.makedirs(caps.DIRECTORY, exist_ok=True)
    os.chown(caps.DIRECTORY, 0, 0)
    os.chmod(caps.DIRECTORY, 0o755)


def _wanted_files(machine: Machine) -> Iterator[CapFile]:
    major = caps.required_caps_major(machine)
    sources = [f"{procfs.CAPABILITIES}/mig/{name}" for name in ("config", "monitor")]
    for (minor, gi), cis in procfs.instances(machine).items():
        sources += [procfs.access_file(minor, gi, ci) for ci in (None, *cis)]
    for source in sources:
        try:
            text = machine.read(source)
        except FileNotFoundError:
            continue  # The instance has just been destroyed.
        fields = {key: int(value) for key, value in re.findall(r"(?m)^DeviceFile(\w+): *([0-9]+)$", text)}
        if "Minor" in fields:
            yield CapFile(
                f"{caps.DIRECTORY}/nvidia-cap{fields['Minor']}",
                os.makedev(major, fields["Minor"]),
                fields.get("Mode", 0o400) & 0o777,
                (fields.get("UID", 0), fields.get("GID", 0)),
                fields.get("Modify", 1) == 1,
            )


def _changes(wanted: list[CapFile]) -> CapChanges:
    ours = [file for file in wanted if file.may_change]
    mended = [file.path for file in ours if os.path.lexists(file.path) and not _is_right(file)]
    if ours and os.path.isdir(caps.DIRECTORY):
        status = os.stat(caps.DIRECTORY)
        if (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) != (0o755, 0, 0):
            mended.insert(0, caps.DIRECTORY)
    return CapChanges(
        [file.path for file in ours if not os.path.lexists(file.path)],
        mended,
        [file.path for file in wanted if not file.may_change and not os.path.exists(file.path)],
    )


def _is_right(file: CapFile) -> bool:
    status = os.lstat(file.path)
    found = (status.st_mode, status.st_rdev, (status.st_uid, status.st_gid))
    return found == (stat.S_IFCHR | file.mode, file.device, file.owner)


def _make(file: CapFile) -> None:
    temporary = f"{caps.DIRECTORY}/.{os.getpid()}.tmp"
    files.remove(temporary)
    os.mknod(temporary, stat.S_IFCHR, file.device)
    try:
        os.chown(temporary, *file.owner)
        os.chmod(temporary, file.mode)
        os.replace(temporary, file.path)
    finally:
        files.remove(temporary)


def _link_by_number(file: CapFile) -> None:
    """systemd finds a container's devices through these links, where the system has their directory."""
    with contextlib.suppress(OSError):
        link = f"/dev/char/{os.major(file.device)}:{os.minor(file.device)}"
        os.symlink(os.path.relpath(file.path, "/dev/char"), link)
