"""What slurm.conf needs for dynamic GPUs besides their Gres=. setup prints it, and check looks for it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ..slurm import hostlist
from ..slurm.files import Statement
from ..slurm.slurm_conf import SlurmConf
from .names import PAD_PARTITION, SIZE_GRES

PAD_TIER = 65533  # the highest that Slurm takes

_FLAGS_THAT_IMPLY_ALLOC = {"alloc", "contain", "x11", "runinjob", "forcerequeueonfail"}


@dataclass(frozen=True)
class NeededSetting:
    key: str
    value: str  # with what the site has there already
    without_it: str


@dataclass(frozen=True)
class ConfiguredPartition:
    statement: Statement
    values: Mapping[str, str]  # with those of the DEFAULT lines above it, in lower case

    @property
    def name(self) -> str:
        return self.statement.values["partitionname"]


def missing_settings(conf: SlurmConf) -> list[NeededSetting]:
    missing = []
    types = conf.items("GresTypes")
    if lacking := [name for name in ("gpu", "shard", SIZE_GRES) if name not in types]:
        missing.append(NeededSetting("GresTypes", ",".join(types + lacking), f"Slurm knows no {lacking[0]}"))
    filters = [name for name in conf.items("CliFilterPlugins") if not name.endswith("none")]
    if not any(name.endswith("lua") for name in filters):
        missing.append(
            NeededSetting("CliFilterPlugins", ",".join([*filters, "lua"]), "no job can ask for a size")
        )
    if not conf.has_item("PrologFlags", *_FLAGS_THAT_IMPLY_ALLOC):
        late = "a job of salloc gets its slice only with its first step"
        missing.append(NeededSetting("PrologFlags", ",".join([*conf.items("PrologFlags"), "Alloc"]), late))
    return missing


def partitions_with(conf: SlurmConf, node: str) -> list[ConfiguredPartition]:
    """A partition that names a NodeSet counts as having the node."""
    everywhere = {"all", *(one.value.lower() for one in conf.settings.get("nodeset", []))}
    found = []
    defaults: dict[str, str] = {}
    for setting in conf.settings.get("partitionname", []):
        values = defaults | dict(setting.statement.values)
        nodes = values.get("nodes", "")
        if setting.value.upper() == "DEFAULT":
            defaults = values
        elif (
            not everywhere.isdisjoint(nodes.lower().split(",")) or hostlist.position(nodes, node) is not None
        ):
            found.append(ConfiguredPartition(setting.statement, {k: v.lower() for k, v in values.items()}))
    return found


def why_pads_cannot_start(conf: SlurmConf, node: str) -> str | None:
    partitions = partitions_with(conf, node)
    own = next((partition for partition in partitions if partition.name == PAD_PARTITION), None)
    if not own:
        return f"{node} is in no partition {PAD_PARTITION}"
    if own.values.get("state", "up") != "up":
        return f"the partition {PAD_PARTITION} is not up"
    for other in partitions:
        if other is not own and _tier(other) >= _tier(own):
            return f"the partition {PAD_PARTITION} has no higher PriorityTier than {other.name}"
    return None


def partition_line(host_list: str) -> str:
    """It names each setting that a site's PartitionName=DEFAULT is likely to change."""
    return (
        f"PartitionName={PAD_PARTITION} Nodes={host_list} PriorityTier={PAD_TIER} "
        "Hidden=YES AllowGroups=root AllowAccounts=ALL AllowQos=ALL MaxTime=UNLIMITED DisableRootJobs=NO "
        "OverSubscribe=NO TRESBillingWeights=CPU=0 State=UP"
    )


def _tier(partition: ConfiguredPartition) -> int:
    tier = partition.values.get("prioritytier") or partition.values.get("priority", "1")
    return int(tier) if tier.isdecimal() else 1
