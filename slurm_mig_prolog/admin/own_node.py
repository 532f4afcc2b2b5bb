"""--node names this machine in Slurm's files. It does not reach another machine, as one might expect."""

from __future__ import annotations

from ..errors import Problem, WrongCall
from ..nodemap.survey import Survey
from ..slurm.daemons import running_slurmd


def node_name_mismatch(survey: Survey) -> str | None:
    """In words, where this machine is known to be another node than the one that was named."""
    own = Survey(survey.machine, survey.settings, None, survey.conf_path)
    try:
        if own.node == survey.node:
            return None
        # slurmd can also find its line by an address, and then only --node tells us.
        slurmd = running_slurmd(survey.machine)
        known = (slurmd and (slurmd["node"] or slurmd["dynamic"])) or own.slurm_conf.node(own.node)
    except Problem:
        return None
    return f"this machine is {own.node}, not {survey.node}" if known else None


def require_own_node(survey: Survey) -> None:
    """Otherwise this machine's devices would be shown, or changed, under another node's name."""
    if cause := node_name_mismatch(survey):
        raise WrongCall(cause, f"run the command on {survey.node}")
