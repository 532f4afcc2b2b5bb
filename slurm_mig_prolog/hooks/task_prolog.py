"""The TaskProlog: decide, log, and print the lines that Slurm reads."""

from __future__ import annotations

import sys

from .. import dynamic
from ..binding.decision import Decision, decide
from ..binding.model import Outcome
from ..errors import one_line
from ..settings import read_settings
from ..slurm.task import read_task
from ..system.machine import Machine
from ..system.syslog import INFO, WARNING, log
from . import take_variables

PROGRAM = "mig-task-prolog"

# bin/mig-task-prolog takes any other failure for a crash, and sends the traceback to syslog.
REFUSED = 3


def main() -> int:
    take_variables()
    return bind_this_task()


def bind_this_task() -> int:
    machine = Machine()
    task = read_task(machine)
    settings = dynamic.settings_for_task(machine, read_settings(machine), task.job_id)
    if settings.mode == "off":
        return 0
    decision = decide(dynamic.survey_for_hook(machine, settings), task)
    if not decision.task.may_hold_gpus or decision.binding.outcome is Outcome.UNTOUCHED:
        return 0
    for message in settings.messages:
        log(PROGRAM, WARNING, message)
    log(PROGRAM, WARNING if decision.binding.refusal else INFO, _log_line(decision, settings.mode))
    if settings.mode == "log":
        return 0

    node = decision.task.node or machine.hostname()
    lines = [f"export {name}={value}" for name, value in decision.environment.items()]
    lines += [f"print {PROGRAM}: {node}: {message}" for message in decision.messages]
    # Slurm obeys every line of ours, so no text of a user's may start one.
    sys.stdout.buffer.write("".join(one_line(line) + "\n" for line in lines).encode())
    sys.stdout.flush()
    return REFUSED if decision.ends_task else 0


def _log_line(decision: Decision, mode: str) -> str:
    task, binding = decision.task, decision.binding
    fields = {
        "job": task.job_id,
        "step": task.step_id if (task.step_id or "").replace("+", "").isalnum() else None,
        "task": task.rank,
        "mode": mode,
        "result": binding.outcome.value,
        "index": ",".join(str(row.index) for row in binding.rows if row.index is not None),
        "uuid": "" if binding.refusal else ",".join(row.uuid for row in binding.rows),
        "rule": binding.rule and binding.rule.value,
    }
    reason = binding.reason.replace('"', "'")
    return "".join(f"{key}={'-' if value in (None, '') else value} " for key, value in fields.items()) + (
        f'reason="{reason}"'
    )
