"""What Slurm must be told of a layout: the GPU lines of gres.conf, and the counts of Gres=."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ...nodemap.survey import Survey
from ...nvidia.caps import gpu_path
from ...slurm import versions
from ...slurm.order import UNTYPED, wanted_counts
from ..gres_conf.text import GresText, names_node, node_prefix
from ..gres_conf.topology import listed_cores
from ..gres_conf.type_names import PROFILE, fields_of, infer_naming
from ..layout.agreement import first_mismatch, lists_devices
from ..layout.plan import GpuPlan


class Gres:
    """Made before the hardware changes, while the site's Types can still be matched to its devices."""

    def __init__(self, survey: Survey, plans: Sequence[GpuPlan], present: str) -> None:
        self._naming = infer_naming(survey)
        self._present = wanted_counts(present)
        self._untyped = UNTYPED in self._present
        self._detected = not lists_devices(survey)
        self._rounds_memory = (
            self._detected and survey.slurm.version() < versions.NVML_NAMES_SLICES_AS_THE_DRIVER
        )
        self._steps = plans
        # A card that neither gres.conf nor the layout names, such as one for the console, stays out of Slurm.
        listed = {path for record in survey.gres_conf.gpus for path in record.paths}
        self._unused = {
            gpu_path(plan.gpu.minor) for plan in plans if listed and not plan.entry and not plan.mig
        } - listed

    def foreseen_counts(self) -> dict[str, int]:
        """For the plan, from the layout alone."""
        type_of = self._detected_type if self._detected else self._naming.type_of
        types = [
            type_of(plan.gpu.model, profile)
            for plan in self._steps
            if gpu_path(plan.gpu.minor) not in self._unused
            for profile in _device_profiles(plan)
        ]
        settled = not any(plan.differs for plan in self._steps) and len(types) == sum(self._present.values())
        # The admin may have chosen other parts of the names. The check and Slurm will judge those.
        return self._present if self._detected and settled else self._counted(types)

    def counts(self, survey: Survey) -> dict[str, int]:
        """From a gres.conf that is up to date, which the admin may have written in their own way."""
        if not lists_devices(survey):
            return self.foreseen_counts()
        return self._counted([record.type for record in survey.gres_conf.gpus for _ in record.units])

    def new_lines(self, survey: Survey, just_changed: bool) -> list[str]:
        """Empty where the present lines will do."""
        if not lists_devices(survey):
            return []
        records = survey.gres_conf.gpus
        cores = any(map(listed_cores, records))
        text = GresText(survey, self._naming, cores)
        lines = [line for line in text.lines if line.files[-1] not in self._unused]
        # Only this run knows that a Type such as "small" now stands on a slice of another size.
        types = Counter(record.type for record in records for _ in record.units)
        if not first_mismatch(survey) and (
            types == Counter(line.type for line in lines)
            if just_changed
            else sum(types.values()) == len(lines)
        ):
            return []
        return [
            f"{node_prefix(survey.node if names_node(text.present.conf) else None)}{line}" for line in lines
        ]

    def _detected_type(self, model: str, profile: str) -> str:
        """Under AutoDetect a Type is any part of the device's name. One that is in use comes first."""
        fields, parts = fields_of(model), PROFILE.search(profile)
        names = [f"{fields['name']}_{profile}"]
        if parts and self._rounds_memory:
            names += [f"{fields['name']}_{parts['g']}g.{int(parts['gb']) + off}gb" for off in (-1, 1)]
        in_use = [kind for kind in self._present if any(kind.lower() in name for name in names)]
        new = f"{parts['g']}g" if parts and self._rounds_memory else profile or fields["model"]
        return max(in_use, key=len, default=new)

    def _counted(self, types: list[str]) -> dict[str, int]:
        return {UNTYPED: len(types)} if self._untyped else dict(Counter(types))


def same_counts(counts: dict[str, int], wanted: dict[str, int]) -> bool:
    if UNTYPED in wanted:
        return sum(counts.values()) == wanted[UNTYPED]
    first, second = ({kind.lower(): n for kind, n in each.items() if n} for each in (counts, wanted))
    return first == second


def _device_profiles(plan: GpuPlan) -> list[str]:
    """As the driver will name each device; "" is a whole GPU."""
    if not plan.mig:
        return [""]
    return [
        instance.profile
        if size is None or instance.profile.startswith(f"{size}g")
        else f"{size}c.{instance.profile}"
        for instance in plan.slices
        for size in ([None] if instance.compute is None else [part.size for part in instance.compute])
    ]
