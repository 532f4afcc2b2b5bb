"""The BPF program that fences slices under cgroup v2, and the calls of bpf(2) that attach it. Root only.

Slurm attaches its own programs to each job's cgroup, where the kernel allows no second one. Ours is on the
cgroup above them, with BPF_F_ALLOW_MULTI, so a device must pass both. "bpftool cgroup tree" shows it.
All functions raise OSError.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import struct
from collections.abc import Iterable, Iterator, Mapping

NAME = b"mig_fence"

# From linux/bpf.h: commands, constants, operations, and a helper's number.
_LOAD, _ATTACH, _DETACH, _OPEN_BY_ID, _GET_INFO, _QUERY = 5, 8, 9, 13, 15, 16
_PROGRAM_TYPE, _ATTACH_TYPE, _ALLOW_MULTI, _CHARACTER_DEVICE, _MOST_PROGRAMS = 15, 6, 2, 2, 64
_READ, _AND, _SET, _SET_WIDE, _CALL, _EXIT = 0x61, 0x57, 0xB7, 0x18, 0x85, 0x95
_IF_EQUAL, _IF_UNEQUAL, _IF_LESS, _IF_GREATER, _WITH_REGISTER = 0x15, 0x55, 0xA5, 0x25, 0x08
_ANCESTOR_CGROUP_ID = 123  # Device programs may call it from Linux 6.4 (commit c501bf55c88b).
_NAME_IN_INFO = slice(64, 80)
_SYSTEM_CALLS = {"x86_64": 321, "aarch64": 280, "ppc64le": 361}

# Registers. A helper takes its argument in 1, answers in 0, and keeps 6 to 9.
_RESULT, _ARGUMENT, _FIELD, _MINOR, _OWNER, _EXEMPT = 0, 1, 2, 6, 7, 8
_NO_CGROUP = -1
_DEEPEST_LEVEL = 16  # A job's cgroup is at level 3, or a few more inside a container.


def build(major: int, fenced: Iterable[range], owners: Mapping[int, int], exempt: int | None) -> bytes:
    """A `fenced` minor opens only inside its owner, or inside `exempt`. Both are ids of cgroups."""
    allow = [_step(_SET, _RESULT, 1), _step(_EXIT)]
    steps = [
        _step(_READ, _FIELD, source=_ARGUMENT, offset=0),
        _step(_AND, _FIELD, 0xFFFF),
        _step(_IF_EQUAL, _FIELD, _CHARACTER_DEVICE, offset=len(allow)),
        *allow,
        _step(_READ, _FIELD, source=_ARGUMENT, offset=4),
        _step(_IF_EQUAL, _FIELD, major, offset=len(allow)),
        *allow,
        _step(_READ, _MINOR, source=_ARGUMENT, offset=8),
        _step(_SET, _OWNER, 0),
    ]
    for minors in fenced:
        steps += [
            _step(_IF_LESS, _MINOR, minors[0], offset=2),
            _step(_IF_GREATER, _MINOR, minors[-1], offset=1),
            _step(_SET, _OWNER, _NO_CGROUP),
        ]
    steps += [_step(_IF_UNEQUAL, _OWNER, 0, offset=len(allow)), *allow]
    for minor, cgroup in owners.items():
        steps += [_step(_IF_UNEQUAL, _MINOR, minor, offset=2), *_set_wide(_OWNER, cgroup)]
    steps += _set_wide(_EXEMPT, exempt or _NO_CGROUP)
    for level in range(1, _DEEPEST_LEVEL + 1):
        steps += [
            _step(_SET, _ARGUMENT, level),
            _step(_CALL, value=_ANCESTOR_CGROUP_ID),
            _step(_IF_EQUAL | _WITH_REGISTER, _RESULT, source=_OWNER, offset=1),
            _step(_IF_UNEQUAL | _WITH_REGISTER, _RESULT, source=_EXEMPT, offset=len(allow)),
            *allow,
        ]
    return b"".join([*steps, _step(_SET, _RESULT, 0), _step(_EXIT)])


def _step(operation: int, register: int = 0, value: int = 0, source: int = 0, offset: int = 0) -> bytes:
    """One instruction. An _IF_ skips `offset` others."""
    return struct.pack("<BBhI", operation, source << 4 | register, offset, value & 0xFFFFFFFF)


def _set_wide(register: int, value: int) -> list[bytes]:
    return [_step(_SET_WIDE, register, value), _step(0, value=value >> 32)]


def verify(program: bytes) -> None:
    """Have the kernel accept a program, without attaching it."""
    os.close(_load(program))


def replace(cgroup_path: str, program: bytes | None) -> None:
    """The old program goes only when the new one is in force, so the fence is never open."""
    with _closing(os.open(cgroup_path, os.O_RDONLY | os.O_DIRECTORY)) as cgroup:
        earlier_ids = _attached_ids(cgroup)
        if program:
            with _closing(_load(program)) as new:
                _bpf(_ATTACH, "IIII", cgroup, new, _ATTACH_TYPE, _ALLOW_MULTI)
        for program_id in earlier_ids:
            with _closing(_bpf(_OPEN_BY_ID, "I", program_id)) as old:
                if _name_of(old) == NAME:
                    _bpf(_DETACH, "III", cgroup, old, _ATTACH_TYPE)


def _load(program: bytes) -> int:
    code, licence = ctypes.create_string_buffer(program), ctypes.create_string_buffer(b"Apache-2.0")
    addresses = ctypes.addressof(code), ctypes.addressof(licence)
    return _bpf(_LOAD, "IIQQ24x16s", _PROGRAM_TYPE, len(program) // 8, *addresses, NAME)


def _attached_ids(cgroup: int) -> list[int]:
    ids = (ctypes.c_uint32 * _MOST_PROGRAMS)()
    _bpf(_QUERY, "II8xQI", cgroup, _ATTACH_TYPE, ctypes.addressof(ids), len(ids))
    return [program_id for program_id in ids if program_id]


def _name_of(program: int) -> bytes:
    info = ctypes.create_string_buffer(_NAME_IN_INFO.stop)
    _bpf(_GET_INFO, "IIQ", program, len(info), ctypes.addressof(info))
    return info.raw[_NAME_IN_INFO].rstrip(b"\0")


def _bpf(command: int, layout: str, *fields: int | bytes) -> int:
    """The fields are the start of the command's bpf_attr."""
    number = _SYSTEM_CALLS.get(os.uname().machine)
    if number is None:
        raise OSError(errno.ENOSYS, f"we do not know the number of bpf(2) on {os.uname().machine}")
    attributes = ctypes.create_string_buffer(struct.pack(f"<{layout}", *fields), 128)
    call = ctypes.CDLL(None, use_errno=True).syscall
    result: int = call(ctypes.c_long(number), ctypes.c_long(command), attributes, ctypes.c_long(128))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


@contextlib.contextmanager
def _closing(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)
