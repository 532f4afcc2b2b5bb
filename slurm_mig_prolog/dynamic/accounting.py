"""What slurmdbd's limits and billing need on a node with dynamic GPUs."""

from __future__ import annotations

from collections.abc import Iterator

from ..slurm.slurm_conf import SlurmConf
from .names import PAD_PARTITION
from .pads import PAD_QOS
from .slurm_conf import ConfiguredPartition, NeededSetting, missing_settings, partitions_with

# A job that asks for a size holds shards. One that gets a dynamic GPU in another way holds the GPU.
_COUNTED = ("gres/gpu", "gres/shard")

CREATE_PAD_QOS = f"sacctmgr add qos {PAD_QOS} UsageFactor=0 && sacctmgr modify user root set qos+={PAD_QOS}"


def pad_qos_notes(conf: SlurmConf) -> list[str]:
    note = f'Unless the QOS {PAD_QOS} exists, run "{CREATE_PAD_QOS}". It keeps your limits off the pads.'
    return [note] if conf.enforces_limits else []


def settings_to_add(conf: SlurmConf) -> list[NeededSetting]:
    """All that setup and reslice print: what dynamic slices need to work, and to be counted."""
    tres = missing_tres(conf)
    return [*missing_settings(conf), *([tres] if tres else [])]


def missing_tres(conf: SlurmConf) -> NeededSetting | None:
    if not conf.value("accountingstoragetype").lower().endswith("slurmdbd"):
        return None
    lacking = [name for name in _COUNTED if not conf.has_item("AccountingStorageTRES", name)]
    if not lacking:
        return None
    value = ",".join([*conf.items("AccountingStorageTRES"), *lacking])
    return NeededSetting("AccountingStorageTRES", value, f"no limit or bill counts {lacking[0]}")


def unbilled(conf: SlurmConf, node: str) -> Iterator[tuple[ConfiguredPartition, str]]:
    """Each partition that bills for one way to get a slice, with the resource of the other way."""
    for partition in partitions_with(conf, node):
        weights = partition.values.get("tresbillingweights", "").split(",")
        lacking = set(_COUNTED) - {weight.partition("=")[0] for weight in weights}
        if len(lacking) == 1 and partition.name != PAD_PARTITION:
            yield partition, lacking.pop()
