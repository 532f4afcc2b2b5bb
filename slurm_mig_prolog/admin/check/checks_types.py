"""The names of Types."""

from __future__ import annotations

from ...errors import quoted
from ..gres_conf.type_names import Naming
from .context import CheckContext
from .finding import NOTE, Remark, Remarks
from .registry import node_check


@node_check("dotted-type", NOTE, "A Type has a dot, so Open OnDemand's status page does not count it.")
def dotted_type(node: CheckContext) -> Remarks:
    """Not for the Types that we choose by default."""
    ours = {
        Naming().type_of(node.gpus[row.minor]["name"], row.profile)
        for row in node.devices
        if row.minor in node.gpus
    }
    if dotted := next((kind for kind in node.wanted if "." in kind and kind not in ours), None):
        cause = (
            f"Open OnDemand's status page does not count GPUs whose Type has a dot, such as {quoted(dotted)}"
        )
        cure = 'if you use it, name Types with {profile_} in "mig-resolve gres-conf --type"'
        yield Remark(node.gres_place, cause, cure)
