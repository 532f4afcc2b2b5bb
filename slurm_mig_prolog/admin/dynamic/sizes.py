"""The dynamic.json that a layout calls for, with sizes that are named in the site's style."""

from __future__ import annotations

from collections.abc import Sequence

from ...dynamic.config import DynamicGpus, present_config
from ...dynamic.geometry import derive_geometry
from ...dynamic.gres import gres_by_node
from ...dynamic.size_names import name_sizes, names_like_other_nodes
from ...errors import Problem
from ...nodemap.survey import Survey
from ...slurm.order import wanted_counts
from ..gres_conf.edits import present_naming
from ..gres_conf.reading import compare_node
from ..gres_conf.type_names import PROFILE, fields_of
from ..layout.plan import GpuPlan


def config_for(plans: Sequence[GpuPlan], survey: Survey) -> DynamicGpus | None:
    """None without dynamic GPUs, and while the driver does not list their profiles."""
    dynamic = [plan for plan in plans if plan.is_dynamic]
    if not dynamic or not all(plan.profiles for plan in dynamic):
        return None
    first, profiles = dynamic[0].gpu, dynamic[0].profiles
    for plan in dynamic:
        if plan.profiles.keys() != profiles.keys():
            cause = f"{first.name} and {plan.gpu.name} have different sizes, which Slurm cannot keep apart"
            raise Problem(cause, "on one node, make only one model dynamic")
    # The weights stay as they are, because waiting jobs have asked for that many shards.
    present = present_config(survey.machine)
    fits = present and all(size.profile in profiles for size in present.geometry.sizes)
    geometry = present.geometry if present and fits else derive_geometry(profiles.values())
    memory = {size.profile: profiles[size.profile].memory_mib for size in geometry.sizes}

    by_node = gres_by_node(survey.slurm_conf_if_any)
    own_gres = by_node.pop(survey.node, "")
    naming = present_naming(compare_node(survey))
    fixed = [naming.type_of(plan.gpu.model, one.profile) for plan in plans for one in plan.slices]
    fixed += [kind for gres in by_node.values() for kind in wanted_counts(gres)]
    site_names = names_like_other_nodes(geometry, fields_of(first.model)["model"], by_node.values())
    if any(profile for _, profile in naming.kept) or PROFILE.search(",".join(wanted_counts(own_gres))):
        site_names = {size.profile: naming.type_of(first.model, size.profile) for size in geometry.sizes}
    present_names = present.types if present else {}
    return DynamicGpus(
        tuple(sorted(plan.gpu.minor for plan in dynamic)),
        geometry,
        name_sizes(geometry, list(by_node.values()), own_gres, fixed, site_names, present_names),
        {profile: mib for profile, mib in memory.items() if mib},
    )
