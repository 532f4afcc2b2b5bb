"""A cluster's options, and the Slurm files that follow from them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from . import host, pyxis, spank
from .hardware import Hardware
from .reference import REFERENCE

TASK_PROLOG = "TaskProlog=/opt/mig/bin/mig-task-prolog\n"
PROLOG_AND_EPILOG = "Prolog=/opt/mig/bin/mig-prolog\nEpilog=/opt/mig/bin/mig-prolog\n"
HOOKS = {
    None: "",
    "task": TASK_PROLOG,
    "all": TASK_PROLOG + PROLOG_AND_EPILOG,
    "plugin": PROLOG_AND_EPILOG,
    "plugin-alone": "",
    "pyxis": PROLOG_AND_EPILOG,
    "pyxis-alone": "",
}
RESOURCES = "CPUs=112 Sockets=2 CoresPerSocket=56 ThreadsPerCore=1 RealMemory=1030000"
BASE = """\
ClusterName=test
SlurmctldHost=node01
SlurmUser=root
StateSaveLocation=/var/spool/slurmctld
SlurmdSpoolDir=/var/spool/slurmd
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
MpiDefault=none
MailProg=/bin/true
ReturnToService=2
KillWait=1
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
GresTypes=gpu
"""
ACCOUNTING = """\
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=node01
AccountingStorageEnforce=associations,limits,qos
AccountingStorageTRES=gres/gpu
"""


@dataclass(frozen=True)
class Config:
    """docs/contributing.md explains the options."""

    slurm: str = "22.05"
    confinement: str = "none"
    hardware: Hardware | Sequence[Hardware] = REFERENCE
    hooks: str | None = "task"
    slurm_conf: str = ""
    node_lines: str | None = None
    resources: str = RESOURCES
    gres: str | dict[str, str] | None = None
    gres_conf: str | bytes | None = None
    cgroup_conf: str | None = None
    configless: bool = False
    dynamic: bool = False
    interactive_step: bool = False
    accounting: bool = False

    @property
    def nodes(self):
        machines = [self.hardware] if isinstance(self.hardware, Hardware) else self.hardware
        return {f"node{number:02}": hardware for number, hardware in enumerate(machines, 1)}

    @property
    def cgroups(self):
        return "v2" if self.confinement == "v2" or not host.HAS_V1 else "v1"

    def is_dynamic(self, name):
        # Only one node can be, since `slurmd -Z --conf` takes no Port=.
        return self.dynamic and name == "node01"

    def node_settings(self, name):
        """What follows NodeName= in slurm.conf, or `slurmd -Z --conf`."""
        gres = self.gres.get(name) if isinstance(self.gres, dict) else self.gres
        gres = self.nodes[name].gres() if gres is None else gres
        # The nodes share one network namespace, so each slurmd needs a port of its own.
        port = "" if name == "node01" else f" Port={6820 + int(name[-2:])}"
        return self.resources + port + (f" Gres={gres}" if gres else "")

    def files(self):
        gres_conf = "".join(hardware.gres_conf(name) for name, hardware in self.nodes.items())
        return {
            "/etc/slurm/slurm.conf": self._slurm_conf(),
            "/etc/slurm/gres.conf": gres_conf if self.gres_conf is None else self.gres_conf,
            "/etc/slurm/cgroup.conf": self._cgroup_conf() if self.cgroup_conf is None else self.cgroup_conf,
            **self._plugin_files(),
        }

    def layers(self):
        layers = [spank.plugin(self.slurm)] if self._has_plugin else []
        return layers + (pyxis.layers(self.slurm) if self._has_pyxis else [])

    @property
    def _has_pyxis(self):
        return self.hooks in ("pyxis", "pyxis-alone")

    @property
    def _has_plugin(self):
        return self.hooks in ("plugin", "plugin-alone") or self._has_pyxis

    def _plugin_files(self):
        if self._has_pyxis:
            return {spank.PLUGSTACK_CONF: pyxis.PLUGSTACK, "/usr/local/bin/srun": pyxis.SRUN}
        return {spank.PLUGSTACK_CONF: spank.RUN_SCRIPT} if self._has_plugin else {}

    def _slurm_conf(self):
        defaults = BASE + HOOKS[self.hooks]
        defaults += f"TaskPlugin=task/{'none' if self.confinement == 'none' else 'cgroup'}\n"
        defaults += "SlurmctldParameters=enable_configless\n" if self.configless else ""
        defaults += "LaunchParameters=use_interactive_step\n" if self.interactive_step else ""
        defaults += "MaxNodeCount=16\nTreeWidth=65533\n" if self.dynamic else ""
        defaults += ACCOUNTING if self.accounting else ""
        replaced = {_key(line) for line in self.slurm_conf.splitlines()}
        lines = [line for line in defaults.splitlines() if _key(line) not in replaced]
        if self.node_lines is not None:
            lines.append(self.node_lines)
        else:
            static = [name for name in self.nodes if not self.is_dynamic(name)]
            lines += [f"NodeName={name} {self.node_settings(name)}" for name in static]
        lines.append("PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP")
        return "\n".join(lines) + "\n" + self.slurm_conf + "\n"

    def _cgroup_conf(self):
        text = f"CgroupPlugin=cgroup/{self.cgroups}\n"
        text += "IgnoreSystemd=yes\n" if self.cgroups == "v2" else ""
        return text + ("" if self.confinement == "none" else "ConstrainDevices=yes\n")


def _key(line):
    return line.partition("=")[0].strip().lower()
