"""The node map: the table from Slurm's GRES index to a device."""

from __future__ import annotations

from ..errors import Problem

# Who orders the devices, where it is not gres.conf. Any other value names an AutoDetect plugin.
BY_NVML = "nvml"
BY_UNKNOWN = "unknown"  # AutoDetect is asked for, and we cannot tell whether it runs
NO_SLURM = "no-slurm"


class Row:
    """One GRES of Slurm's, or one device of the driver's. With a fault, it names no usable device."""

    index: int | None = None
    type = ""
    source = ""  # "gres.conf:15"
    minor: int | None = None
    gi: int | None = None
    ci: int | None = None
    profile = ""
    memory_mib: int | None = None
    uuid = ""
    fault = ""  # reads on from the row's name: "is GPU 3 instance 0, which no longer exists"
    needs: tuple[str, ...] = ()  # the files that CUDA opens; gres.conf may list fewer
    witness = ""  # a procfs file that is made anew with the slice
    witness_time: int | None = None

    def __init__(self, files: tuple[str, ...]) -> None:
        self.files = files

    @property
    def name(self) -> str:
        if self.index is None:
            return f"the device behind {self.files[-1]}"
        return f"GRES index {self.index} ({self.source})"

    @property
    def is_slice(self) -> bool:
        return self.gi is not None


class NodeMap:
    has_mig = True
    detection = ""  # empty where the rows have indices
    slurm_sets_cuda = True  # False under Flags=no_gpu_env
    constrain_devices = False  # as configured: it may have failed silently
    sure_rows: int | None = None  # where gres.conf falls short of Gres=, how many indices still hold
    shortfall = ""  # and the cause
    gpu_order: tuple[int, ...] = ()  # minors in PCI order; empty unless every GPU answered

    def __init__(self, node: str, rows: list[Row], others: list[Row]) -> None:
        self.node = node
        self.rows = rows
        self.others = others  # live devices that no working row names

    @property
    def unlisted(self) -> list[Row]:
        """The live devices that no row names, not even a faulty one."""
        named = {(row.minor, row.gi, row.ci) for row in self.rows}
        return [row for row in self.others if (row.minor, row.gi, row.ci) not in named]

    def at(self, indices: list[int]) -> list[Row]:
        if self.detection:
            why = (
                "there is no slurm.conf"
                if self.detection == NO_SLURM
                else "Slurm detects and sorts them itself"
            )
            raise Problem(f"the devices here have no known indices, as {why}", 'see "mig-resolve list"')
        if self.sure_rows is not None and max(indices, default=-1) >= self.sure_rows:
            raise Problem(f"GRES index {max(indices)} is uncertain: {self.shortfall}")
        for index in indices:
            if not 0 <= index < len(self.rows):
                last = len(self.rows) - 1
                known = {-1: "no gpu in its Gres=", 0: "only index 0"}.get(last, f"indices 0-{last}")
                raise Problem(
                    f"there is no GRES index {index}: this node has {known}", 'see "mig-resolve list"'
                )
        return [self.rows[index] for index in indices]


def uuids_of(rows: list[Row]) -> list[str]:
    for row in rows:
        if row.fault:
            raise Problem(f"{row.name} {row.fault}")
    return [row.uuid for row in rows]
