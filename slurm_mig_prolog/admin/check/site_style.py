"""Corrected lines that name a device as the site's other lines do."""

from __future__ import annotations

from ...nodemap.model import Row
from ...slurm.gres_conf import SHARED
from ..gres_conf import style
from .context import NodeFiles
from .entries import Entry
from .repair import with_files


def files_for(node: NodeFiles, device: Row, entry: Entry | None = None) -> tuple[str, ...]:
    """In the style of the good lines, or else of the entry that is being corrected."""
    examples = [other.named for other in node.entries if not other.flaw and other.named.instances]
    files = style.files_for(device, examples or ([entry.named] if entry else []), node.survey.instances)
    return files[-1:] if node.splits_multiple_files else files


def corrected_line(node: NodeFiles, entry: Entry) -> str | None:
    """The entry's line with all its flawed entries corrected. None unless that is a complete fix."""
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
