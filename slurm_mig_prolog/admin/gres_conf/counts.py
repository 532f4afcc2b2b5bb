"""The counts of Gres=, against the lines of gres.conf or against what AutoDetect finds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

from ...nodemap.model import BY_NVML, Row
from .model import Difference, GresFiles, Hardware, Kind, is_display_card
from .text import with_gpu_counts
from .type_names import detected_names

_INVALID = "Slurm will not use the node"
_DROPPED = "Slurm drops the uncounted devices, which every job can then open"
_ASK_SLURMD = 'use the Types and counts that "slurmd -G" prints'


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


def _counted(counts: Mapping[str, int], kinds: list[str]) -> str:
    return with_gpu_counts("", {kind[:100]: counts[kind] for kind in kinds[:16]}) or "none"


def detect(
    files: GresFiles, hardware: Hardware, devices: list[Row], listed: Counter[str]
) -> tuple[dict[Row, str], list[Difference]]:
    """AutoDetect gives a Type any device whose name contains it, and starts with the longest of both.

    Slurm keeps a line with files, whether or not it detects them.
    """
    found = [device for device in devices if files.detection == BY_NVML or not device.is_slice]
    names = {device: detected_names(hardware.model_of(device), device, files.version) for device in found}
    in_order = sorted(found, key=lambda device: -len(names[device][0])) if files.is_typed else found
    full_names = ", ".join(dict.fromkeys(choices[0] for choices in names.values()))[:300]
    types: dict[Row, str] = {}
    refusals = []
    for kind in sorted(files.wanted, key=len, reverse=True):
        matching = [
            row for row in in_order if row not in types and any(kind.lower() in n for n in names[row])
        ]
        types.update(dict.fromkeys(matching[: max(files.wanted[kind] - listed[kind], 0)], kind))
        if files.wanted[kind] > (matches := len(matching) + listed[kind]):
            cause = (
                f"Gres= has {_counted(files.wanted, [kind])} but AutoDetect finds {matches}, so {_INVALID}"
            )
            cure = f"count them again, and write the Types in full: {full_names}"
            refusals.append(Difference(Kind.COUNT, cause, cure if full_names else _ASK_SLURMD))
    total, gpus = sum(files.wanted.values()), len(hardware.gpus)
    if files.detection == BY_NVML and total < gpus and any(not device.is_slice for device in types):
        cause = f"AutoDetect gives each whole GPU {gpus} Links, but Gres= counts {total}, so {_INVALID}"
        cure = "count every GPU, or turn AutoDetect off and list those for jobs"
        refusals.append(Difference(Kind.COUNT, cause, cure))
    return types, refusals


def undetected(devices: list[Row], files: GresFiles, hardware: Hardware) -> Iterator[Difference]:
    """About the devices that are for jobs, but that AutoDetect gives no Type of Gres=."""
    count = sum(files.wanted.values())
    total = sum(not is_display_card(row) or (row in devices and files.is_typed) for row in hardware.devices)
    if devices and count < total:
        kind = Kind.UNCOUNTED if count and hardware.instances else Kind.UNLISTED
        yield Difference(kind, f"Gres= counts {count} of {total} devices, so {_DROPPED}", _ASK_SLURMD)
    elif devices and not files.is_typed and not files.records and count < len(hardware.devices):
        cause = "Gres= has no Type, so AutoDetect may take the display card in place of another device"
        yield Difference(Kind.UNLISTED, cause, _ASK_SLURMD)
