"""The Types that devices get in gres.conf: by a pattern, which can be inferred from a site's own."""

from __future__ import annotations

import functools
import itertools
import re
from collections import ChainMap, Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...dynamic.names import dynamic_type, is_dynamic_type
from ...errors import WrongCall, quoted
from ...nodemap.model import Row
from ...slurm import versions
from ...slurm.order import UNTYPED
from ...slurm.type_ids import type_id
from .model import Hardware, is_display_card

DEFAULT_PATTERN = "{model}_{profile}"
FIELDS = ("profile", "profile_", "model", "MODEL", "name")

PROFILE = re.compile(
    r"(?:(?P<c>[0-9])c[._])?(?P<g>[0-9])g(?P<dot>[._])(?P<gb>[0-9]{1,4})gb(?:[+_.-](?:me[._]all|me|gfx)\b)*",
    re.IGNORECASE,
)
_FIELD = re.compile(r"\{(\w*)\}")
_UNFIT = re.compile(r"[^A-Za-z0-9_.+-]")


@dataclass(frozen=True)
class Naming:
    """Patterns for slices and for whole GPUs, and the Types that a site already has."""

    slices: str = DEFAULT_PATTERN
    whole: str | None = None  # None: the slices' pattern, less the profile
    kept: Mapping[tuple[str, str], str] = field(default_factory=dict)  # by (GPU name, profile)
    in_use: Mapping[tuple[str, str], str] = field(default_factory=dict)  # by (UUID, profile)

    def __post_init__(self) -> None:
        for pattern in (self.slices, self.whole or ""):
            if _UNFIT.search(_FIELD.sub(lambda m: "" if m[1] in FIELDS else m[0], pattern)):
                fields = ", ".join(f"{{{name}}}" for name in FIELDS)
                raise WrongCall(
                    f"{quoted(pattern)} is no Type pattern", f"use letters, digits, _.+- and {fields}"
                )

    def with_whole(self, pattern: str) -> Naming:
        """Another pattern for whole GPUs, in place of the Types that they have."""
        kept, in_use = (
            {key: kind for key, kind in types.items() if key[1]} for types in (self.kept, self.in_use)
        )
        return Naming(self.slices, pattern, kept, in_use)

    def type_for(self, gpu_name: str, device: Row) -> str:
        if device.is_dynamic:
            return dynamic_type(device.minor or 0)
        return self.in_use.get((device.uuid, device.profile)) or self.type_of(gpu_name, device.profile)

    def type_of(self, gpu_name: str, profile: str = "") -> str:
        """A whole GPU has no profile."""
        if self.slices == UNTYPED:
            return UNTYPED
        if (gpu_name, profile) in self.kept:
            return self.kept[gpu_name, profile]
        whole = re.sub(r"[_.-]?\{profile_?\}", "", self.whole or self.slices).strip("_.-") or "{model}"
        values = fields_of(gpu_name, profile)
        return _FIELD.sub(lambda match: values[match[1]], self.slices if profile else whole)


def fields_of(gpu_name: str, profile: str = "") -> dict[str, str]:
    """For "NVIDIA A100-SXM4-40GB" the model is a100, and the name, as Slurm has it, nvidia_a100-sxm4-40gb."""
    words = re.findall(r"[A-Za-z0-9]+", gpu_name)
    model = next((word for word in words if not word.isalpha()), words[-1] if words else "gpu")
    if model.isdigit():
        model = "".join(word for word in words[: words.index(model) + 1] if word != "NVIDIA")
    profile = _UNFIT.sub("_", profile)
    return {
        "profile": profile,
        "profile_": re.sub(r"[.+-]", "_", profile) if "-" not in profile else profile.replace(".", "_"),
        "model": model.lower(),
        "MODEL": model.upper(),
        "name": _UNFIT.sub("_", gpu_name.lower()) or "gpu",
    }


def can_be_asked_for(kind: str) -> bool:
    """These signs divide the parts of Gres= and of a job's --gres."""
    return not re.search("[=:,]", kind)


def fits(kind: str, device: Row) -> bool:
    """Whether a Type names no size, or the device's."""
    said, real = PROFILE.search(kind), PROFILE.search(device.profile)
    if not said or not real:
        return not said
    # Slurm 22.05 and slurm-mig-discovery name a slice by its usable memory: an H200's 1g.18gb is 1g.16gb.
    usable = device.memory_mib // 1024 if device.memory_mib else int(real["gb"]) - 1
    near = min(usable, int(real["gb"]) - 1) <= int(said["gb"]) <= int(real["gb"]) + 1
    return near and said["g"] == real["g"] and said["c"] in (None, real["c"] or real["g"])


def may_stand_for(kind: str, device: Row, gpu_name: str) -> bool:
    """Whether a Type of Gres= could be this device's. A card's name means the whole card."""
    names_the_card = bool(kind) and kind.lower() in fields_of(gpu_name)["name"]
    if is_display_card(device):
        return names_the_card
    return fits(kind, device) and not (device.is_slice and names_the_card)


