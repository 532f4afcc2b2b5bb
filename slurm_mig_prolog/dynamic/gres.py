"""Dynamic GPUs in Gres= and gres.conf.

    Gres=gpu:dynamic0:1,shard:dynamic0:49,migsize:1g.10gb:no_consume:7,migsize:2g.20gb:no_consume:13,...

Each dynamic GPU is listed whole, under a Type of its own, so that a pad can ask for its shards.
A job asks for shards and for one "migsize", which keeps it to the nodes that have its size.
The count of a migsize is its shards, so slurm.conf holds all that the cluster's cli_filter.lua needs.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator

from ..errors import Problem
from ..nodemap.model import Row
from ..nvidia import caps
from ..slurm.gres_conf import GresConf, Record
from ..slurm.order import wanted_counts
from ..slurm.slurm_conf import SlurmConf
from .config import DynamicGpus
from .names import SIZE_GRES, dynamic_type, is_dynamic_type


def offered_sizes(gres: str) -> dict[str, int]:
    """The shards of each size in a node's Gres=, by the Type that users ask for."""
    return wanted_counts(gres, SIZE_GRES)


def own_sizes(config: DynamicGpus) -> dict[str, int]:
    return {config.types[size.profile]: size.shards for size in config.geometry.sizes}


def same_sizes(gres: str, other: str) -> bool:
    """Whether two Gres= values have the same dynamic sizes. The shards follow from those and the GPUs."""
    return offered_sizes(gres) == offered_sizes(other)


def gres_by_node(conf: SlurmConf) -> dict[str, str]:
    """The Gres= of each node that has GPUs."""
    return {name: line["gres"].value for name in conf.gpu_nodes() if (line := conf.node(name))}


@functools.lru_cache(maxsize=1)  # check asks once for each node.
def cluster_meanings(conf: SlurmConf) -> dict[str, dict[int | None, str]]:
    """For each Type, the first node that has each of its meanings."""
    meanings: dict[str, dict[int | None, str]] = {}
    for node, gres in gres_by_node(conf).items():
        with contextlib.suppress(Problem):  # check reports a bad Gres= for its own node.
            for kind, shards in meanings_in(gres):
                meanings.setdefault(kind, {}).setdefault(shards, node)
    return meanings


def meanings_in(gres: str) -> list[tuple[str, int | None]]:
    """Each Type with its shards, or with None if it is no dynamic size."""
    return [*((kind, None) for kind in wanted_counts(gres)), *offered_sizes(gres).items()]


def with_dynamic_gres(gres: str, config: DynamicGpus | None) -> str:
    """A Gres= value whose GPUs are right, with the shards and sizes that go with them."""
    if not config and not offered_sizes(gres):
        return gres
    items = [item for item in gres.split(",") if item.partition(":")[0] not in ("shard", SIZE_GRES)]
    if config:
        shards = config.geometry.shards
        if sum(wanted_counts(gres).values()) == len(config.minors):
            items += [f"shard:{dynamic_type(minor)}:{shards}" for minor in config.minors]
        else:
            # Slurm (24.11, 26.05) refuses the node if shards have Types here and some GPU has no shards.
            items.append(f"shard:{shards * len(config.minors)}")
        items += [f"{SIZE_GRES}:{kind}:no_consume:{count}" for kind, count in own_sizes(config).items()]
    return ",".join(items)


def has_its_dynamic_type(kind: str, device: Row) -> bool:
    """A dynamic GPU has the Type that pads ask for, and no other device has such a Type."""
    return kind == dynamic_type(device.minor or 0) if device.is_dynamic else not is_dynamic_type(kind)


def shard_line_mismatches(conf: GresConf, config: DynamicGpus | None) -> Iterator[tuple[Record | None, str]]:
    """Each cause with the line that it is about, if there is one."""
    for line in missing_shard_lines(conf, config)[:1]:
        yield None, f'there is no line "{line}"'
    for record in stale_shard_records(conf, config):
        yield record, "the shard line fits no dynamic GPU"


def has_its_shards_and_sizes(gres: str, config: DynamicGpus | None) -> bool:
    if not config:
        return not offered_sizes(gres)
    shards = sum(wanted_counts(gres, "shard").values())
    return offered_sizes(gres) == own_sizes(config) and shards == config.geometry.shards * len(config.minors)


def missing_shard_lines(conf: GresConf, config: DynamicGpus | None) -> list[str]:
    present = {_shard_line_of(record) for record in conf.records}
    return [line for line in shard_lines(config) if line not in present]


def stale_shard_records(conf: GresConf, config: DynamicGpus | None) -> list[Record]:
    """Ours that no longer fit. A site's own shards are none of them."""
    ours = [record for record in conf.records if record.name == "shard" and is_dynamic_type(record.type)]
    return [record for record in ours if _shard_line_of(record) not in shard_lines(config)]


def shard_lines(config: DynamicGpus | None) -> list[str]:
    if not config:
        return []
    return [
        _line("shard", dynamic_type(m), str(config.geometry.shards), caps.gpu_path(m)) for m in config.minors
    ]


def _shard_line_of(record: Record) -> str:
    return _line(record.name, record.type, record.statement.values.get("count", ""), ",".join(record.paths))


def _line(name: str, kind: str, count: str, file: str) -> str:
    return f"Name={name} Type={kind} Count={count} File={file}"
