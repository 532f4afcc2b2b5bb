"""A layout file as values, with all that can be checked without the hardware."""

from __future__ import annotations

import re
from typing import NamedTuple

from ...errors import quoted, trying_to
from ...nvidia.partitions import ComputeInstance, GpuInstance
from ...settings import YES_OR_NO
from ...system.machine import Machine, read_input, read_text
from . import DEFAULT_PATH, VERSION
from .document import MAX_BYTES, YamlValue, read_document

ALL = "all"
DYNAMIC = "dynamic"
MAX_GPUS = 64
MAX_SLICES = 32
_LAST_GI, _LAST_CI = 14, 7

_BUS_ID = re.compile(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2})\.0")
_UUID = re.compile(r"gpu-([0-9a-f-]{36})")
_RANGE = re.compile(r"([0-9]{1,3})(?: *- *([0-9]{1,3}))?")


class LayoutEntry(NamedTuple):
    where: str
    gpus: tuple[str, ...]  # ALL, or each a number, a bus id or a UUID in the driver's spelling
    mig: bool
    slices: tuple[GpuInstance, ...]
    is_dynamic: bool = False  # its slices are made for each job


def read_layout(machine: Machine, path: str | None) -> list[LayoutEntry]:
    """The node's own file is a fact of the node. One that the admin names is local, even under --snapshot."""
    cure = 'name a layout file, or write one with "mig-resolve layout save"'
    with trying_to(f"read {path or DEFAULT_PATH}", cure):
        if path is None:
            text = machine.ask("layout", DEFAULT_PATH, lambda: read_text(DEFAULT_PATH), str)
            data = text.encode("utf-8", "surrogateescape")
        else:
            data = read_input(path, MAX_BYTES)
    return parse_layout(DEFAULT_PATH if path is None else path, data)


def parse_layout(path: str, data: bytes) -> list[LayoutEntry]:
    top = read_document(path, data)
    keys = top.pairs("the layout")
    if "mig-configs" in keys:
        raise top.problem(
            "is a file of nvidia-mig-parted, not a layout",
            'apply it with that tool, then record the result with "mig-resolve layout save"',
        )
    if "version" not in keys:
        raise top.problem("the layout has no version", f'start it with "version: {VERSION}"')
    if (version := keys["version"].text("version")) != str(VERSION):
        raise keys["version"].problem(
            f"has version {quoted(version, 20)}, and this release reads {VERSION}",
            "correct it, or upgrade mig-resolve",
        )
    gpus = top.fields("the layout", ["version", "gpus"])["gpus"]
    items = gpus.items("gpus")
    if not 0 < len(items) <= MAX_GPUS:
        raise gpus.problem(f"gpus has {len(items)} entries", f"give from 1 to {MAX_GPUS}")
    return [_entry(item) for item in items]


def _entry(item: YamlValue) -> LayoutEntry:
    fields = item.fields("an entry of gpus", ["gpu"], ["mig", "slices"])
    if "slices" not in fields and "mig" not in fields:
        raise item.problem("says nothing of its GPU", 'add "slices:", or "mig: false"')
    is_dynamic = "slices" in fields and _is_word(fields["slices"], DYNAMIC)
    slices = _slices(fields["slices"]) if "slices" in fields and not is_dynamic else ()
    word = fields["mig"].text("mig") if "mig" in fields else "true"
    if word.lower() not in YES_OR_NO:
        raise fields["mig"].problem(f"mig is {quoted(word)}", "write true or false")
    mig = YES_OR_NO[word.lower()] == "yes"
    if (slices or is_dynamic) and not mig:
        raise item.problem("has slices, but turns MIG off", "remove one or the other")
    return LayoutEntry(item.where, _names(fields["gpu"]), mig, slices, is_dynamic)


def _is_word(value: YamlValue, word: str) -> bool:
    return not (value.is_list or value.is_mapping or value.is_empty) and value.text(word).lower() == word


