"""Cap files for the slices that gres.conf lists and the driver lacks.

slurmd dies if a file of gres.conf is missing. With these files it starts, as it would go on running had the
slices vanished later. The node is then drained with the cause, and needs no restart after the repair.
"""

from __future__ import annotations

import glob
import os

from ..dynamic.survey import DynamicSurvey
from ..errors import Problem, trying_to
from ..nodemap.survey import Survey
from ..nvidia import caps
from ..nvidia.cap_files import make_instance_files

# A configless node has no slurm.conf before slurmd starts, but for the last boot's copy in SlurmdSpoolDir.
_CACHED_CONFS = tuple(
    f"{spool}/conf-cache/slurm.conf"
    for spool in ("/var/spool/slurm*", "/var/spool/slurm*/*", "/var/lib/slurm*", "/var/lib/slurm*/*")
)


def make_files_of_lost_slices(survey: Survey) -> list[str]:
    """Returns the files that it made."""
    if not survey.conf_path:
        cached = [path for pattern in _CACHED_CONFS for path in glob.glob(pattern)]
        survey = DynamicSurvey(survey.machine, conf_path=max(cached, key=os.path.getmtime, default=None))
    try:
        listed = sorted({path for record in survey.gres_conf.records for path in record.paths})
    except Problem:
        return []  # check says why.
    missing = [path for path in listed if not os.path.lexists(path)]
    made = []
    for path in missing:
        minor, gi, ci = caps.identify(survey.machine, path, None) or (None, None, None)
        if minor is None or gi is None or path != caps.cap_path(minor, gi, ci):
            continue
        live_cis = survey.instances.get((minor, gi))
        if live_cis is None or (ci is not None and ci not in live_cis):
            with trying_to(f"make {path}", "run this as root"):
                make_instance_files(survey.machine, minor, gi, [] if ci is None else [ci])
            made.append(path)
    return made
