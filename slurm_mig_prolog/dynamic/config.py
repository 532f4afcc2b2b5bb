"""/etc/mig-resolve/dynamic.json: which GPUs of this node are dynamic, and their sizes. setup writes it."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ..errors import Problem
from ..system.files import ensure_root_owned_dir, remove, write_atomically
from ..system.locks import only_one
from ..system.machine import Machine
from ..system.schema import as_data, parse
from . import CONFIG_PATH
from .fence import narrow_to
from .geometry import Geometry

VERSION = 1
LOCK = "change of dynamic slices"

_LOCK_SECONDS = 300
_MOST_MEMORY_SLICES = 16


class DynamicGpus(NamedTuple):
    minors: tuple[int, ...]
    geometry: Geometry
    types: dict[str, str]  # for each profile, what users write after "gpu:"
    memory_mib: dict[str, int]  # by profile, where the driver told it


def read_config(machine: Machine) -> DynamicGpus | None:
    """None on a node without dynamic GPUs."""
    if not machine.exists(CONFIG_PATH):
        return None
    cure = 'remove it, and run "mig-resolve layout apply"'
    try:
        data = json.loads(machine.read_trusted(CONFIG_PATH))
        if parse(_Header, data).version != VERSION:
            raise Problem(f"{CONFIG_PATH} is not of version {VERSION}", f"upgrade mig-resolve, or {cure}")
        config: DynamicGpus = parse(DynamicGpus, data)
    except OSError as error:
        raise Problem(f"cannot use {CONFIG_PATH}: {error.strerror}", cure) from None
    except (ValueError, RecursionError):
        raise Problem(f"{CONFIG_PATH} is damaged", cure) from None
    if not _is_plausible(config):
        raise Problem(f"{CONFIG_PATH} has impossible sizes", cure)
    return config


def present_config(machine: Machine) -> DynamicGpus | None:
    """For a command that is about to write the file, so a damaged one counts as none."""
    try:
        return read_config(machine)
    except Problem:
        return None


def write_config(config: DynamicGpus | None) -> None:
    """Under the hooks' lock, so that none of them goes on with the old list of GPUs."""
    with only_one(LOCK, _LOCK_SECONDS):
        if config and config.minors:
            ensure_root_owned_dir(os.path.dirname(CONFIG_PATH))
            write_atomically(
                CONFIG_PATH, json.dumps({"version": VERSION, **as_data(config)}, indent=2) + "\n"
            )
        else:
            remove(CONFIG_PATH)
        narrow_to(config.minors if config else ())


@contextlib.contextmanager
def no_longer_dynamic(machine: Machine, minors: Collection[int]) -> Iterator[None]:
    """Around a change of these GPUs to fixed slices, which the next Prolog would otherwise destroy."""
    if not machine.exists(CONFIG_PATH):
        narrow_to(())  # Someone may have removed the file by hand.
    present = present_config(machine)
    if not present or set(minors).isdisjoint(present.minors):
        yield
        return
    write_config(present._replace(minors=tuple(minor for minor in present.minors if minor not in minors)))
    try:
        yield
    except Problem:
        write_config(present)
        raise


class _Header(NamedTuple):
    version: int


def _is_plausible(config: DynamicGpus) -> bool:
    sizes = config.geometry.sizes
    return bool(sizes) and all(
        size.profile in config.types
        and size.shards > 0
        and size.length > 0
        and all(0 <= start <= _MOST_MEMORY_SLICES - size.length for start in size.starts)
        for size in sizes
    )