def _names(value: YamlValue) -> tuple[str, ...]:
    names: list[str] = []
    for item in value.items("gpu") if value.is_list else [value]:
        for word in item.text("gpu").split(","):
            names += _gpu_names(word.strip().lower(), item)
            if len(names) > MAX_GPUS:
                raise value.problem(f"names more than {MAX_GPUS} GPUs", f'name fewer, or write "{ALL}"')
    if not names or (ALL in names and len(names) > 1):
        raise value.problem("gpu must be all, or name some GPUs", "write one or the other")
    return tuple(names)


def _gpu_names(word: str, item: YamlValue) -> list[str]:
    if word == ALL:
        return [ALL]
    if found := _BUS_ID.fullmatch(word):
        return [f"{int(found[1] or '0', 16):04x}:{found[2]}.0"]
    if found := _UUID.fullmatch(word):
        return [f"GPU-{found[1]}"]
    if (found := _RANGE.fullmatch(word)) and int(found[1]) <= int(found[2] or found[1]):
        return [str(number) for number in range(int(found[1]), int(found[2] or found[1]) + 1)]
    raise item.problem(
        f"{quoted(word)} names no GPU",
        "give all, nvidia-smi's numbers (0 or 0-3), a PCI bus id or a GPU's UUID",
    )


def _slices(value: YamlValue) -> tuple[GpuInstance, ...]:
    if value.is_mapping:
        counts = {
            name: count.number(f"the count of {name}", MAX_SLICES)
            for name, count in value.pairs("slices").items()
        }
        slices = [GpuInstance(name) for name, count in counts.items() for _ in range(count)]
    elif value.is_list:
        slices = [_slice(item) for item in value.items("slices")]
    else:
        # An empty value is what a cut-off file looks like, and would destroy every slice.
        raise value.problem(
            "slices has neither counts nor a list", "write {1g.10gb: 7}, dynamic, or [] for none"
        )
    if len(slices) > MAX_SLICES:
        raise value.problem(f"has more than {MAX_SLICES} slices for one GPU", "list fewer")
    _check_ids([instance.id for instance in slices], value)
    return tuple(slices)


def _slice(item: YamlValue) -> GpuInstance:
    if not item.is_mapping:
        return GpuInstance(item.text("a slice").lower())
    if any(name[:1].isdigit() for name in item.pairs("a slice")):
        raise item.problem("has a count inside a list", 'remove the "- " before each count')
    fields = item.fields("a slice", ["profile"], ["start", "id", "compute"])
    compute = None
    if "compute" in fields:
        compute = tuple(map(_compute, fields["compute"].items("compute")))
        if len(compute) > _LAST_CI + 1:
            raise fields["compute"].problem(f"has {len(compute)} compute instances", "list fewer")
        _check_ids([part.id for part in compute], fields["compute"])
    start, number = _optional(fields, "start", MAX_SLICES), _optional(fields, "id", _LAST_GI)
    return GpuInstance(fields["profile"].text("profile").lower(), start, number, compute)


def _compute(item: YamlValue) -> ComputeInstance:
    optional = ["start", "id", "profile_id"]
    fields = item.fields("a compute instance", ["size"], optional) if item.is_mapping else {"size": item}
    size = fields["size"].number("a compute instance's size", _LAST_CI + 1)
    if not size:
        raise item.problem("has a compute instance of size 0", "remove it")
    start, number = _optional(fields, "start", MAX_SLICES), _optional(fields, "id", _LAST_CI)
    return ComputeInstance(size, start, number, _optional(fields, "profile_id", 255))


def _optional(fields: dict[str, YamlValue], name: str, most: int) -> int | None:
    return fields[name].number(name, most) if name in fields else None


def _check_ids(ids: list[int | None], value: YamlValue) -> None:
    for number in ids:
        if number is not None and ids.count(number) > 1:
            raise value.problem(f"the list from here has id {number} twice", "change one, or leave it out")
