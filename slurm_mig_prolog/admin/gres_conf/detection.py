"""What Slurm makes of Gres=, gres.conf and the devices that AutoDetect finds, as in its gres_gpu.c.

1. Each GPU that Gres= counts takes a line of its Type, while there is one.
2. A device gets the first unused Type that its name contains. Long names and long Types go first.
3. Each GPU takes a device with its Type and, if it has a line with files, exactly those files.
4. A GPU without a device is kept if it has files. Slurm then knows no UUID for it.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...errors import quoted
from ...nodemap.model import BY_NVML, Row
from ...nvidia import caps
from ...slurm import versions
from ...slurm.gres_conf import MAX_DEVICE_FILES, SHARED, Record, parse_count
from ..words import as_ranges
from .device_rules import device_name
from .line_rules import split_files
from .model import Difference, GresFiles, Hardware, Kind
from .text import counts_in, with_gpu_counts
from .topology import parse_cores
from .type_names import detected_names, fields_of

ASK_SLURMD = 'use the Types and counts that "slurmd -G" prints'
_TURN_OFF = "turn AutoDetect off and list the GPUs"
_LIST_THE_GPUS = f'{_TURN_OFF}: see "mig-resolve gres-conf --diff"'
_INVALID = "so Slurm will not use the node"


@dataclass
class _Gpu:
    """One that Gres= counts."""

    type: str
    record: Record | None = None
    files: str = ""  # as Slurm compares them
    device: Row | None = None


@dataclass(frozen=True)
class Detection:
    types: dict[Row, str]  # of the devices that Slurm takes without a line that has their files
    differences: list[Difference]
    lacks_devices: bool  # for some Type of Gres=


def detect(files: GresFiles, hardware: Hardware) -> Detection:
    names = _found_devices(files, hardware)
    gpus = _counted_gpus(files)
    _match(gpus, _with_types(names, gpus))
    found = [gpu for gpu in gpus if gpu.device]
    types = {gpu.device: gpu.type for gpu in found if gpu.device and not gpu.files}
    too_few = list(_too_few(gpus, files.wanted, names))
    differences = [
        *too_few,
        *_other_than_detected(found, files, hardware),
        *_off_the_sockets(found, files, hardware),
        *([] if too_few else _too_many_links(found, files, hardware)),
        *_taken_twice(gpus, types, files, hardware),
        *([] if too_few else _without_uuid(gpus, files, hardware)),
    ]
    if files.splits_multiple_files and any(row.is_slice for row in types):
        differences.append(split_files(files.version, None))
    return Detection(types, differences, lacks_devices=bool(too_few))


def _found_devices(files: GresFiles, hardware: Hardware) -> dict[Row, list[str]]:
    """With their names. AutoDetect=nvidia sees no slices, and takes their GPU for a whole one."""
    devices = [row for row in hardware.devices if row.minor in hardware.gpus]
    if files.detection != BY_NVML:
        parents = {row.minor or 0: row for row in devices}
        devices = [
            Row((), minor=minor, needs=(caps.gpu_path(minor),)) if row.is_slice else row
            for minor, row in parents.items()
        ]
    devices.sort(key=lambda row: [int(number) for number in re.findall("[0-9]+", ",".join(row.needs))])
    return {row: detected_names(hardware.model_of(row), row, files.version) for row in devices}


def _counted_gpus(files: GresFiles) -> list[_Gpu]:
    gpus = []
    for kind, count in files.wanted.items():
        count = min(count, MAX_DEVICE_FILES)
        own: list[_Gpu] = []
        for record in files.records:
            if len(own) < count and kind.lower() in ("", record.type.lower()):
                own += [_Gpu(kind, record, text) for text in _files_of_each_gpu(record, count)]
        gpus += own[:count] + [_Gpu(kind) for _ in range(count - len(own))]
    return gpus


def _files_of_each_gpu(record: Record, limit: int) -> Sequence[str]:
    if record.multiple_files:
        return [record.statement.values["multiplefiles"]]  # A range in it is not expanded.
    return record.paths or [""] * min(parse_count(record.statement.values.get("count", "1")) or 0, limit)


def _with_types(names: dict[Row, list[str]], gpus: Sequence[_Gpu]) -> dict[Row, str]:
    unused = Counter(gpu.type for gpu in gpus)
    kinds = sorted(unused, key=lambda kind: (-len(kind), kind))
    types = {}
    for row in sorted(names, key=lambda row: (-len(names[row][0]), names[row][0])):
        fitting = [kind for kind in kinds if any(kind.lower() in name for name in names[row])]
        if kind := next((kind for kind in fitting if unused[kind]), None):
            unused[kind] -= 1
        types[row] = kind or names[row][0]
    return {row: types[row] for row in names}


def _match(gpus: Sequence[_Gpu], types: dict[Row, str]) -> None:
    for gpu in sorted(gpus, key=lambda gpu: not gpu.files):
        for row, kind in types.items():
            if gpu.type in ("", kind) and gpu.files in ("", ",".join(row.needs)):
                gpu.device = row
                del types[row]
                break


def _too_few(
    gpus: Sequence[_Gpu], wanted: dict[str, int], names: dict[Row, list[str]]
) -> Iterator[Difference]:
    full_names = ", ".join(dict.fromkeys(choices[0] for choices in names.values()))[:300]
    cure = f"count them again, and write the Types in full: {full_names}" if full_names else ASK_SLURMD
    kept = Counter(gpu.type for gpu in gpus if gpu.device or gpu.files)
    for kind, count in wanted.items():
        if kept[kind] < count:
            counted = with_gpu_counts("", {kind[:100]: count})
            cause = f"Gres= has {counted} but AutoDetect finds {kept[kind]}, {_INVALID}"
            yield Difference(Kind.COUNT, cause, cure)


def _other_than_detected(found: Sequence[_Gpu], files: GresFiles, hardware: Hardware) -> Iterator[Difference]:
    for gpu in found:
        if not (gpu.record and gpu.device):
            continue
        minor, text = gpu.device.minor or 0, gpu.record.cores
        near = _detected_cores(minor, files, hardware)
        if text and near and parse_cores(text) != near and files.detection == BY_NVML:
            cause = (
                f"the line has the cores {quoted(text)}, but AutoDetect finds GPU {minor} near cores "
                f"{as_ranges(sorted(near))}, so Slurm drops the line"
            )
            yield Difference(Kind.CORES_NOT_DETECTED, cause, "leave the cores to AutoDetect", gpu.record)
        place, count = _detected_links(gpu.device, files, hardware)
        links = gpu.record.links
        # The other entries count NVLinks, which we do not read.
        if count and links.count("-1") == 1 and (links.index("-1"), len(links)) != (place, count):
            cause = "the line has other Links= than AutoDetect finds, so Slurm drops the line"
            yield Difference(Kind.LINKS, cause, "leave them to AutoDetect", gpu.record)


def _detected_cores(minor: int, files: GresFiles, hardware: Hardware) -> set[int]:
    cores = hardware.near_cores.get(minor, ())
    return {core for core in cores if files.geometry and core < files.geometry.cores}


def _detected_links(device: Row, files: GresFiles, hardware: Hardware) -> tuple[int, int]:
    """The device's own place in its Links, and their number."""
    if files.detection != BY_NVML:
        return 0, 0
    if not device.is_slice:
        return hardware.gpus[device.minor or 0]["index"], len(hardware.gpus)
    beside = [row for row in hardware.devices if row.minor == device.minor]
    has_links = () < files.version < versions.NVML_MAY_SORT_SLICES_LAST
    return beside.index(device), len(beside) if has_links else 0


