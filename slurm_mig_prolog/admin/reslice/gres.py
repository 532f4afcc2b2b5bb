"""What Slurm must be told of a layout: the GPU lines of gres.conf, and the counts of Gres=.

Only the lines of the GPUs that the layout names change, unless gres.conf has no GPU yet.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from ...dynamic.gres import missing_shard_lines, shard_lines, stale_shard_records
from ...errors import Problem
from ...nodemap.survey import Survey
from ...slurm import versions
from ...slurm.gres_conf import GresConf, Record, dynamic_type
from ...slurm.order import UNTYPED, wanted_counts
from ..gres_conf.devices import is_display_card
from ..gres_conf.text import GpuLine, GresText, names_node, node_prefix, written
from ..gres_conf.topology import listed_cores
from ..gres_conf.type_names import PROFILE, Naming, fields_of, infer_naming
from ..layout.agreement import minors_of, mismatches
from ..layout.dynamic_gpus import config_for
from ..layout.plan import GpuPlan
from . import files


@dataclass(frozen=True)
class GresEdit:
    minors: set[int]  # the GPUs that get new lines
    replaced: dict[int, list[str]]  # by the number of the line that they replace
    added: list[str]
    node_lines: list[str]  # all the node's GPU lines afterwards, for an admin to paste
    counts: dict[str, int]  # what those add up to


class GresChange:
    """Made before the hardware changes, while the site's Types can still be matched to its devices."""

    def __init__(
        self,
        survey: Survey,
        plans: Sequence[GpuPlan],
        old_gres: str,
        own_file: str,
        detected: bool,
        is_new_node: bool,
    ) -> None:
        self._plans, self._own_file, self._detected = plans, own_file, detected
        self._naming = infer_naming(survey)
        self._old_counts = wanted_counts(old_gres)
        self._rounds_memory = detected and survey.slurm.version() < versions.NVML_NAMES_SLICES_AS_THE_DRIVER
        conf = self._read(survey)
        outdated = set() if detected else self._stale(survey, conf) | self._changing(survey)
        self._untyped = UNTYPED in self._old_counts
        keeps_untyped = UNTYPED in _kept_types(survey, conf, outdated)
        has_dynamic = any(plan.is_dynamic for plan in plans)
        if has_dynamic and keeps_untyped:
            # Pads ask for a dynamic GPU by its Type, and Slurm takes no GPU without one beside it.
            raise Problem(
                "dynamic slices need a Type on every GPU of the node", "add Type= to its lines in gres.conf"
            )
        if (is_new_node or has_dynamic) and not keeps_untyped:
            # Without Types nobody could ask for a size, whatever Gres= said while the GPUs were whole.
            self._untyped = False
            self._naming = Naming() if self._naming.slices == UNTYPED else self._naming
        self.foreseen_dynamic = config_for(plans, survey)
        shards_differ = missing_shard_lines(conf, self.foreseen_dynamic) or stale_shard_records(
            conf, self.foreseen_dynamic
        )
        self.needs_new_lines = bool(outdated or shards_differ)
        self.foreseen_counts = self._detected_counts() if detected else self._foresee(survey, conf, outdated)

    def counts(self, survey: Survey) -> dict[str, int]:
        """From a gres.conf that is up to date, which the admin may have written in their own way."""
        if self._detected:
            return self.foreseen_counts
        return self._counted(record.type for record in self._read(survey).gpus for _ in record.units)

    def edit(self, survey: Survey) -> GresEdit | None:
        """For the hardware as it is now. None if the present lines will do."""
        if self._detected:
            return None
        conf = self._read(survey)
        new: dict[int, list[GpuLine]] = {}
        text = GresText(survey, self._naming, any(map(listed_cores, conf.gpus)))
        stale_shards = stale_shard_records(conf, text.dynamic)
        new_shards = missing_shard_lines(conf, text.dynamic)
        for line in text.lines:
            new.setdefault(min(minors_of(survey, line.files)), []).append(line)
        minors = self._stale(survey, conf)
        for minor in self._changing(survey):
            # Only this run knows that a Type such as "small" now stands on a slice of another size.
            old = [r.type for r in conf.gpus for unit in r.units if minor in minors_of(survey, unit)]
            if sorted(old) != sorted(line.type for line in new.get(minor, [])):
                minors.add(minor)
        if not (minors or stale_shards or new_shards):
            return None
        may_be_shared = names_node(conf) or not (conf.gpus or self._own_file)
        prefix = node_prefix(survey.node if may_be_shared else None)
        types = _kept_types(survey, conf, minors) + [
            line.type for minor in sorted(minors) for line in new.get(minor, [])
        ]
        replaced, node_lines = {}, []
        for record in conf.gpus:
            kept = [unit for unit in record.units if minors.isdisjoint(minors_of(survey, unit))]
            lines = [_line_with(record, kept)] if kept else []
            for minor in sorted(minors & minors_of(survey, record.paths)):
                lines += map(str, new.pop(minor, []))
            lines = [prefix + line for line in lines]
            if record.statement is conf.autodetect_statement:
                lines.insert(0, f"{prefix}AutoDetect={record.statement.values['autodetect']}")
            if not kept or kept != record.units:
                replaced[record.statement.line] = lines
            node_lines += lines
        added = [f"{prefix}{line}" for minor in sorted(minors) for line in new.get(minor, [])]
        added += [prefix + line for line in new_shards]
        replaced.update({record.statement.line: [] for record in stale_shards})
        node_lines += [prefix + line for line in shard_lines(text.dynamic) if line not in new_shards]
        return GresEdit(minors, replaced, added, node_lines + added, self._counted(types))

    def _read(self, survey: Survey) -> GresConf:
        conf = survey.gres_conf if survey.conf_path else files.read_gres_conf(self._own_file, survey.node)
        if conf.faults:
            raise conf.faults[0]
        return conf

    def _stale(self, survey: Survey, conf: GresConf) -> set[int]:
        """The minors of the GPUs whose lines we may change, and must."""
        ours = _minors(survey, [plan for plan in self._plans if plan.entry])
        if not any(record.paths for record in conf.gpus):
            display_cards = {row.minor for row in survey.hardware.device_rows() if is_display_card(row)}
            return ours | (_minors(survey, self._plans) - display_cards)
        found = list(mismatches(survey, conf.gpus))
        for mismatch in found:
            if mismatch.is_broken and mismatch.minors and ours.isdisjoint(mismatch.minors):
                raise Problem(
                    f"{mismatch.text}, and the layout does not name that GPU",
                    'bring its slices back with "mig-resolve layout apply", name it in the layout, '
                    "or remove its lines",
                )
        return ours.intersection(minor for mismatch in found for minor in mismatch.minors)

    def _changing(self, survey: Survey) -> set[int]:
        return _minors(survey, [plan for plan in self._plans if plan.differs])

    def _foresee(self, survey: Survey, conf: GresConf, outdated: set[int]) -> dict[str, int]:
        new = [
            dynamic_type(plan.gpu.minor) if plan.is_dynamic else self._naming.type_of(plan.gpu.model, profile)
            for plan in self._plans
            if plan.gpu.minor in outdated
            for profile in _device_profiles(plan)
        ]
        return self._counted(_kept_types(survey, conf, outdated) + new)

    def _detected_counts(self) -> dict[str, int]:
        types = [
            self._detected_type(plan.gpu.model, profile)
            for plan in self._plans
            for profile in _device_profiles(plan)
        ]
        # The admin may have chosen other parts of the names. The check and Slurm will judge those.
        if len(types) == sum(self._old_counts.values()) and not any(plan.differs for plan in self._plans):
            return self._old_counts
        return self._counted(types)

    def _detected_type(self, model: str, profile: str) -> str:
        """Under AutoDetect a Type is any part of the device's name. One that is in use comes first."""
        fields, parts = fields_of(model), PROFILE.search(profile)
        names = [f"{fields['name']}_{profile}"]
        if parts and self._rounds_memory:
            names += [f"{fields['name']}_{parts['g']}g.{int(parts['gb']) + off}gb" for off in (-1, 1)]
        in_use = [kind for kind in self._old_counts if any(kind.lower() in name for name in names)]
        new = f"{parts['g']}g" if parts and self._rounds_memory else profile or fields["model"]
        return max(in_use, key=len, default=new)

    def _counted(self, types: Iterable[str]) -> dict[str, int]:
        return dict(Counter(UNTYPED if self._untyped else kind for kind in sorted(types)))


