"""The Types that devices get in gres.conf: by a pattern, which can be inferred from a site's own."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ...errors import Problem, WrongCall, quoted
from ...nodemap.join import rows_of
from ...nodemap.survey import Survey
from ...slurm.order import UNTYPED, wanted_counts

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
    """Patterns for slices and for whole GPUs. `kept` has a site's own words, by (GPU name, profile)."""

    slices: str = DEFAULT_PATTERN
    whole: str | None = None  # None: the slices' pattern, less the profile
    kept: Mapping[tuple[str, str], str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for pattern in (self.slices, self.whole or ""):
            if _UNFIT.search(_FIELD.sub(lambda m: "" if m[1] in FIELDS else m[0], pattern)):
                fields = ", ".join(f"{{{name}}}" for name in FIELDS)
                raise WrongCall(
                    f"{quoted(pattern)} is no Type pattern", f"use letters, digits, _.+- and {fields}"
                )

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


def infer_naming(survey: Survey) -> Naming:
    """The style of the node's present gres.conf, or else of its Gres=, or else the default.

    It reads the Types as text, so it also works when the files describe slices that are gone.
    """
    gpu_names = {gpu["minor"]: gpu["name"] for gpu in survey.inventory["gpus"]}
    present = _present_types(survey, gpu_names)
    usable = [(kind, device) for kind, device in present if not _UNFIT.search(kind)]
    if usable and not any(kind for kind, _ in usable):
        lists_slices = any(device and device[1] for _, device in usable)
        return Naming(UNTYPED) if lists_slices or not survey.instances else Naming()
    names = sorted(set(gpu_names.values()))
    slices = _commonest(_as_pattern(kind, names) for kind, _ in usable if PROFILE.search(kind))
    own_words = [(kind, device) for kind, device in usable if kind and not PROFILE.search(kind)]
    whole = _commonest(_as_pattern(kind, names) for kind, device in own_words if not (device and device[1]))
    whole = whole if whole and "{" in whole else None
    # A word such as "small" is kept only while every line that has it means one kind of device.
    meanings = Counter(kind for kind, _ in set(own_words))
    kept = {device: kind for kind, device in reversed(own_words) if device and meanings[kind] == 1}
    return Naming(slices or (f"{whole}_{{profile}}" if whole else DEFAULT_PATTERN), whole, kept)


def _present_types(survey: Survey, gpu_names: dict[int, str]) -> list[tuple[str, tuple[str, str] | None]]:
    """Each Type in use, with the (GPU name, profile) of its device where that is live."""
    try:
        records = survey.gres_conf.gpus
        if not records:
            return [(kind, None) for kind in wanted_counts(survey.node_gres[0])]
    except Problem:
        return []
    units = [(record, unit) for record in records for unit in record.units]
    return [
        (row.type, (gpu_names[row.minor], row.profile) if row.uuid and row.minor in gpu_names else None)
        for row in survey.hardware.joined_rows(rows_of(units))
    ] or [(record.type, None) for record in records]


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
