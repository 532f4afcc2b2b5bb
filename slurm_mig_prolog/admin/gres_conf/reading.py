"""Asking the node for what compare needs. All that comes after this is pure."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Sequence
from dataclasses import replace

from ...dynamic.config import read_config
from ...dynamic.gres import gres_by_node
from ...errors import Problem
from ...nodemap.survey import Survey
from ...nvidia import caps
from ...nvidia.caps import Address
from ...slurm import autodetect
from ...slurm.files import Statement
from ...slurm.gres_conf import GresConf
from ...slurm.slurm_conf import SlurmConf
from ...system.machine import MISSING, Machine
from .compare import Comparison, compare
from .model import GresFiles, Hardware, Intent
from .repair import RepairedFile, repaired_file
from .text import counts_in
from .topology import configured_geometry, detected_cores, geometry_in_force

_DRIVERS_PATH = re.compile(r"/dev/nvidia(-caps/nvidia-cap)?(0|[1-9][0-9]*)")


def compare_node(survey: Survey) -> Comparison:
    """For the survey's own node, as it is."""
    return compare(read_files(survey), read_hardware(survey), Intent(survey.settings.ignore_rules))


def read_files(survey: Survey, statements: Sequence[Statement] | None = None) -> GresFiles:
    """`statements` stand in for gres.conf. A new node has no slurm.conf yet, or no line in it."""
    version = survey.slurm.version_if_known()
    repaired = read_gres_conf(survey) if statements is None else repaired_file(tuple(statements), version)
    lines = repaired.about(survey.node)
    conf = GresConf([line.statement for line in lines], survey.node, lambda: version)
    addresses = addresses_in(conf, survey.machine, caps.caps_major(survey.machine))
    own = {record.statement for record in conf.records}
    mistyped = [line for line in repaired.mistyped if line.is_refused or line.statement in own]
    files = GresFiles(conf, survey.gres_or(""), addresses, version=version, mistyped=mistyped)
    if not survey.conf_path:
        return files
    files = with_slurm_conf(
        replace(files, detection=detection_as_meant(survey, conf)), survey.slurm_conf, survey.node
    )
    return as_on_the_node(files, survey)


def detection_as_meant(survey: Survey, repaired: GresConf) -> str:
    """A misspelt AutoDetect= will run as soon as it is corrected."""
    is_as_written = repaired.autodetect == survey.gres_conf.autodetect
    return survey.detection if is_as_written else survey.detection_by(repaired)


def addresses_in(conf: GresConf, machine: Machine, caps_major: int | None) -> dict[str, Address | None]:
    paths = {path for record in conf.records for path in record.paths}
    return {path: caps.identify(machine, path, caps_major) for path in paths}


def as_on_the_node(files: GresFiles, survey: Survey) -> GresFiles:
    """With what only the node itself can tell of its files."""
    unusual = (path for path in files.addresses if not _DRIVERS_PATH.fullmatch(path))
    misspelt = frozenset(path for path in unusual if survey.machine.probe(path) == MISSING)
    lacks_plugin = autodetect.stops_slurmd(files.conf.autodetect, files.detection, survey.slurm)
    files = replace(files, misspelt_paths=misspelt, lacks_plugin=lacks_plugin)
    with contextlib.suppress(Problem):
        files = replace(files, is_confined=survey.constrains_devices)
    if files.detection or any(one.cores for one in files.records):
        return replace(files, geometry=geometry_in_force(survey.slurm, survey.slurm_conf, survey.node))
    return files


def read_gres_conf(survey: Survey) -> RepairedFile:
    statements = survey.parsed("gres.conf").statements if survey.conf_path else ()
    return repaired_file(statements, survey.slurm.version_if_known())


def with_slurm_conf(files: GresFiles, conf: SlurmConf, node: str) -> GresFiles:
    geometry = configured_geometry(conf.node(node))
    return replace(
        files, gres_types=conf.items("grestypes"), geometry=geometry, cluster_types=_types_in(conf)
    )


@functools.lru_cache(maxsize=1)  # It is the same for each node of a cluster.
def _types_in(conf: SlurmConf) -> frozenset[str]:
    with contextlib.suppress(Problem):  # A line that cannot be read is another node's fault.
        return frozenset(kind for gres in set(gres_by_node(conf).values()) for kind in counts_in(gres))
    return frozenset()


def read_hardware(survey: Survey) -> Hardware:
    gpus = {gpu["minor"]: gpu for gpu in survey.inventory["gpus"]}
    dynamic = None
    with contextlib.suppress(Problem):  # check reports a damaged file, and setup writes it again.
        dynamic = read_config(survey.machine)
    near_cores = {}
    with contextlib.suppress(Problem):  # Then we cannot tell which cores AutoDetect finds.
        if survey.conf_path and survey.detection:
            near_cores = detected_cores(survey.machine, survey.settings.timeout)
    devices = survey.hardware.device_rows()
    return Hardware(gpus, survey.instances, devices, dynamic, not survey.inventory["faults"], near_cores)