def _off_the_sockets(found: Sequence[_Gpu], files: GresFiles, hardware: Hardware) -> Iterator[Difference]:
    for minor in sorted({gpu.device.minor or 0 for gpu in found if gpu.device}):
        cores, geometry = _detected_cores(minor, files, hardware), files.geometry
        if cores and geometry and (since := geometry.refused_since(cores)) and files.version >= since:
            cause = (
                f"AutoDetect finds GPU {minor} near cores {as_ranges(sorted(cores))}, which are not "
                f"one socket of {geometry.cores_per_socket} cores, {_INVALID}"
            )
            yield Difference(Kind.DETECTED_CORES, cause, _LIST_THE_GPUS)
            return


def _too_many_links(found: Sequence[_Gpu], files: GresFiles, hardware: Hardware) -> Iterator[Difference]:
    total = sum(files.wanted.values())
    most = max((_detected_links(gpu.device, files, hardware)[1] for gpu in found if gpu.device), default=0)
    if most > total:
        cause = f"AutoDetect gives a device {most} Links, but Gres= counts {total}, {_INVALID}"
        yield Difference(Kind.COUNT, cause, f"count every device, or {_LIST_THE_GPUS}")


def _taken_twice(
    gpus: Sequence[_Gpu], detected: dict[Row, str], files: GresFiles, hardware: Hardware
) -> Iterator[Difference]:
    by_address: dict[object, Row] = {(row.minor, row.gi, row.ci): row for row in detected}
    for record in dict.fromkeys(gpu.record for gpu in gpus if gpu.record and gpu.files and not gpu.device):
        for unit in record.units:
            if row := by_address.get(files.named_by(unit).device(hardware.instances)):
                cause = f"AutoDetect finds {device_name(row)} too, so two jobs could get it"
                yield Difference(Kind.UNBOUND, cause, _TURN_OFF, record)


