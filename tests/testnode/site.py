"""The cluster that the tests of portals, containers and the user guide share."""

from pathlib import Path

from . import programs
from .hardware import Gpu, Hardware, Slice
from .reference import REFERENCE

CHECKOUT = Path(__file__).parents[2]
CONTRIB = "/srv/contrib"
# node02: a driver that shows a process several slices, and a whole GPU.
NEWER = Hardware(
    [Gpu(slices=[Slice("1g.20gb"), Slice("1g.20gb"), Slice("3g.40gb")]), Gpu()],
    driver="570.86.10",
    seed="newer",
)
NEWER_1G = tuple(device.uuid for device in NEWER.devices if device.profile == "1g.20gb")


def site_options():
    binds = {CONTRIB: CHECKOUT / "contrib"}
    if not programs.why_no_apptainer():
        binds[programs.APPTAINER] = programs.apptainer()
    return {
        "hardware": [REFERENCE, NEWER],
        "packages": ("ruby",),
        "binds": binds,
        "slurm_conf": "PartitionName=new Nodes=node02\nPrologFlags=Contain",
    }
