"""Which AutoDetect plugin really runs. Many sites ask for nvml on a Slurm that was built without it."""

from __future__ import annotations

from ..errors import Problem
from . import versions
from .installation import Installation

NVML_LINK = "libnvidia-ml.so"

# Slurm takes the first of these that the value contains, and ignores any other value, such as "all".
_WORDS = ("full", "nvml", "rsmi", "oneapi", "nrt", "nvidia", "amd", "tpu")  # The last two are from 26.11.


def word_in(value: str) -> str:
    """How Slurm reads a value of AutoDetect=. Empty for "off", and for a value that it does not know."""
    return next((word for word in _WORDS if word in value.lower()), "")


def running_plugin(value: str, slurm: Installation, plugin_dir: str) -> str | None:
    """Such as "nvml". Empty if Slurm goes by the lines of gres.conf alone, and None if we cannot tell."""
    word = word_in(value)
    if not word:
        return ""
    installed = slurm.plugins(plugin_dir)
    if installed is None:
        return None
    wanted = ("nvml", "nvidia") if word == "full" else (word,)
    plugin = next((name for name in wanted if name in installed), "")
    try:
        if plugin and word == "full" and slurm.version() < versions.DYNAMIC_NODES_AUTODETECT:
            return ""
        return "" if plugin == "nvml" and lacks_nvml_link(slurm) else plugin
    except Problem:
        return None


def stops_slurmd(value: str, running: str, slurm: Installation) -> bool:
    """Most builds go on without a plugin that AutoDetect= asks for. `running` is the one that runs."""
    if running or word_in(value) != "nvml":
        return False
    series = slurm.version_if_known()[:2]
    return series == versions.DEBIAN_SERIES_THAT_NEEDS_THE_NVML_PLUGIN and slurm.is_debians()


def lacks_nvml_link(slurm: Installation) -> bool:
    """An older Slurm loads NVML only by its development link, which many driver packages leave out."""
    return not slurm.can_load(NVML_LINK) and slurm.version() < versions.NVML_LOADS_BY_SONAME
