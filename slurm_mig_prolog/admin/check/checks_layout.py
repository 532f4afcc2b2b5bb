"""The saved layout against the slices that exist. The driver shows only root enough to compare them."""

from __future__ import annotations

from ..gres_conf.device_rules import APPLY_LAYOUT
from ..gres_conf.model import Difference, Kind
from ..layout import DEFAULT_PATH
from ..layout.plan import summary
from .context import CheckContext
from .finding import SEE_DIFF, WARNING, Place, Remark, Remarks
from .registry import node_check

_SAVE = 'run "mig-resolve layout save"'


@node_check("layout-differs", WARNING, "The next boot will make other slices than those that Slurm has.")
def layout_differs(node: CheckContext) -> Remarks:
    plans, problems = node.next_boot
    for problem in problems:
        yield Remark(None, f"the next boot cannot make all slices: {problem.cause}", problem.cure)
    # Where lines are wrong already, their findings say what to do.
    stale = {minor for entry in node.entries if entry.flaw for minor in entry.minors}
    for plan in plans:
        gpu = plan.gpu
        is_empty = gpu.mig and not gpu.instances and not gpu.is_dynamic  # That is no-instances.
        if (plan.differs or plan.has_other_ids) and gpu.minor not in stale and not is_empty:
            now = summary(gpu.mig, gpu.instances, gpu.is_dynamic)
            saved = summary(plan.mig, plan.slices, plan.is_dynamic)
            saved = "the same with other places or ids" if saved == now else saved
            cause = f"{gpu.name} has {now}, but the next boot gives it {saved}, which Slurm does not expect"
            cure = f'to keep what it has, {_SAVE}; otherwise run "mig-resolve reslice {DEFAULT_PATH}"'
            yield Remark(Place(DEFAULT_PATH), cause, cure)


def lost_slices_cure(node: CheckContext, difference: Difference) -> str | None:
    """For a line whose slice is gone, though the saved layout has it."""
    if difference.kind is not Kind.NO_SUCH_DEVICE or not difference.record:
        return None
    minors = {minor for minor, _ in node.comparison.files.named_by(difference.record.paths).instances}
    if not any(plan.differs and plan.slices and plan.gpu.minor in minors for plan in node.next_boot[0]):
        return None
    return f"{APPLY_LAYOUT} to get the saved slices back; to give them up, {SEE_DIFF} and {_SAVE}"
