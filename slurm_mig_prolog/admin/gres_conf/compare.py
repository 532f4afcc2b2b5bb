"""Slurm's files against the hardware. What a site does on purpose is decided here, and nowhere else."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ...nodemap.model import BY_NVML, Row
from ...slurm import autodetect
from ...slurm.files import Statement
from ...slurm.gres_conf import Record
from ...slurm.order import UNTYPED
from ..dynamic.differences import dynamic_differences
from . import counts
from .detection import detect
from .device_rules import device_differences, device_name
from .entries import Entry, Flaw, profiles_of_types, read_entries
from .line_rules import line_differences
from .model import Difference, GresFiles, Hardware, Intent, Kind, is_display_card
from .type_names import may_stand_for, share_out

_NO_WORD = Intent()


@dataclass(frozen=True)
class Comparison:
    files: GresFiles
    hardware: Hardware | None
    intent: Intent
    entries: list[Entry]
    differences: list[Difference]
    lacking: Counter[str]  # by Type, what Gres= counts and no line has
    unlisted: list[Row] = field(default_factory=list)  # the devices that are for jobs, and have no line
    left_out: list[Row] = field(default_factory=list)  # on purpose
    types_from_gres: dict[Row, str] = field(default_factory=dict)  # for devices that no line gives a Type
    other_names: dict[Row, Record] = field(default_factory=dict)  # the devices on lines such as Name=mig

    @cached_property
    def entries_of(self) -> dict[Statement, list[Entry]]:
        by_line: dict[Statement, list[Entry]] = {record.statement: [] for record in self.files.records}
        for entry in self.entries:
            by_line[entry.record.statement].append(entry)
        return by_line


def compare(files: GresFiles, hardware: Hardware | None, intent: Intent = _NO_WORD) -> Comparison:
    """Without the hardware, it finds what the files alone show."""
    entries = read_entries(files, hardware)
    found = [*line_differences(files), *device_differences(entries, files, hardware, intent)]
    is_unclear = any(difference.kind in (Kind.MIXED_TYPES, Kind.BAD_GRES) for difference in found)
    can_count = files.knows_gres and not files.lacks_lines and not is_unclear
    left_out = [entry.device for entry in entries if entry.device and _is_uncounted_on_purpose(entry, intent)]
    listed = Counter(
        files.spelling[entry.record.type.lower()] if files.is_typed else UNTYPED
        for entry in entries
        if entry.flaw is not Flaw.SURPLUS and not _is_uncounted_on_purpose(entry, intent)
    )
    if can_count and not files.detection:
        found += counts.against_lines(files, hardware, listed)
        found += counts.dropped_shares(files, entries)
    lacking = Counter(files.wanted) - listed
    if not hardware:
        return Comparison(files, None, intent, entries, found, lacking)

    other_names = _of_other_names(files, hardware)
    taken = {entry.stands_for for entry in entries} | other_names.keys()
    free = [device for device in hardware.devices if device not in taken and device.minor in hardware.gpus]
    untyped = [
        row for entry in entries if (row := entry.stands_for) and not entry.record.type and files.is_typed
    ]
    types = share_out(lacking, free + untyped, hardware, profiles_of_types(entries))
    detected: dict[Row, str] = {}
    if files.detection in (BY_NVML, "nvidia"):
        detection = detect(files, hardware)
        detected = detection.types
        found += detection.differences if can_count else []
        if not detection.lacks_devices:
            types, lacking = detected, Counter()
    spare = [device for device in free if device not in detected]
    # A Gres= that misses some lines is only out of date, and does not ask for more of them.
    asked_for = lacking if files.detection or not listed - Counter(files.wanted) else Counter()
    on_purpose = _withheld(spare, entries, files, hardware, intent, asked_for)
    if on_purpose == free and not any(entry.stands_for or not entry.flaw for entry in entries):
        # The node would be left without GPUs, so its files no longer tell what the site wants.
        on_purpose = [row for row in free if is_display_card(row) or row.minor in intent.left_alone]
    unlisted = [device for device in free if device not in on_purpose]
    if files.detection and can_count:
        found += counts.undetected([device for device in spare if device in unlisted], files, hardware)
    elif not files.detection and not files.lacks_lines:
        found += _without_lines(unlisted, entries, files)
    if files.detection and any(entry.named.instances for entry in entries):
        found.append(Difference(Kind.AUTODETECT, "AutoDetect is on beside hand-written slices"))
    if files.lacks_plugin and hardware.gpus:
        found.append(Difference(Kind.AUTODETECT, "slurmd lacks the plugin for AutoDetect=nvml"))
    found += dynamic_differences(entries, files, hardware)
    return Comparison(
        files, hardware, intent, entries, found, lacking, unlisted, left_out + on_purpose, types, other_names
    )


def _is_uncounted_on_purpose(entry: Entry, intent: Intent) -> bool:
    if not (entry.is_dropped and entry.device) or entry.flaw or entry.device.minor in intent.for_jobs:
        return False
    return is_display_card(entry.device) or Kind.UNCOUNTED in intent.ignored


def _withheld(
    devices: list[Row],
    entries: Sequence[Entry],
    files: GresFiles,
    hardware: Hardware,
    intent: Intent,
    lacking: Mapping[str, int],
) -> list[Row]:
    """Those that the site keeps from jobs. A new slice is none of them: it was made to be used."""
    stale = [entry for entry in entries if entry.flaw not in (None, Flaw.SURPLUS) and not entry.stands_for]
    stale_minors = {minor for entry in stale for minor in entry.minors}
    # The line of a whole GPU that is gone may mean one that has come back under another minor.
    # So may a line that now names a display card.
    misses_a_gpu = any(entry.flaw in (Flaw.NO_GPU, Flaw.FOREIGN, Flaw.NO_FILE) for entry in stale)
    misses_a_gpu |= any(entry.device and is_display_card(entry.device) for entry in entries)
    has_a_list = bool(files.wanted if files.detection else entries) and not files.lacks_lines
    models_in_use = {entry.device.model for entry in entries if entry.device and not entry.is_dropped}
    has_larger = not all(map(is_display_card, hardware.devices))
    has_larger |= any(gpu["mig"] for gpu in hardware.gpus.values())  # It may have lost its slices.
    lines_name_all = len(entries) >= sum(files.wanted.values()) > 0
    site_knows = Kind.UNLISTED in intent.ignored or bool(files.detection and Kind.UNCOUNTED in intent.ignored)

    def is_withheld(device: Row) -> bool:
        if device.is_dynamic or device.minor in intent.for_jobs or device.minor in stale_minors:
            return False
        if files.detection and not files.is_typed:  # Only the lines can tell which device Slurm leaves out.
            return site_knows or (lines_name_all and is_display_card(device))
        if device.is_slice and site_knows and has_a_list:
            return True
        if any(may_stand_for(kind, device, hardware.model_of(device)) for kind in lacking):
            return False
        if is_display_card(device) and has_larger and device.model not in models_in_use:
            return True
        if device.is_slice:
            return has_a_list and device.minor in intent.left_alone
        return has_a_list and not misses_a_gpu and not intent.wants_whole_gpus

    return list(filter(is_withheld, devices))


def _of_other_names(files: GresFiles, hardware: Hardware) -> dict[Row, Record]:
    named = {
        files.named_by(unit).device(hardware.instances): one
        for one in files.other_records
        for unit in one.units
    }
    return {
        row: record for row in hardware.devices if (record := named.get((row.minor or 0, row.gi, row.ci)))
    }


def _without_lines(devices: list[Row], entries: Sequence[Entry], files: GresFiles) -> Iterator[Difference]:
    if files.wanted and not entries and autodetect.word_in(files.conf.autodetect):
        return  # The site relies on a plugin that does not run, which is a wrong count.
    # The whole GPU behind a line for its slices is not news.
    bare = {minor for entry in entries if entry.flaw is Flaw.BARE_GPU for minor in entry.minors}
    for device in devices:
        if device.minor not in bare:
            cause = f"no line has {device_name(device)}, so Slurm never grants it and every job can open it"
            yield Difference(Kind.UNLISTED, cause, device=device)
