"""From a machine to a binding, and from a binding to what happens to the task.

The TaskProlog and mig-resolve both come through here, so they cannot disagree.
"""

from __future__ import annotations

from ..errors import RUN_CHECK, Problem
from ..nodemap import store
from ..nodemap.model import NodeMap
from ..settings import Settings
from ..slurm.task import Task
from ..system.machine import Machine
from .rules import Binding, bind, bind_granted, refuse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..nodemap.survey import Survey

VARIABLE = "CUDA_VISIBLE_DEVICES"


class Probes(dict[str, str]):
    """What probing each device file shows. A file is probed when first asked for."""

    def __init__(self, machine: Machine) -> None:
        self._probe = machine.probe

    def __missing__(self, path: str) -> str:
        state = self[path] = self._probe(path)
        return state


class Decision:
    """The binding of the calling task, with all that went into it."""

    def __init__(self, machine: Machine, settings: Settings, survey: Survey | None = None) -> None:
        self._machine = machine
        self._settings = settings
        self._survey = survey
        self.task = Task(machine)
        self.access = Probes(machine)
        self.node_map: NodeMap | None = None
        self.map_path: str | None = None  # set where the Prolog's map was used
        self.grid_engine: dict[str, str] = {}  # the variables by which it grants GPUs
        try:
            self.binding = self._by_grid_engine() or self._with_jobs_map() or self._with_new_map()
        except (Problem, OSError) as error:
            problem = error if isinstance(error, Problem) else Problem(f"cannot look at this node: {error}")
            # A process that was granted nothing is never refused, whatever is broken.
            granted = self.task.may_hold_gpus or self.grid_engine
            self.binding = refuse(problem) if granted else Binding(8, problem.cause)
        if self.grid_engine and self.binding.refusal and self.binding.refusal.cure == RUN_CHECK:
            cure = 'ask your admin to run "mig-resolve make-caps" and "mig-resolve gridengine rsmap"'
            self.binding.refusal = Problem(self.binding.refusal.cause, cure)

    @property
    def exports(self) -> dict[str, str]:
        """The variables to set. After a refusal they are empty, which hides every GPU."""
        binding, others = self.binding, self._settings.also_export
        if binding.refusal:
            return {} if self._settings.on_error == "keep" else dict.fromkeys([VARIABLE, *others], "")
        if binding.value is None:
            # Under AutoDetect=nvml Slurm's own value stays, and the other variables still need it.
            return dict.fromkeys(others, self.task.cuda_devices or "") if binding.rule == 7 else {}
        exports = dict.fromkeys([VARIABLE, *others], binding.value)
        # A container runtime reads Format=index's 0 as a whole GPU, and then leaves out its slices.
        if "NVIDIA_VISIBLE_DEVICES" in exports:
            exports["NVIDIA_VISIBLE_DEVICES"] = ",".join(row.uuid for row in binding.rows)
        return exports

    @property
    def ends_task(self) -> bool:
        return self.binding.refusal is not None and self._settings.on_error == "fail"

    @property
    def messages(self) -> list[str]:
        """What the job's owner is told."""
        refusal = self.binding.refusal
        if not refusal:
            return self.binding.notices
        effects = {"fail": "", "hide": ", so the task gets no GPU", "keep": f", so {VARIABLE} may be wrong"}
        return [f"{refusal.cause}{effects[self._settings.on_error]}; {refusal.cure}"]

    def without_rule_1(self) -> Binding:
        """The devices of a task on a node without MIG, which the TaskProlog leaves alone."""
        node_map = self._surveyed().node_map
        node_map.has_mig = True
        return bind(node_map, self.task, self.access, self._settings, self._job_grant)

    def _by_grid_engine(self) -> Binding | None:
        # A Slurm job can inherit these variables from the Grid Engine job that submitted it.
        if self.task.gpu_count or self.task.context or not self._machine.variables("SGE_HGR_"):
            return None
        from . import gridengine

        self.grid_engine = gridengine.gpu_grants(self._machine)
        if not self.grid_engine:
            return None
        self.node_map = gridengine.host_map(self._surveyed())
        rows = gridengine.granted_rows(self.grid_engine, self.node_map, self._surveyed())
        return bind_granted(self.node_map, rows, self.task, self.access, self._settings)

    def _with_jobs_map(self) -> Binding | None:
        """The Prolog's map makes us faster, never less right: at any doubt about a row we ask the driver."""
        job_id = self.task.job_id
        if not job_id or (self._survey and self._survey.overridden):
            return None
        node_map = store.load(self._machine, job_id)
        if node_map is None or node_map.node != self.task.node:
            return None
        path = store.path_for(job_id)
        denies_none = self._machine.reads_all({file for row in node_map.rows for file in row.files}, path)
        binding = bind(node_map, self.task, self.access, self._settings, self._job_grant, denies_none)
        # A slice that is re-created gets a new procfs entry. So does one that the kernel merely
        # dropped from its cache, which only costs us the time of a fresh look.
        if any(
            row.fault or (row.witness and self._machine.changed(row.witness) != row.witness_time)
            for row in binding.rows
        ):
            return None
        self.node_map, self.map_path = node_map, path
        return binding

    def _with_new_map(self) -> Binding:
        self.node_map = self._surveyed().map_for_tasks()
        return bind(self.node_map, self.task, self.access, self._settings, self._job_grant)

    def _job_grant(self) -> list[int]:
        from ..slurm.grants import job_grant

        if not self.task.job_id:
            raise Problem("SLURM_JOB_ID is not set", "leave it as Slurm sets it")
        survey = self._surveyed()
        return job_grant(self._machine, survey.slurm, self.task.job_id, survey.node)

    def _surveyed(self) -> Survey:
        if self._survey is None:
            from ..nodemap.survey import Survey

            self._survey = Survey(self._machine, self._settings)
        return self._survey
