"""What is compared, and the differences that a comparison finds."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property

from ...dynamic.config import DynamicGpus
from ...nodemap.device_files import DeviceFiles
from ...nodemap.model import Row
from ...nvidia.caps import Address
from ...nvidia.inventory import Gpu
from ...slurm import versions
from ...slurm.gres_conf import SHARED, GresConf, Record
from ...slurm.order import UNTYPED
from .repair import RepairedLine
from .text import counts_in
from .topology import CpuGeometry

# NVIDIA's cards for a console have 1 to 8 GiB. Its smallest current one for computing has 16.
MAX_DISPLAY_CARD_MIB = 8 << 10


@dataclass(frozen=True)
class GresFiles:
    """What Slurm's files say about one node."""

    conf: GresConf  # with its typing errors repaired
    gres: str
    addresses: Mapping[str, Address | None]  # of each device file in `conf`
    detection: str = ""  # the AutoDetect plugin that runs
    version: tuple[int, ...] = ()
    gres_types: Sequence[str] = ()
    geometry: CpuGeometry | None = None
    cluster_types: frozenset[str] = frozenset()  # the GPU Types in every Gres= of slurm.conf
    knows_gres: bool = True  # False for a node that slurm.conf lacks
    mistyped: Sequence[RepairedLine] = ()
    is_confined: bool = True
    lacks_plugin: bool = False  # for its AutoDetect=, so that slurmd does not start
    misspelt_paths: frozenset[str] = frozenset()  # they do not exist, and the driver has no such name

    @cached_property
    def records(self) -> list[Record]:
        """The GPU lines. While Gres= counts more than they list, also those whose Name= seems misspelt."""
        gpus = self.conf.gpus_in_any_case
        lacks_gpus = sum(len(record.units) for record in gpus) < sum(self.wanted.values())
        if self.detection or not lacks_gpus or "gpu" not in self.gres_types:
            return gpus
        meant = {*gpus, *(record for record in self._only_listings if record.name not in self.gres_types)}
        return [record for record in self.conf.records if record in meant]

    @cached_property
    def shares(self) -> list[Record]:
        return [record for record in self.conf.records if record.name in SHARED]

    @cached_property
    def other_records(self) -> list[Record]:
        """The lines that offer a GPU or slice under another name, such as Name=mig."""
        gpus = set(self.records)
        return [record for record in self._only_listings if record not in gpus]

    @cached_property
    def _only_listings(self) -> list[Record]:
        """The lines with a device that no GPU line has. A second resource on a listed GPU is not one."""
        listed = {one for gpu in self.conf.gpus_in_any_case for one in self.named_by(gpu.paths).addresses}
        return [
            record
            for record in self.conf.records
            if record.name not in SHARED and not listed.issuperset(self.named_by(record.paths).addresses)
        ]

    @cached_property
    def shares_in_force(self) -> list[Record]:
        """Slurm ignores the lines of a resource that GresTypes lacks."""
        return [record for record in self.shares if record.name in self.gres_types or not self.gres_types]

    @cached_property
    def wanted(self) -> dict[str, int]:
        return counts_in(self.gres)

    @property
    def is_typed(self) -> bool:
        """If not, Slurm forgets the Types of gres.conf."""
        return UNTYPED not in self.wanted

    @cached_property
    def spelling(self) -> dict[str, str]:
        """Each Type as it is first written, in Gres= or else in gres.conf, by its lower case."""
        kinds = [*self.wanted, *(record.type for record in self.records)]
        return {kind.lower(): kind for kind in reversed(kinds)}

    @cached_property
    def lacks_lines(self) -> bool:
        """Whether a line about this node is beyond repair, so that counts mean nothing."""
        return any("name=" in fault.statement.text.lower() for fault in self.conf.unreadable)

    @property
    def splits_multiple_files(self) -> bool:
        """With mps or shard in GresTypes, an older Slurm counts each of MultipleFiles= as a GPU."""
        shares = not set(SHARED).isdisjoint(self.gres_types)
        return shares and () < self.version < versions.SHARING_TAKES_MULTIPLE_FILES

    def named_by(self, paths: Sequence[str]) -> DeviceFiles:
        return DeviceFiles(tuple(filter(None, map(self.addresses.get, paths))))


@dataclass(frozen=True)
class Hardware:
    gpus: Mapping[int, Gpu]  # by minor
    instances: Mapping[tuple[int, int], list[int]]
    devices: Sequence[Row]  # every live slice and whole GPU
    dynamic: DynamicGpus | None = None
    is_complete: bool = True  # False if the driver did not answer for some GPU
    near_cores: Mapping[int, set[int]] = field(default_factory=dict)  # by minor; read only for AutoDetect

    def model_of(self, device: Row) -> str:
        return self.gpus[device.minor or 0]["name"] if device.minor in self.gpus else ""


def is_display_card(device: Row) -> bool:
    return not device.is_slice and 0 < (device.memory_mib or 0) <= MAX_DISPLAY_CARD_MIB


@dataclass(frozen=True)
class Intent:
    """What the admin has said beside Slurm's files. GPUs are named by their minors."""

    ignored: Collection[str] = ()  # IgnoreRules= of the settings
    for_jobs: Collection[int | None] = ()  # every device of these GPUs must be listed
    wants_whole_gpus: bool = False  # even those that neither file counts, unless they are display cards
    left_alone: Collection[int | None] = ()  # these keep their Types and their unlisted slices


class Kind(str, Enum):
    """Each value is the name under which check reports such a difference."""

    SYNTAX = "syntax"
    NO_SUCH_DEVICE = "no-such-device"
    NO_INSTANCES = "no-instances"
    MIG_OFF = "mig-off"
    SWAPPED_GPUS = "swapped-gpus"
    MIXED_CAPS = "mixed-caps"
    WRONG_PARENT = "wrong-parent"
    SPLIT_SLICE = "split-slice"
    DUPLICATE = "duplicate-device"
    NOT_WHOLE = "mig-gpu-as-whole"
    AMBIGUOUS = "ambiguous-instance"
    SURPLUS = "surplus-entry"
    DENIED_FILE = "parent-denied"
    TYPE_SIZE = "type-size"
    STALE_UUID = "stale-uuid"
    BAD_UUID = "bad-uuid"
    UNLISTED = "unlisted-device"
    UNCOUNTED = "uncounted-device"
    COUNT = "count-mismatch"
    BAD_GRES = "bad-gres"
    MIXED_TYPES = "mixed-types"
    LETTER_CASE = "letter-case"
    TYPE_COLLISION = "type-collision"
    MIXED_FLAGS = "mixed-flags"
    COUNT_ONLY = "count-only"
    LINKS = "bad-links"
    CORES = "bad-cores"
    CORES_NOT_DETECTED = "cores-not-detected"
    DETECTED_CORES = "detected-cores"
    UNBOUND = "autodetect-unbound"
    BAD_RECORD = "bad-record"
    MISSING_FILE = "missing-file"
    SHARED_MULTIPLE_FILES = "shared-multiple-files"
    SHARED_FILE = "shared-file-unlisted"
    SHARED_COUNT = "shared-count"
    AUTODETECT = "autodetect-mixed"
    DYNAMIC = "dynamic-mismatch"


@dataclass(frozen=True)
class Difference:
    """With neither a record nor a device, it is about Gres= or the node as a whole."""

    kind: Kind
    cause: str
    cure: str = ""  # empty if the edits say it best
    record: Record | None = None
    device: Row | None = None  # the one that has no line, or that the line should name

    def __str__(self) -> str:
        return f"{self.record.statement.where}: {self.cause}" if self.record else self.cause