def _without_uuid(gpus: Sequence[_Gpu], files: GresFiles, hardware: Hardware) -> Iterator[Difference]:
    """AutoDetect sorts the devices in its own way. So a task needs Slurm's UUID, or a device cgroup."""
    slices = [row for row in hardware.devices if row.is_slice]
    if not slices or not gpus:
        return
    taken = {gpu.device for gpu in gpus}
    for row in (gpu.device for gpu in gpus):
        if row and not row.uuid and files.detection != BY_NVML:
            cause = f"AutoDetect={files.detection} takes GPU {row.minor} whole, though it is in MIG mode"
            yield Difference(Kind.UNBOUND, cause, _LIST_THE_GPUS)
            return
    whole_is_taken = {row in taken for row in hardware.devices if not row.is_slice}
    if files.detection == BY_NVML and not files.is_typed and not files.records and len(whole_is_taken) > 1:
        cause = "Gres= has no Type and leaves out a whole GPU, so tasks on another whole GPU are refused"
        yield Difference(Kind.UNBOUND, cause, _LIST_THE_GPUS)
        return
    models = {row.needs[0]: row.model for row in hardware.devices if row.model}
    for gpu in gpus:
        # Our binding takes a whole GPU that no Type matches for one that Slurm leaves out.
        if gpu.files in models and not _matches_a_type(models[gpu.files], files):
            name = fields_of(models[gpu.files])["name"]
            cause = f"AutoDetect calls {gpu.files} {name}, unlike its Type, so its tasks are refused"
            yield Difference(Kind.UNBOUND, cause, _LIST_THE_GPUS)
            return
    listed = {files.named_by(unit).device(hardware.instances) for one in files.records for unit in one.units}
    # Every job can open what Slurm lacks. Our binding sets only a whole GPU aside, if no Type matches it.
    counted = [row for row in hardware.devices if row.is_slice or _matches_a_type(row.model, files)]
    has_all = all(row in taken or (row.minor, row.gi, row.ci) in listed for row in counted)
    whole = [row for row in counted if not row.is_slice]
    if not (files.is_confined or has_all) and len(whole) > 1 and taken.intersection(whole):
        cause = "Gres= leaves out a device, so we cannot tell a task's whole GPU, and refuse the task"
        yield Difference(Kind.UNBOUND, cause, _LIST_THE_GPUS)
        return
    if files.is_confined and has_all and len(gpus) > 1:  # The cgroup must deny a job something.
        return
    if files.detection != BY_NVML or any(gpu.files and not gpu.device for gpu in gpus):
        jobs = "for devices that it does not find by itself"
    elif not files.conf.sets_cuda_variable(lambda: files.version):
        jobs = "under these Flags="
    elif any(counts_in(files.gres, name) for name in SHARED if name in files.gres_types):
        jobs = "for shards and MPS"
    else:
        return
    cause = f"AutoDetect gives jobs no UUID {jobs}, and no device cgroup tells it, so their tasks are refused"
    yield Difference(Kind.UNBOUND, cause, _LIST_THE_GPUS)


def _matches_a_type(model: str, files: GresFiles) -> bool:
    return any(kind.lower() in fields_of(model)["name"] for kind in files.wanted)
