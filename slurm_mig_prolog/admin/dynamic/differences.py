"""The differences between Slurm's files and the node's dynamic GPUs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...dynamic.gres import has_its_dynamic_type, has_its_shards_and_sizes, shard_line_mismatches
from ..gres_conf.entries import Entry
from ..gres_conf.model import Difference, GresFiles, Hardware, Kind

OTHER_SHARDS = "Gres= has other shards or sizes than the dynamic GPUs"


def dynamic_differences(
    entries: Sequence[Entry], files: GresFiles, hardware: Hardware
) -> Iterator[Difference]:
    for entry in entries:
        if (device := entry.stands_for) and not has_its_dynamic_type(entry.record.type, device):
            cause = (
                f"GPU {device.minor} is {'' if device.is_dynamic else 'not '}dynamic, unlike the line's Type"
            )
            yield Difference(Kind.DYNAMIC, cause, record=entry.record)
    for record, cause in shard_line_mismatches(files.conf, hardware.dynamic):
        yield Difference(Kind.DYNAMIC, cause, record=record)
    if not has_its_shards_and_sizes(files.gres, hardware.dynamic):
        yield Difference(Kind.DYNAMIC, OTHER_SHARDS)
