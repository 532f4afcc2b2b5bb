"""A small node on which check finds nothing, for tests that then break one thing."""

from testnode import Gpu, Hardware, Slice

from slurm_mig_prolog.errors import Problem

from .fakes import FakeMachine

SMALL = Hardware([Gpu(slices=[Slice("3g.40gb"), Slice("3g.40gb")]), Gpu(cpus=range(56, 112))])
CAP = "/dev/nvidia-caps/nvidia-cap"
FIRST = f"Name=gpu Type=h100_3g_40gb MultipleFiles=/dev/nvidia0,{CAP}12,{CAP}13"
SECOND = f"Name=gpu Type=h100_3g_40gb MultipleFiles=/dev/nvidia0,{CAP}21,{CAP}22"
WHOLE = "Name=gpu Type=h100 File=/dev/nvidia1"
GRES = "gpu:h100_3g_40gb:2,gpu:h100:1"
GEOMETRY = "Sockets=2 CoresPerSocket=56"


def healthy(hardware=SMALL, lines=(FIRST, SECOND, WHOLE), gres=GRES, geometry=GEOMETRY, more="", **options):
    """`more` is the end of slurm.conf. Other options are FakeMachine's."""
    slurm_conf = (
        "GresTypes=gpu\nTaskPlugin=task/cgroup\nTaskProlog=/opt/mig/bin/mig-task-prolog\n"
        f"NodeName=node01 {geometry} Gres={gres}\n{more}\n"
    )
    if options.pop("has_prolog", True):
        slurm_conf += "Prolog=/opt/mig/bin/mig-prolog\n"
    files = {"/etc/slurm/cgroup.conf": "ConstrainDevices=yes\n", "/etc/mig-resolve/layout.yaml": ""}
    options["files"] = {**files, **options.get("files", {})}
    facts = {("slurm version", ""): "slurm 26.05.5", ("partitions", ""): Problem("only root sees them")}
    facts["slurmd reloaded", ""] = 0
    options["facts"] = {**facts, **options.get("facts", {})}
    return FakeMachine(hardware, gres_conf="\n".join(lines) + "\n", slurm_conf=slurm_conf, **options)
