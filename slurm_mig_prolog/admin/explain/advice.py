"""The next step for a job's owner. `explain` and `jobs JOBID` give the same advice."""

from __future__ import annotations

from dataclasses import dataclass

from ...binding.decision import VARIABLE
from ...errors import Problem
from ...nodemap.survey import Survey
from .. import spank


@dataclass(frozen=True)
class NextStep:
    text: str
    command: str = ""  # to be typed as it stands, with the user's own program for PROGRAM

    def __str__(self) -> str:
        return f"{self.text} {self.command}".rstrip()


THROUGH_EXEC = "mig-resolve exec -- PROGRAM"
_LOOK_FOR = (
    "Remove the line that does so: look in the job script, in ~/.bashrc and in the modules that it loads."
)

ADD_GRES = NextStep(
    'The job asked for no GPU. Submit it again with --gres. "mig-resolve avail" lists the Types.'
    " For any GPU or slice, add:",
    "--gres=gpu:1",
)


def why_no_task_is_bound(survey: Survey) -> NextStep | None:
    """None if the TaskProlog is switched on, as far as we can see."""
    mode = survey.settings.mode
    if _task_prolog(survey) == "":
        cause = "slurm.conf has no TaskProlog"
    elif mode != "enforce":
        cause = f"this node has Mode={mode}"
    else:
        return None
    return NextStep(
        f"The task got no UUID, because {cause}. Tell your admin. Until then, start programs with:",
        THROUGH_EXEC,
    )


def after_overwriting(survey: Survey, value: str | None) -> NextStep:
    """For a process that holds devices, and has another value than the TaskProlog gives."""
    text = f"The job's script {'unset' if value is None else 'overwrote'} {VARIABLE}. {_LOOK_FOR}"
    task_prolog = _task_prolog(survey)
    if task_prolog and not task_prolog.endswith("/mig-task-prolog"):
        text += f" If there is no such line, ask your admin whether {task_prolog} runs mig-task-prolog."
    return NextStep(text)


def _task_prolog(survey: Survey) -> str | None:
    try:
        return spank.task_script(survey)
    except Problem:
        return None
