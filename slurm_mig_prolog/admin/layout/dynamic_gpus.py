"""Keeping dynamic.json in step with a layout. It is what makes a GPU dynamic."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from ...dynamic.config import PATH, DynamicGpus, read_config, write_config
from ...dynamic.fence import narrow_to
from ...dynamic.geometry import derive_geometry
from ...dynamic.gres import gres_by_node
from ...dynamic.size_names import name_sizes, names_like_other_nodes
from ...errors import Problem
from ...nodemap.survey import Survey
from ...slurm.order import wanted_counts
from ..gres_conf.edits import present_naming
from ..gres_conf.reading import compare_node
from ..gres_conf.type_names import PROFILE, fields_of
from .plan import GpuPlan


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
    present = present_config(survey)
    fits = present and all(size.profile in profiles for size in present.geometry.sizes)
    geometry = present.geometry if present and fits else derive_geometry(profiles.values())
    memory = {size.profile: profiles[size.profile].memory_mib for size in geometry.sizes}

    by_node = gres_by_node(survey.slurm_conf) if survey.conf_path else {}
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


def present_config(survey: Survey) -> DynamicGpus | None:
    """A damaged file counts as none, since we are about to write it."""
    try:
        return read_config(survey.machine)
    except Problem:
        return None


@contextlib.contextmanager
def no_longer_dynamic(plans: Sequence[GpuPlan], survey: Survey) -> Iterator[None]:
    """For a change to fixed slices, which the next Prolog would otherwise destroy."""
    if not survey.machine.exists(PATH):
        narrow_to(())  # Someone may have removed the file by hand.
    present = present_config(survey)
    leaving = {plan.gpu.minor for plan in plans if plan.gpu.is_dynamic and not plan.is_dynamic}
    if not present or not leaving:
        yield
        return
    write_config(present._replace(minors=tuple(minor for minor in present.minors if minor not in leaving)))
    try:
        yield
    except Problem:
        write_config(present)
        raise
