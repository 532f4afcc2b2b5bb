"""Create the missing files in /dev/nvidia-caps, and fix wrong ones. Needs root.

They are gone after a reboot, and new slices have none, until some NVIDIA tool
makes them. slurmd must find them when it starts.
"""

from __future__ import annotations

import argparse

from ...admin.listed_caps import make_files_of_lost_slices
from ...nodemap.survey import Survey
from ...nvidia import caps
from ...nvidia.cap_files import make_cap_files
from ..output import say, show, show_json


def run(arguments: argparse.Namespace, survey: Survey) -> int:
    made = make_cap_files(survey.machine)
    if lost := make_files_of_lost_slices(survey):
        made.created.extend(lost)
        say(f'gres.conf lists {lost[0]}, but its slice does not exist; run "mig-resolve check"')
    if arguments.json:
        show_json(made._asdict())
    elif made.created or made.mended:
        show(f"{caps.DIRECTORY}: {len(made.created)} created, {len(made.mended)} fixed")
    elif not made.withheld:
        show(f"{caps.DIRECTORY}: nothing is missing")
    if made.withheld:
        say(
            f"{made.withheld[0]} is missing, but the driver forbids making it (DeviceFileModify: 0); "
            "make it as your site makes its other device files"
        )
    return 1 if made.withheld else 0