def share_out(
    counts: Mapping[str, int], devices: Sequence[Row], hardware: Hardware, profiles: Mapping[str, set[str]]
) -> dict[Row, str]:
    """The devices that these Types stand for, where that is clear. `profiles` says what some mean already."""
    types: dict[Row, str] = {}
    for kind in sorted(counts, key=lambda kind: not PROFILE.search(kind)):
        alike: dict[str, list[Row]] = {}  # by the name that AutoDetect would give them
        for row in devices:
            model = hardware.model_of(row)
            has_its_size = row.profile in profiles.get(kind, [row.profile])
            if row not in types and has_its_size and may_stand_for(kind, row, model):
                alike.setdefault(detected_names(model, row, ())[0], []).append(row)
        groups = [rows for name, rows in alike.items() if kind.lower() in name] or list(alike.values())
        if len(groups) > 1 and kind and not (len(counts) == 1 and counts[kind] == sum(map(len, groups))):
            groups = [rows for rows in groups if len(rows) == counts[kind]]
            groups = groups if len(groups) == 1 else []
        types.update({row: kind for rows in groups for row in rows})
    return types


def infer_naming(types: Sequence[tuple[str, Row | None]], hardware: Hardware) -> Naming:
    """The style of a site's Types, each of which comes with its device where that is live.

    It reads the Types as text, so it also works when the files describe slices that are gone.
    """
    if types and not any(kind for kind, _ in types):
        lists_slices = any(device and device.is_slice for _, device in types)
        return Naming(UNTYPED) if lists_slices or not hardware.instances else Naming()
    working = {row: kind for kind, row in types if kind and row and fits(kind, row)}
    working = {
        row: kind
        for row, kind in working.items()
        if kind.isascii() and can_be_asked_for(kind) and not is_dynamic_type(kind)
    }
    types = [(kind, row) for kind, row in types if not (_UNFIT.search(kind) or is_dynamic_type(kind))]
    names = sorted({gpu["name"] for gpu in hardware.gpus.values()})
    slices = _commonest(_as_pattern(kind, names) for kind, _ in types if PROFILE.search(kind))
    own_words = [
        kind for kind, row in types if kind and not PROFILE.search(kind) and not (row and row.is_slice)
    ]
    whole = _commonest(_as_pattern(kind, names) for kind in own_words)
    whole = whole if whole and "{" in whole else None
    patterns = Naming(slices or (f"{whole}_{{profile}}" if whole else DEFAULT_PATTERN), whole)

    kept = {}
    for row in hardware.devices:
        by_pattern = patterns.type_of(hardware.model_of(row), row.profile)
        spellings = [kind for kind, _ in types if _without_memory(kind) == _without_memory(by_pattern)]
        if by_pattern not in spellings and (kind := next((one for one in spellings if fits(one, row)), None)):
            kept[hardware.model_of(row), row.profile] = kind
    kept |= {(hardware.model_of(row), row.profile): kind for row, kind in reversed(working.items())}
    in_use = {(row.uuid, row.profile): kind for row, kind in working.items()}
    return replace(patterns, kept=kept, in_use=in_use)


def without_collisions(
    kinds: Iterable[str], in_use: frozenset[str], is_detected: bool = False
) -> dict[str, str]:
    """A name for each Type that Slurm takes for no other. One that is in use, or sorts first, stays as it is.

    Under AutoDetect the name must still be a part of the device's, so it can only get shorter.
    """
    owners = ChainMap({}, _first_with_each_id(in_use))
    kinds = sorted(set(kinds))
    for kind in kinds:
        owners.setdefault(type_id(kind), kind)
    names = {}
    for kind in kinds:
        other = kind.removesuffix("b") if is_detected else kind.replace(".", "_")
        choices = itertools.chain([kind, other], (f"{kind}_{number}" for number in itertools.count(2)))
        names[kind] = next(name for name in choices if owners.setdefault(type_id(name), name) == name)
    return names


@functools.lru_cache(maxsize=1)  # It is the same for each node of a cluster.
def _first_with_each_id(kinds: frozenset[str]) -> dict[int, str]:
    return {type_id(kind): kind for kind in sorted(kinds, reverse=True)}


def detected_names(gpu_name: str, device: Row, version: tuple[int, ...]) -> list[str]:
    """What AutoDetect=nvml calls a device. There are two choices where we do not know what a version does."""
    name = fields_of(gpu_name)["name"]
    parts = PROFILE.search(device.profile)
    if not parts:
        return [name]
    name = name.partition("-")[0]  # Slurm calls an A100-SXM4-40GB's slice nvidia_a100_1g.5gb.
    as_the_driver = f"{name}_{device.profile}"
    rounded = f"{name}_{parts['g']}g.{((device.memory_mib or 0) + 512) // 1024}gb"
    if version >= versions.NVML_NAMES_SLICES_AS_THE_DRIVER:
        return [as_the_driver]
    return (
        [rounded] if () < version < versions.NVML_MAY_NAME_SLICES_AS_THE_DRIVER else [as_the_driver, rounded]
    )


def _without_memory(kind: str) -> str:
    return re.sub(r"[0-9]+gb", "", kind, flags=re.IGNORECASE)


def _as_pattern(kind: str, gpu_names: list[str]) -> str:
    pattern = PROFILE.sub(lambda match: "{profile}" if match["dot"] == "." else "{profile_}", kind, count=1)
    for name in ("name", "model", "MODEL"):
        for value in (fields_of(gpu_name)[name] for gpu_name in gpu_names):
            word = rf"(?<![A-Za-z0-9{{]){re.escape(value)}(?![A-Za-z0-9}}])"
            if re.search(word, pattern):
                return re.sub(word, f"{{{name}}}", pattern, count=1)
    return pattern


def _commonest(patterns: Iterable[str]) -> str | None:
    return next((pattern for pattern, _ in Counter(patterns).most_common(1)), None)
