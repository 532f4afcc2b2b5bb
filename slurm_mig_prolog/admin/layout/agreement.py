"""A layout against gres.conf: whether they match afterwards, and whether a change would break the node."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from ...errors import Problem
from ...nodemap.model import Row
from ...nodemap.survey import Survey
from ...slurm.daemons import running_slurmd
from ..gres_conf.compare import Comparison
from ..gres_conf.reading import compare_node
from ..gres_conf.type_names import PROFILE, fits
from .in_use import is_in_service
from .plan import GpuPlan, device_profiles
from .saving import gives_live_state


def gres_conf_verdict(survey: Survey) -> tuple[bool | None, str]:
    """Whether gres.conf matches the hardware, None if that is unknown, and the same in words."""
    if not survey.conf_path:
        return None, ""
    try:
        if survey.node_gres and survey.inventory["faults"]:
            raise Problem(survey.inventory["faults"][0])
        found = compare_node(survey).differences
    except Problem as problem:
        return None, f"cannot tell whether gres.conf matches: {problem.cause}"
    if found:
        return False, f'gres.conf no longer matches: {found[0]}; see "mig-resolve gres-conf --diff"'
    return True, "gres.conf matches the hardware"


def refuse_breaking_change(plans: Sequence[GpuPlan], survey: Survey) -> None:
    """On a node in service, a layout may only bring back the devices that Slurm has."""
    breaking = [plan for plan in plans if plan.differs]
    if not (breaking and survey.conf_path and running_slurmd(survey.machine)):
        return
    with contextlib.suppress(Problem):  # Where we cannot compare, any change may break the node.
        comparison = compare_node(survey)
        breaking = [plan for plan in breaking if not _keeps_slurms_devices(plan, comparison)]
    # Last, so that a repair needs no slurmctld.
    if breaking and is_in_service(survey.slurm, survey.node):
        name = breaking[0].gpu.name
        raise Problem(
            f"{survey.node} is in service, and its jobs would fail with other slices on {name}",
            'use "mig-resolve reslice", which drains the node and changes Slurm\'s files too',
        )


def _keeps_slurms_devices(plan: GpuPlan, comparison: Comparison) -> bool:
    entries = [entry for entry in comparison.entries if plan.gpu.minor in entry.minors]
    if not entries:  # Slurm has no device of this GPU, or finds them by itself.
        return not comparison.files.detection or bool(comparison.differences) or gives_live_state(plan)
    if not any(entry.flaw or (entry.device and entry.device.fault) for entry in entries):
        return gives_live_state(plan)
    unused = device_profiles(plan)
    # The Types that name a size choose first.
    for entry in sorted(entries, key=lambda entry: not PROFILE.search(entry.record.type)):
        is_slice = bool(entry.named.instances)
        fitting = [
            one for one in unused if bool(one) == is_slice and fits(entry.record.type, Row((), profile=one))
        ]
        if not fitting:
            return False
        unused.remove(fitting[0])
    return True
