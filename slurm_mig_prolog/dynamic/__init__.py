"""Slices that are made for each job when it starts. docs/dynamic.md explains the design.

These are all the calls that the hooks and the binding make into this package. On a node without dynamic
GPUs each of them does nothing, and loads no other module.
"""

from __future__ import annotations

from collections.abc import Callable

from ..nodemap import store
from ..nodemap.model import NodeMap, Row
from ..nodemap.survey import Survey
from ..settings import Settings
from ..system.machine import Machine

CONFIG_PATH = "/etc/mig-resolve/dynamic.json"


def is_set_up(machine: Machine) -> bool:
    """The Prolog then runs whatever Mode says, because a job has no slice without it."""
    return machine.exists(CONFIG_PATH)


def survey_for_hook(machine: Machine, settings: Settings | None = None) -> Survey:
    if not is_set_up(machine):
        return Survey(machine, settings=settings, skip_other_nodes=True)
    from .survey import DynamicSurvey

    return DynamicSurvey(machine, settings=settings, skip_other_nodes=True)


def fence_job(survey: Survey, job_id: int) -> bool:
    """The first thing in a Prolog. False if the job must not run, and has been turned away."""
    if not is_set_up(survey.machine):
        return True
    from . import hooks

    return hooks.fence_job(survey, job_id)


def create_slice(survey: Survey, job_id: int, node_map: NodeMap) -> None:
    """In a Prolog. It does nothing for a job that holds no dynamic GPU."""
    if is_set_up(survey.machine):
        from . import hooks

        hooks.prolog(survey, job_id, node_map)


def destroy_slice(survey: Survey, job_id: int) -> None:
    """In an Epilog."""
    if is_set_up(survey.machine):
        from . import hooks

        hooks.epilog(survey, job_id)


def files_of_jobs(machine: Machine) -> Callable[[str], bool]:
    """Tells the driver's files that come and go with jobs, and so are no sign that the node has changed."""
    if not is_set_up(machine):
        return lambda path: False
    from . import job_slices

    return job_slices.files_of_jobs(machine)


def slices_of_job(survey: Survey, job_id: int) -> tuple[Row, ...] | None:
    """None for a job that the node map binds. Raises the reason why a job has no slice."""
    if not survey.machine.exists(store.devices_path(job_id)):
        return None
    from . import job_slices

    return job_slices.slices_of(survey, job_id)


def settings_for_task(machine: Machine, settings: Settings, job_id: int | None) -> Settings:
    """On a dynamic GPU, Slurm's own value names no slice. So no setting may leave it to a task."""
    strict = settings._replace(mode="enforce", on_error=settings.on_error.replace("keep", "hide"))
    if strict == settings or not is_set_up(machine):
        return settings
    from . import job_slices

    return strict if job_slices.is_on_a_dynamic_gpu(machine, job_id) else settings
