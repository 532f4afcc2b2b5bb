"""The device files themselves."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from ...nvidia import caps
from ...slurm.files import Statement
from ...system.machine import MISSING, NOT_A_DEVICE, UNREADABLE
from ..gres_conf.entries import Flaw
from ..words import first_of
from .context import CheckContext
from .facts import closed_to_users
from .finding import ERROR, Remark, Remarks
from .registry import node_check


@node_check("missing-file", ERROR, "A device file is missing, as the caps are after a reboot.")
def missing_file(node: CheckContext) -> Remarks:
    for place, paths in _files_that_are(node, MISSING):
        is_cap = all(path.startswith(caps.DIRECTORY) for path in paths)
        cure = 'run "mig-resolve make-caps"' if is_cap else 'correct the path, or run "nvidia-smi" to make it'
        yield Remark(place, f"{first_of(paths)} {'is' if len(paths) == 1 else 'are'} missing", cure)


@node_check("unreadable-file", ERROR, "The mode of a device file, or of /dev/nvidia-caps, shuts users out.")
def unreadable_file(node: CheckContext) -> Remarks:
    # By their modes too, since root, who runs most checks, can read anything.
    closed = closed_to_users(node.machine)
    for place, paths in _grouped(
        (place, path)
        for place, path in _files_in_use(node)
        if node.machine.probe(path) == UNREADABLE or path in closed or os.path.dirname(path) in closed
    ):
        cure = (
            f"chmod 755 {caps.DIRECTORY}"
            if caps.DIRECTORY in closed
            else "give the caps mode 444, and the GPUs 666"
        )
        yield Remark(place, f"jobs cannot read {first_of(paths)}", cure)


@node_check("wrong-file", ERROR, "A path is not a device file, or a cap is from an earlier boot.")
def wrong_file(node: CheckContext) -> Remarks:
    cure = 'remove what is there, and run "mig-resolve make-caps"'
    for place, paths in _files_that_are(node, NOT_A_DEVICE):
        yield Remark(place, f"{first_of(paths)} should be a device file, but is not", cure)
    major = caps.caps_major(node.machine)
    stale = (
        (p, path) for p, path in _files_in_use(node) if major and _cap_major(node, path) not in (None, major)
    )
    for place, paths in _grouped(stale):
        yield Remark(place, f"the caps now have major number {major}, unlike {first_of(paths)}", cure)


def _files_in_use(node: CheckContext) -> Iterator[tuple[Statement | None, str]]:
    """The files of live devices, then any others on lines that no check has reported."""
    needed = dict.fromkeys(path for device in node.devices for path in device.needs)
    yield from ((None, path) for path in needed)
    for entry in node.entries:
        if entry.flaw in (None, Flaw.SURPLUS):
            yield from ((entry.record.statement, path) for path in entry.files if path not in needed)


def _files_that_are(node: CheckContext, state: str) -> Iterable[tuple[Statement | None, list[str]]]:
    return _grouped((place, path) for place, path in _files_in_use(node) if node.machine.probe(path) == state)


def _grouped(files: Iterable[tuple[Statement | None, str]]) -> Iterable[tuple[Statement | None, list[str]]]:
    groups: dict[Statement | None, list[str]] = {}
    for place, path in files:
        groups.setdefault(place, []).append(path)
    return groups.items()


def _cap_major(node: CheckContext, path: str) -> int | None:
    try:
        number = node.machine.device_number(path) if path.startswith(caps.DIRECTORY) else None
    except OSError:
        return None
    return os.major(number) if number is not None and 0 <= number < 1 << 44 else None
