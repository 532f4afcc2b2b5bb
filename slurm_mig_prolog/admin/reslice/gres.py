"""What Slurm must be told of a layout: the GPU lines of gres.conf, and the counts of Gres=.

The GPUs that the layout does not name keep their Types, and their unlisted slices stay unlisted.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ...dynamic.names import dynamic_type
from ...errors import Problem
from ...nodemap.survey import Survey
from ...nvidia.inventory import Inventory
from ...slurm import versions
from ...slurm.gres_conf import GresConf
from ...slurm.order import UNTYPED, wanted_counts
from ..dynamic.sizes import config_for
from ..gres_conf.compare import Comparison, compare
from ..gres_conf.edits import Plan, Wishes, plan_edits, present_naming
from ..gres_conf.model import Intent
from ..gres_conf.reading import read_files, read_hardware
from ..gres_conf.render import FileChange, gres_conf_changes, names_node, whole_file
from ..gres_conf.topology import cores_near_gpus
from ..gres_conf.type_names import PROFILE, Naming, fields_of, without_collisions
from ..layout.plan import GpuPlan, device_profiles
from . import files


@dataclass(frozen=True)
class GresEdit:
    changes: list[FileChange]
    minors: set[int]  # the GPUs whose old slices are gone
    node_lines: list[str]  # all the node's lines afterwards, for an admin to paste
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
        self._plans, self._own_file, self._detected, self._old_gres = plans, own_file, detected, old_gres
        self._old_counts = wanted_counts(old_gres)
        self._rounds_memory = detected and survey.slurm.version() < versions.NVML_NAMES_SLICES_AS_THE_DRIVER
        self.foreseen_dynamic = config_for(plans, survey)
        before = self._compare(survey)
        self._naming, self._untyped = present_naming(before), UNTYPED in self._old_counts
        changing = _minors(survey.inventory, [plan for plan in plans if plan.differs])
        staying = [entry for entry in before.entries if entry.stands_for and not entry.minors & changing]
        has_dynamic = any(plan.is_dynamic for plan in plans)
        if any(not entry.record.type for entry in staying):
            # Pads ask for a dynamic GPU by its Type, and Slurm takes no GPU without one beside it.
            if has_dynamic:
                cure = "add Type= to its lines in gres.conf"
                raise Problem("dynamic slices need a Type on every GPU of the node", cure)
            self._naming = Naming(UNTYPED)
        elif is_new_node or has_dynamic:
            # Without Types nobody could ask for a size, whatever Gres= said while the GPUs were whole.
            self._untyped = False
            self._naming = Naming() if self._naming.slices == UNTYPED else self._naming
        if detected:
            self.needs_new_lines, self.foreseen_counts = False, self._detected_counts(before)
            return
        now = self._plan(survey, before)
        self.needs_new_lines = bool(changing or now.replaced or now.added)
        types = [kind for device, kind in now.types.items() if device.minor not in changing]
        types += [
            dynamic_type(plan.gpu.minor) if plan.is_dynamic else self._naming.type_of(plan.gpu.model, profile)
            for plan in plans
            for profile in (device_profiles(plan) if plan.differs else ())
        ]
        self.foreseen_counts = self._counted(types, before)

    def counts(self, survey: Survey) -> dict[str, int]:
        """From a gres.conf that is up to date, which the admin may have written in their own way."""
        if self._detected:
            return self.foreseen_counts
        comparison = self._compare(survey)
        entries = [entry for entry in comparison.entries if entry.device not in comparison.left_out]
        return self._counted((entry.record.type for entry in entries), comparison)

    def edit(self, survey: Survey) -> GresEdit | None:
        """For the hardware as it is now. None if the present lines will do."""
        if self._detected:
            return None
        comparison = self._compare(survey)
        plan, conf = self._plan(survey, comparison), comparison.files.conf
        named = names_node(conf) or not (conf.gpus or self._own_file)
        changes = gres_conf_changes(plan, survey.node, self._own_file, neighbours=(), named=named)
        if not changes:
            return None
        minors = {
            minor for entry in comparison.entries if entry.record in plan.replaced for minor in entry.minors
        }
        lines = whole_file(plan, survey.node if named else None)
        return GresEdit(changes, minors, lines, self._counted(plan.types.values(), comparison))

    def _compare(self, survey: Survey) -> Comparison:
        gres_files = read_files(survey, None if survey.conf_path else files.statements_of(self._own_file))
        if gres_files.conf.faults:
            raise gres_files.conf.faults[0]
        hardware = read_hardware(survey)
        if not hardware.is_complete:
            raise Problem(survey.inventory["faults"][0], 'try "nvidia-smi -L"')
        changing = _minors(survey.inventory, [plan for plan in self._plans if plan.differs])
        unnamed = _minors(survey.inventory, [plan for plan in self._plans if not plan.entry])
        comparison = compare(
            replace(gres_files, gres=self._old_gres),
            replace(hardware, dynamic=self.foreseen_dynamic or hardware.dynamic),
            Intent(survey.settings.ignore_rules, for_jobs=changing, left_alone=unnamed),
        )
        gone = [entry for entry in comparison.entries if entry.flaw and not entry.stands_for]
        lost = [entry.record for entry in gone if entry.minors & unnamed]
        for difference in comparison.differences:
            if difference.record in lost and not self._detected:
                raise Problem(
                    f"{difference}, and the layout does not name that GPU",
                    'bring its slices back with "mig-resolve layout apply", name it in the layout, '
                    "or remove its lines",
                )
        return comparison

    def _plan(self, survey: Survey, comparison: Comparison) -> Plan:
        """Only our first look knows that a Type such as "small" now stands on a slice of another size."""
        if not (comparison.differences or comparison.intent.for_jobs):
            return plan_edits(comparison)
        has_cores = any(one.cores for one in comparison.files.records)
        wishes = Wishes(self._naming, cores=None if has_cores else False)
        return plan_edits(comparison, wishes, lambda: cores_near_gpus(survey))

    def _detected_counts(self, comparison: Comparison) -> dict[str, int]:
        if not any(plan.differs for plan in self._plans) and not comparison.differences:
            return self._old_counts
        types = [
            self._detected_type(plan.gpu.model, one) for plan in self._plans for one in device_profiles(plan)
        ]
        return self._counted(types, comparison)

    def _detected_type(self, model: str, profile: str) -> str:
        """Under AutoDetect a Type is any part of the device's name. One that is in use comes first."""
        fields, parts = fields_of(model), PROFILE.search(profile)
        names = [f"{fields['name']}_{profile}"]
        if parts and self._rounds_memory:
            names += [f"{fields['name']}_{parts['g']}g.{int(parts['gb']) + off}gb" for off in (-1, 1)]
        in_use = [kind for kind in self._old_counts if any(kind.lower() in name for name in names)]
        new = f"{parts['g']}g" if parts and self._rounds_memory else profile or fields["model"]
        return max(in_use, key=len, default=new)

    def _counted(self, types: Iterable[str], comparison: Comparison) -> dict[str, int]:
        types = sorted(types)
        names = without_collisions(types, comparison.files.cluster_types, self._detected)
        return dict(Counter(UNTYPED if self._untyped else names[kind] for kind in types))


def lists_devices(conf: GresConf, detection: str) -> bool:
    """False where Slurm detects the devices, and gres.conf has no files that could go stale."""
    return not detection or any(record.paths for record in conf.gpus)


def same_counts(counts: dict[str, int], wanted: dict[str, int]) -> bool:
    if UNTYPED in wanted:
        return sum(counts.values()) == wanted[UNTYPED]
    first, second = ({kind.lower(): n for kind, n in each.items() if n} for each in (counts, wanted))
    return first == second


def _minors(inventory: Inventory, plans: Sequence[GpuPlan]) -> set[int]:
    """As they are now: a change of the MIG mode can give a GPU another minor."""
    uuids = {plan.gpu.uuid for plan in plans}
    return {gpu["minor"] for gpu in inventory["gpus"] if gpu["uuid"] in uuids}
