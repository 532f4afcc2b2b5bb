"""What the admin must still do after a setup: the lines that Slurm's files lack, and the units to enable."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass

from ...dynamic.gres import offered_sizes
from ...nodemap.survey import Survey
from ...slurm.daemons import running_slurmd
from ...slurm.slurm_conf import SlurmConf, expand
from .. import spank
from ..check import facts
from ..dynamic.site import DynamicSite
from ..gres_conf.text import node_prefix
from ..reslice import at_boot
from ..reslice.slurm_lines import MissingLine, line_for, same_gres, setting_line

UNITS = (at_boot.LAYOUT_UNIT, "mig-resolve-caps", "mig-resolve-check")
_UNIT_DIRECTORIES = ("/etc/systemd/system", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system")


@dataclass(frozen=True)
class Remaining:
    gres: str | None  # None until the driver names the profiles
    gres_conf: list[str]
    slurm_conf: list[MissingLine]
    cgroup_conf: list[MissingLine]
    units: list[str]
    commands: list[str]  # that enable those units
    notes: list[str]  # what no line can do
    cli_filter: str | None  # for dynamic slices


def remaining_work(
    survey: Survey, gres: str | None, gres_lines: list[str], detected: bool, own_gres_conf: str
) -> Remaining:
    conf = survey.slurm_conf_if_any
    cgroup_conf = survey.cgroup_conf if survey.conf_path else SlurmConf([])
    slurm_lines: list[MissingLine] = []
    cgroup_lines, notes = [], []

    slurmd = running_slurmd(survey.machine)
    if gres and slurmd and slurmd["dynamic"]:
        if not same_gres(slurmd["gres"] or "", gres):
            notes.append(f"Put Gres={gres} in slurmd's --conf, and delete {survey.node} from Slurm.")
    elif gres:
        slurm_lines += _node_line(conf, survey.node, gres)
    gres_types = conf.items("grestypes")
    filter_lua = None
    if gres and offered_sizes(gres):
        site = DynamicSite.of(survey, own_gres_conf)
        slurm_lines += site.missing_lines(gres)
        filter_lua = site.filter_text(gres)
        notes += site.notes(gres)
    elif "gpu" not in gres_types:
        others = [name for name in gres_types if name.lower() != "gpu"]
        slurm_lines.append(setting_line(conf, "GresTypes", ",".join(["gpu", *others])))

    directory = _hooks_directory()
    stack = spank.plugstack(survey) if survey.conf_path else spank.Plugstack([])
    hooks = {**facts.HOOKS, "HealthCheckProgram": facts.HEALTH_CHECK}
    if stack.script or stack.pyxis:
        del hooks["TaskProlog"]
        notes += _plugin_notes(stack, conf, directory)
    for key, program in hooks.items():
        scripts = [setting.value for setting in conf.settings.get(key.lower(), []) if setting.value]
        followed = (facts.hook(survey.machine, survey.beside_conf(path)) for path in scripts)
        if not scripts:
            slurm_lines.append(setting_line(conf, key, f"{directory}/{program}"))
        elif not any(program in hook["calls"] for hook in followed):
            notes.append(_keep_note(key, scripts[-1], f"{directory}/{program}"))
    slurm_lines += _health_check_schedule(conf)

    if plugins := conf.with_task_cgroup():
        slurm_lines.append(setting_line(conf, "TaskPlugin", plugins))
    if not cgroup_conf.is_yes("constraindevices"):
        cgroup_lines.append(setting_line(cgroup_conf, "ConstrainDevices", "yes"))
    if survey.conf_path and survey.gres_conf.autodetect and not detected:
        notes.append(f"Set AutoDetect=off for {survey.node} in gres.conf, since its slices are listed there.")

    units = [unit for unit in UNITS if not at_boot.is_enabled(unit)]
    commands = list(_commands_to_enable(units, directory)) if units else []
    return Remaining(gres, gres_lines, slurm_lines, cgroup_lines, units, commands, notes, filter_lua)


def _keep_note(key: str, theirs: str, ours: str) -> str:
    if key == "HealthCheckProgram" and os.path.basename(theirs).startswith("nhc"):
        return f"Keep {key}={theirs}. Give NHC our check from {_contrib(os.path.dirname(ours))}/nhc."
    more = ", and pass on its output and exit status" if key == "TaskProlog" else ""
    return f"Keep {key}={theirs}. Make that script call {ours}{more}."


def _health_check_schedule(conf: SlurmConf) -> Iterator[MissingLine]:
    """The default interval, 0, never runs the program. It must run on drained nodes, to lift our drain."""
    if conf.value("healthcheckinterval") in ("", "0"):
        yield setting_line(conf, "HealthCheckInterval", "300")
    states = [state.upper() for state in conf.items("healthchecknodestate")]
    if "NONDRAINED_IDLE" in states and not {"ANY", "IDLE"} & set(states):
        with_drained = ["IDLE" if state == "NONDRAINED_IDLE" else state for state in states]
        yield setting_line(conf, "HealthCheckNodeState", ",".join(with_drained))


def _plugin_notes(stack: spank.Plugstack, conf: SlurmConf, bin_directory: str) -> Iterator[str]:
    if stack.pyxis and conf.value("taskprolog"):
        yield "Remove TaskProlog= from slurm.conf: pyxis runs it inside each container, where it can fail."
    if not stack.script:
        plugin = f"required {spank.INSTALLED}"
        yield (
            f'With pyxis, our SPANK plugin takes the place of TaskProlog=. Run "make install" in'
            f" {_contrib(bin_directory)}/spank, on login nodes too. In plugstack.conf, put"
            f' "{plugin} script={bin_directory}/{facts.TASK_PROLOG}" before {stack.pyxis},'
            f' and "{plugin} restore" after it.'
        )


def _contrib(bin_directory: str) -> str:
    return f"{os.path.dirname(bin_directory)}/share/slurm-mig-prolog/contrib"


def _node_line(conf: SlurmConf, node: str, gres: str) -> Iterator[MissingLine]:
    """A whole line, for this node alone: the others of a host range may have other slices."""
    settings = conf.node(node)
    if settings is None:
        yield MissingLine(
            f"{node_prefix(node)}Gres={gres}", 'add the CPUs and memory that "slurmd -C" prints'
        )
        return
    old = settings["gres"].value if "gres" in settings else None
    if old is not None and same_gres(old, gres):
        return
    line = settings["nodename"].statement
    is_range = len(expand(line, "nodename")) > 1
    advice = f"take {node} out of the range in {line.where}" if is_range else f"in place of {line.where}"
    yield MissingLine(line_for(line, [node], gres), advice)


def _hooks_directory() -> str:
    """Beside this command. A link such as /opt/mig stays in the path, as it may lead to the next release."""
    command = os.path.abspath(sys.argv[0])
    while True:
        directory = os.path.dirname(command)
        if all(os.path.exists(f"{directory}/{program}") for program in facts.HOOKS.values()):
            return directory
        if not os.path.islink(command):
            return sysconfig.get_path("scripts")
        command = os.path.normpath(os.path.join(directory, os.readlink(command)))


def _commands_to_enable(units: list[str], bin_directory: str) -> Iterator[str]:
    """The .deb and the RPM put the units and the command where systemd looks for them. pip does not."""
    if not any(os.path.exists(f"{directory}/{units[0]}.service") for directory in _UNIT_DIRECTORIES):
        source = f"{_contrib(bin_directory)}/systemd"
        yield f"cp {shlex.quote(source)}/*.service {_UNIT_DIRECTORIES[0]}/"
    if not shutil.which("mig-resolve", path="/usr/local/bin:/usr/bin"):
        yield f"ln -s {shlex.quote(bin_directory)}/mig-resolve /usr/local/bin/"
    yield f"systemctl enable {' '.join(units)}"
