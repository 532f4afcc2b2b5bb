"""The node map: the table from Slurm's GRES index to a device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Optional

from ..errors import Problem

# NodeMap.detection: who orders the devices, if gres.conf does not. Any other value is an AutoDetect plugin.
BY_NVML = "nvml"
BY_UNKNOWN = "unknown"  # AutoDetect is asked for, and we cannot tell whether it runs
NO_SLURM = "no-slurm"


class Row(NamedTuple):
    """One GRES of Slurm's, or one device of the driver's. With a fault, it names no usable device."""

    # From Slurm's files
    files: tuple[str, ...]
    index: Optional[int] = None  # type: ignore[assignment]  # A tuple has a method of this name.
    type: str = ""
    source: str = ""  # such as "gres.conf:15"
    typed_uuid: str = ""  # UUID= of gres.conf. Slurm may tell it to a task, though it is stale.
    cores: str = ""  # Cores= as it is typed

    # From the driver
    minor: Optional[int] = None
    gi: Optional[int] = None
    ci: Optional[int] = None
    model: str = ""  # of a whole GPU
    profile: str = ""
    memory_mib: Optional[int] = None
    uuid: str = ""
    needs: tuple[str, ...] = ()  # the files that CUDA opens; gres.conf may list fewer

    is_dynamic: bool = False  # Its jobs get slices that are in no row. dynamic/ sets it.

    fault: str = ""  # continues the row's name: "is GPU 3 instance 0, which no longer exists"
    may_work: bool = False  # despite the fault: a cgroup hid the device from us, or the driver was slow
    is_unanswered: bool = False  # the device exists, but the driver failed or hung when asked for it

    @property
    def name(self) -> str:
        if self.index is None:
            return f"the device behind {self.files[-1]}"
        return f"GRES index {self.index} ({self.source})"

    @property
    def can_be_bound(self) -> bool:
        """Whether its UUID is what a task needs."""
        return not self.fault and not self.is_dynamic

    @property
    def is_slice(self) -> bool:
        return self.gi is not None


class NodeMap(NamedTuple):
    node: str
    rows: tuple[Row, ...] = ()
    others: tuple[Row, ...] = ()  # live devices that no working row names
    has_mig: bool = True
    detection: str = ""  # empty if the rows have indices
    slice_lines: tuple[Row, ...] = ()  # the slices that gres.conf lists beside AutoDetect
    gres_types: tuple[str, ...] = ()  # the Type of each GRES that Gres= counts, in its order
    slurm_sets_cuda: bool = True  # False under Flags=no_gpu_env
    constrain_devices: bool = False  # as configured: Slurm may have failed to, in silence
    first_uncertain_index: Optional[int] = None  # if gres.conf lists fewer devices than Gres= counts
    shortfall: str = ""  # the same in words
    slurm_version: tuple[int, ...] = ()  # only under AutoDetect=nvml, whose order depends on it
    gpu_order: tuple[int, ...] = ()  # minors in PCI order; empty unless every GPU answered

    @property
    def unlisted(self) -> tuple[Row, ...]:
        """The live devices that no row names, not even a faulty one."""
        named = {(row.minor, row.gi, row.ci) for row in self.rows}
        return tuple(row for row in self.others if (row.minor, row.gi, row.ci) not in named)

    def at(self, indices: Sequence[int]) -> tuple[Row, ...]:
        see_list = 'see "mig-resolve list"'
        if self.detection == NO_SLURM:
            raise Problem("the devices here have no known indices, as there is no slurm.conf", see_list)
        if self.detection:
            raise Problem(
                "the devices here have no known indices, as Slurm detects and sorts them itself", see_list
            )
        if self.first_uncertain_index is not None and max(indices, default=-1) >= self.first_uncertain_index:
            raise Problem(f"GRES index {max(indices)} is uncertain: {self.shortfall}")
        for index in indices:
            if not 0 <= index < len(self.rows):
                last = len(self.rows) - 1
                known = {-1: "no gpu in its Gres=", 0: "only index 0"}.get(last, f"indices 0-{last}")
                raise Problem(f"there is no GRES index {index}: this node has {known}", see_list)
        return tuple(self.rows[index] for index in indices)


def uuids_of(rows: Sequence[Row]) -> list[str]:
    for row in rows:
        if row.fault:
            raise Problem(f"{row.name} {row.fault}")
        if row.is_dynamic:
            cause = f"{row.name} is a dynamic GPU, and the Prolog has made no slice on it for this job"
            raise Problem(cause, "submit the job again, and ask your admin to look for mig-prolog in syslog")
    return [row.uuid for row in rows]
