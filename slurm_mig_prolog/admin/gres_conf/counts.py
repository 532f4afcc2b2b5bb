"""The counts of Gres=, against the lines of gres.conf or against what AutoDetect finds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from ...nodemap.model import Row
from ...slurm.gres_conf import SHARED, parse_count
from .detection import ASK_SLURMD
from .entries import Entry
from .model import Difference, GresFiles, Hardware, Kind, is_display_card
from .text import counts_in, with_gpu_counts

_INVALID = "Slurm will not use the node"
_DROPPED = "Slurm drops the uncounted devices, which every job can then open"


def against_lines(files: GresFiles, hardware: Hardware | None, listed: Counter[str]) -> Iterator[Difference]:
    needs_files = hardware.gpus if hardware else all("countonly" not in one.flags for one in files.records)
    if not listed and not needs_files:
        return
    wanted = Counter[str]()
    for kind, count in files.wanted.items():
        wanted[files.spelling[kind.lower()]] += count
    wrong = [kind for kind in {**wanted, **listed} if wanted[kind] != listed[kind]]
    if any(wanted[kind] for kind in wrong):
        cause = f"Gres= has {_counted(wanted, wrong)} but gres.conf lists {_counted(listed, wrong)}"
    else:
        cause = f"Gres= does not count the {_counted(listed, wrong)} that gres.conf lists"
    if wanted - listed:
        yield Difference(Kind.COUNT, f"{cause}, so {_INVALID}")
    elif wrong:
        yield Difference(Kind.UNCOUNTED, f"{cause}, so {_DROPPED}")


def dropped_shares(files: GresFiles, entries: Iterable[Entry]) -> Iterator[Difference]:
    """With a GPU that Gres= does not count, Slurm drops its part of the mps and shard lines."""
    dropped = {path for entry in entries if entry.is_dropped and not entry.flaw for path in entry.files}
    for name in SHARED:
        listed = kept = 0
        for record in files.shares_in_force:
            if record.name == name and record.paths:
                count = parse_count(record.statement.values.get("count", "")) or 0
                listed += count
                kept += count * len(set(record.paths) - dropped) // len(record.paths)
        if kept < (wanted := sum(counts_in(files.gres, name).values())) <= listed:
            cause = f"Gres= has {name}:{wanted}, but the GPUs that it counts have {kept}, so {_INVALID}"
            yield Difference(Kind.COUNT, cause)


def _counted(counts: Mapping[str, int], kinds: list[str]) -> str:
    return with_gpu_counts("", {kind[:100]: counts[kind] for kind in kinds[:16]}) or "none"


def undetected(devices: list[Row], files: GresFiles, hardware: Hardware) -> Iterator[Difference]:
    """About the devices that are for jobs, but that AutoDetect gives no Type of Gres=."""
    count = sum(files.wanted.values())
    total = sum(not is_display_card(row) or (row in devices and files.is_typed) for row in hardware.devices)
    with_files = sum(len(record.units) for record in files.records if record.paths)
    if devices and count < total:
        kind = Kind.UNCOUNTED if count and hardware.instances else Kind.UNLISTED
        yield Difference(kind, f"Gres= counts {count} of {total} devices, so {_DROPPED}", ASK_SLURMD)
    elif devices and not files.is_typed and with_files < count < len(hardware.devices):
        cause = "Gres= has no Type, so AutoDetect may take the display card in place of another device"
        yield Difference(Kind.UNLISTED, cause, ASK_SLURMD)
