"""The files by which a corrected line names a device.

Sites name a slice by one cap or both, with or without its parent GPU. A device cgroup denies a job every
listed file that its own line lacks, so one line in another style can lock the others out.
"""

from __future__ import annotations

from ...nodemap.model import Row
from ...slurm.gres_conf import SHARED
from .context import NodeFiles
from .entries import Entry
from .repair import with_files


def files_for(node: NodeFiles, device: Row, entry: Entry | None = None) -> tuple[str, ...]:
    """In the style of the nearest good lines, or else of the entry that is being corrected."""
    if not device.is_slice:
        return device.needs
    good = [other.named for other in node.entries if not other.flaw and other.named.instances]
    same_gpu = [files for files in good if files.instances[0][0] == device.minor]
    same_gi = [files for files in same_gpu if files.instances[0][1] == device.gi]
    models = same_gi or same_gpu or ([entry.named] if entry and entry.named.instances else good)
    parent, gi_cap, ci_cap = device.needs
    if not models:
        return (ci_cap,) if node.splits_multiple_files else device.needs
    cis = [ci for _, gi, ci in models[0].addresses if gi is not None]
    shares_its_gi = "c." in device.profile  # as in 1c.3g.40gb: only the CI cap tells such slices apart
    if len(cis) > 1:
        caps: tuple[str, ...] = (gi_cap, ci_cap)
    else:
        caps = (gi_cap,) if cis == [None] and not shares_its_gi else (ci_cap,)
    return (parent, *caps) if any(files.parents for files in same_gpu or models[:1]) else caps


def corrected_line(node: NodeFiles, entry: Entry) -> str | None:
    """The entry's line with all its flawed entries corrected. None unless that is a complete cure."""
    units = []
    for other in node.entries:
        if other.record is entry.record:
            if other.flaw and not other.meant:
                return None
            units.append(files_for(node, other.meant, other) if other.meant else other.files)
    return line_with(node, entry, units)


def line_with(node: NodeFiles, entry: Entry, units: list[tuple[str, ...]]) -> str | None:
    """The entry's line with other files for its GPUs. None where Slurm would not take that."""
    files = [path for unit in units for path in unit]
    is_multiple = len(files) > len(units)
    shared = {path for record in node.conf.records if record.name in SHARED for path in record.paths}
    lost = set(entry.record.paths) - set(() if is_multiple else files)
    if shared & lost or (is_multiple and (len(units) > 1 or node.splits_multiple_files)):
        return None
    return with_files(entry.record.statement, "MultipleFiles" if is_multiple else "File", files)