def same_counts(counts: dict[str, int], wanted: dict[str, int]) -> bool:
    if UNTYPED in wanted:
        return sum(counts.values()) == wanted[UNTYPED]
    first, second = ({kind.lower(): n for kind, n in each.items() if n} for each in (counts, wanted))
    return first == second


def _minors(survey: Survey, plans: Collection[GpuPlan]) -> set[int]:
    """As they are now: a change of the MIG mode can give a GPU another minor."""
    uuids = {plan.gpu.uuid for plan in plans}
    return {gpu["minor"] for gpu in survey.inventory["gpus"] if gpu["uuid"] in uuids}


def _kept_types(survey: Survey, conf: GresConf, outdated: set[int]) -> list[str]:
    return [r.type for r in conf.gpus for unit in r.units if outdated.isdisjoint(minors_of(survey, unit))]


def _line_with(record: Record, units: list[tuple[str, ...]]) -> str:
    """The record's line for some of its devices, as when one GPU leaves File=/dev/nvidia[0-3]."""
    pairs = [pair for pair in record.statement.pairs if pair[0].lower() not in ("nodename", "autodetect")]
    if units != record.units:
        pairs = [pair for pair in pairs if pair[0].lower() not in ("file", "files", "count")]
        pairs.append(("File", ",".join(path for (path,) in units)))
    return written(pairs)


def _device_profiles(plan: GpuPlan) -> list[str]:
    """As the driver will name each device; "" is a whole GPU."""
    if not plan.mig or plan.is_dynamic:
        return [""]
    return [
        instance.profile
        if size is None or instance.profile.startswith(f"{size}g")
        else f"{size}c.{instance.profile}"
        for instance in plan.slices
        for size in ([None] if instance.compute is None else [part.size for part in instance.compute])
    ]
