"""The Types that devices get in gres.conf: by a pattern, which can be inferred from a site's own."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from ...errors import Problem, WrongCall, quoted
from ...nodemap.model import BY_NVML, Row
from ...nodemap.survey import Survey
from ...slurm import versions
from ...slurm.gres_conf import dynamic_type, is_dynamic_type
from ...slurm.order import UNTYPED
from .present import PresentFiles, read_present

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


def fits(kind: str, device: Row) -> bool:
    """Whether a Type names no size, or the device's."""
    said, real = PROFILE.search(kind), PROFILE.search(device.profile)
    if not said or not real:
        return not said
    # Slurm 22.05 and slurm-mig-discovery name a slice by its usable memory: an H200's 1g.18gb is 1g.16gb.
    usable = device.memory_mib // 1024 if device.memory_mib else int(real["gb"]) - 1
    near = min(usable, int(real["gb"]) - 1) <= int(said["gb"]) <= int(real["gb"]) + 1
    return near and said["g"] == real["g"] and said["c"] in (None, real["c"] or real["g"])


def infer_naming(survey: Survey) -> Naming:
    """The style of the node's present gres.conf, or else of its Gres=, or else the default.

    It reads the Types as text, so it also works when the files describe slices that are gone.
    """
    models = {gpu["minor"]: gpu["name"] for gpu in survey.inventory["gpus"]}
    present = read_present(survey)
    detected = detected_types(survey, present)
    types = _present_types(present, detected)
    if types and not any(kind for kind, _ in types):
        lists_slices = any(device and device.is_slice for _, device in types)
        return Naming(UNTYPED) if lists_slices or not survey.instances else Naming()
    names = sorted(set(models.values()))
    slices = _commonest(_as_pattern(kind, names) for kind, _ in types if PROFILE.search(kind))
    own_words = [
        kind for kind, row in types if kind and not PROFILE.search(kind) and not (row and row.is_slice)
    ]
    whole = _commonest(_as_pattern(kind, names) for kind in own_words)
    whole = whole if whole and "{" in whole else None
    patterns = Naming(slices or (f"{whole}_{{profile}}" if whole else DEFAULT_PATTERN), whole)

    working = {row: kind for kind, row in types if kind and row and fits(kind, row)}
    kinds_of_device = {
        row: (models[row.minor], row.profile)
        for row in survey.hardware.device_rows()
        if row.uuid and row.minor in models
    }
    kept = {}
    for row, model_and_profile in kinds_of_device.items():
        by_pattern = patterns.type_of(*model_and_profile)
        spellings = [kind for kind, _ in types if _without_memory(kind) == _without_memory(by_pattern)]
        if by_pattern not in spellings and (kind := next((one for one in spellings if fits(one, row)), None)):
            kept[model_and_profile] = kind
    kept |= {kinds_of_device[row]: kind for row, kind in reversed(working.items())}
    in_use = {(row.uuid, row.profile): kind for row, kind in working.items()}
    return replace(patterns, kept=kept, in_use=in_use)


def detected_types(survey: Survey, present: PresentFiles) -> dict[Row, str]:
    """Under AutoDetect=nvml, the Type of Gres= that each device gets. Empty unless all slices get one.

    Slurm gives a Type to any device whose name contains it.
    """
    try:
        if survey.detection != BY_NVML or any(one.named.instances for one in present.gpus):
            return {}
        version = survey.slurm.version()
    except Problem:
        return {}
    models = {gpu["minor"]: gpu["name"] for gpu in survey.inventory["gpus"]}
    rows = [row for row in survey.hardware.device_rows() if row.uuid]
    free = {row: " ".join(detected_names(models[row.minor or 0], row, version)) for row in rows}
    types = {}
    for kind, count in sorted(present.counts.items(), key=lambda item: -len(item[0])):
        matching = [row for row, names in free.items() if kind.lower() in names]
        if len(matching) < count:
            return {}
        matching.sort(key=lambda row: row.is_slice)  # "a100" means the whole GPUs, if there are any.
        for row in matching[:count]:
            types[row] = kind
            del free[row]
    # With no Type to go by, Slurm may take a display card and drop another device.
    return {} if any(row.is_slice or UNTYPED in present.counts for row in free) else types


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


def _present_types(present: PresentFiles, detected: dict[Row, str]) -> list[tuple[str, Row | None]]:
    """Each Type in use, spelled as in Gres=, with its device where that is live."""
    types: list[tuple[str, Row | None]] = [(kind, row) for row, kind in detected.items()]
    if any(one.record.type for one in present.gpus) or not types:
        types += [(one.record.type, one.device) for one in present.gpus]
    spelling = {kind.lower(): kind for kind in reversed([*present.counts, *(kind for kind, _ in types)])}
    if not any(kind for kind, _ in types):
        types += [(kind, None) for kind in present.counts if kind or not types]
    return [
        (spelling[kind.lower()], row)
        for kind, row in types
        if not (_UNFIT.search(kind) or is_dynamic_type(kind))
    ]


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
