"""Small sites on which our commands once disagreed with real Slurm, or with each other."""

from dataclasses import replace

import pytest
from properties import Trial, errors_in
from referee import Outcome
from sites import DISPLAY, Site
from testnode import Gpu, Hardware, Slice, cap_file

REFUSED, BROKEN, WORKS = Outcome.REFUSED, Outcome.BROKEN, Outcome.WORKS
NVML = "AutoDetect=nvml"
WHOLE = "Name=gpu File=/dev/nvidia0"
SECOND = "Name=gpu File=/dev/nvidia1"
GI, CI = cap_file(0, 1), cap_file(0, 1, 0)
SLICE = f"Name=gpu MultipleFiles=/dev/nvidia0,{GI},{CI}"
SLICED = Gpu(slices=[Slice("3g.40gb", gi=1)])
CONSOLE = Gpu(card=DISPLAY)
NEAR_A_NUMA_NODE = Gpu(cpus=range(28))
SHARDS = {"gres_types": "gpu,shard"}
FOUR_SOCKETS = "Sockets=4 CoresPerSocket=28"


def site(gpus, lines, gres="gpu:1", **more):
    has_nvml_plugin = any("nvml" in line for line in lines)
    return Site((Hardware(gpus),), ("# The GPUs", *lines), (gres,), has_nvml_plugin=has_nvml_plugin, **more)


def unconfined(*arguments, **more):
    return replace(site(*arguments, **more), is_confined=False)


# By name: the Slurm, what it makes of the site, the errors of check, and the site.
CASES = {
    "AutoDetect opens a GPU's line": ("24.11", REFUSED, "syntax", site([Gpu()], [f"AutoDetect=off {WHOLE}"])),
    "AutoDetect comes before NodeName": (
        "22.05",
        REFUSED,
        "syntax",
        site([Gpu()], [f"AutoDetect=off NodeName=node01 {WHOLE}"]),
    ),
    "a detected GPU is near half a socket": (
        "24.11",
        REFUSED,
        "detected-cores",
        site([NEAR_A_NUMA_NODE], [NVML]),
    ),
    "22.05 takes a GPU near half a socket": ("22.05", WORKS, "", site([NEAR_A_NUMA_NODE], [NVML])),
    "AutoDetect=nvidia finds half a socket too": (
        "24.11",
        REFUSED,
        "detected-cores",
        site([NEAR_A_NUMA_NODE], ["AutoDetect=nvidia"]),
    ),
    "AutoDetect=nvidia takes a GPU near a socket": ("24.11", WORKS, "", site([Gpu()], ["AutoDetect=nvidia"])),
    "a listed GPU is detected near half a socket": (
        "24.11",
        REFUSED,
        "detected-cores",
        site([NEAR_A_NUMA_NODE], [NVML, WHOLE]),
    ),
    "a shard's line cannot be read": (
        "24.11",
        REFUSED,
        "syntax",
        site([Gpu()], [WHOLE, "Name=shard Count=2 File=/de /nvidia0"], "gpu:1,shard:2", **SHARDS),
    ),
    "Debian's 24.11 lacks the plugin beside listed GPUs": (
        "24.11",
        REFUSED,
        "autodetect-missing",
        replace(site([Gpu()], [NVML, WHOLE]), has_nvml_plugin=False),
    ),
    "22.05 splits detected slices for shards": (
        "22.05",
        BROKEN,
        "shared-multiple-files",
        site([SLICED, Gpu(slices=[Slice("2g.20gb")])], [NVML], "gpu:3g:1,gpu:2g:1,shard:2", **SHARDS),
    ),
    "the only GPU for jobs is gone": (
        "24.11",
        REFUSED,
        "no-such-device",
        site([replace(SLICED, minor=1)], [WHOLE], withholds=True),
    ),
    "a cgroup denies nothing where there is one slice": (
        "24.11",
        BROKEN,
        "autodetect-unbound",
        site([SLICED], [NVML, f"Name=gpu File={GI}"]),
    ),
    "a Type has an equals sign": (
        "24.11",
        REFUSED,
        "count-mismatch",
        site([Gpu()], [f"{WHOLE} Type=h=00"], "gpu:h100:1"),
    ),
    "AutoDetect is on, but Gres= counts nothing": (
        "24.11",
        Outcome.INCOMPLETE,
        "",
        unconfined([SLICED], ["AutoDetect=nvidia"], ""),
    ),
    "slurmd keeps the machine's sockets": (
        "24.11",
        WORKS,
        "",
        site([Gpu()], [f"{WHOLE} Cores=0-55"], shape="Sockets=1 CoresPerSocket=112"),
    ),
    "config_overrides makes a socket of a NUMA node": (
        "24.11",
        WORKS,
        "",
        site([NEAR_A_NUMA_NODE], [NVML], shape=FOUR_SOCKETS, overrides_hardware=True),
    ),
    "Cores= is wider than what AutoDetect finds": (
        "22.05",
        REFUSED,
        "cores-not-detected",
        site([NEAR_A_NUMA_NODE], [NVML, f"{WHOLE} Cores=0-55"]),
    ),
    "a listed GPU gets the Links of an uncounted card": (
        "24.11",
        REFUSED,
        "count-mismatch",
        site([Gpu(), CONSOLE], [NVML, WHOLE]),
    ),
    "two lines without files stand beside AutoDetect": (
        "24.11",
        REFUSED,
        "bad-record",
        site([Gpu(), Gpu()], [NVML, "Name=gpu", "Name=gpu"], "gpu:2"),
    ),
    "a Type in another case stands beside AutoDetect": (
        "24.11",
        REFUSED,
        "letter-case",
        site([Gpu()], [NVML, f"{WHOLE} Type=H100"], "gpu:h100:1"),
    ),
    "AutoDetect does not match a listed slice": (
        "24.11",
        BROKEN,
        "autodetect-unbound",
        unconfined([SLICED], [NVML, f"Name=gpu File={GI}"]),
    ),
    "AutoDetect gives a shard no UUID": (
        "24.11",
        BROKEN,
        "autodetect-unbound",
        unconfined([SLICED], [NVML], "gpu:1,shard:2", **SHARDS),
    ),
    "cgroup.conf has carriage returns": (
        "24.11",
        REFUSED,
        "syntax",
        site([Gpu()], [WHOLE], more_cgroup_conf="ConstrainCores=no\rConstrainRAMSpace=no\r"),
    ),
    "AutoDetect is misspelt, and no line has a GPU": (
        "24.11",
        REFUSED,
        "count-mismatch",
        site([Gpu()], ["AutoDetect=nvm"]),
    ),
    "a directory in a path is misspelt": (
        "24.11",
        REFUSED,
        "missing-file",
        site([SLICED], [SLICE.replace("nvidia-caps", "nvidia-cap", 1)]),
    ),
    "an untyped Gres= leaves out a display card, beside a slice and a whole GPU": (
        "24.11",
        BROKEN,
        "autodetect-unbound",
        site([Gpu(slices=[Slice("3g.40gb")] * 2), Gpu(), CONSOLE], [NVML], "gpu:3"),
    ),
    "AutoDetect=nvidia takes a GPU that has only one slice": (
        "24.11",
        WORKS,
        "autodetect-unbound",
        site([SLICED, Gpu()], ["AutoDetect=nvidia"], "gpu:2"),
    ),
    "a display card has taken a GPU's minor": (
        "24.11",
        BROKEN,
        "unlisted-gpu-first",
        site(
            [Gpu(minor=2), Gpu(minor=1), Gpu(minor=0, card=DISPLAY)],
            ["Name=gpu File=/dev/nvidia[0-1]"],
            "gpu:2",
        ),
    ),
    "Slurm ignores shards that GresTypes lacks": (
        "24.11",
        WORKS,
        "",
        site([SLICED], [SLICE, f"Name=shard Count=2 File={CI}"], "gpu:1,shard:2"),
    ),
    "Name= is misspelt on a slice's line": (
        "22.05",
        REFUSED,
        "letter-case",
        site([SLICED, Gpu()], [SLICE.replace("=gpu", "=g0u"), "Name=gpu File=/dev/nvidia1"], "gpu:2"),
    ),
    "Name= is misspelt on a whole GPU's line": (
        "24.11",
        REFUSED,
        "letter-case",
        site([SLICED, Gpu()], [SLICE, "Name=3pu File=/dev/nvidia1"], "gpu:2"),
    ),
    "AutoDetect needs no line that says Name=GPU": (
        "24.11",
        WORKS,
        "",
        site([Gpu()], [NVML, "Name=GPU Count=1"]),
    ),
    "AutoDetect's key is misspelt beside a listed slice": (
        "22.05",
        REFUSED,
        "unknown-key",
        site([SLICED], ["AtoDetect=nvml", SLICE]),
    ),
    "Slurm drops a line that is there twice, and a slice is withheld": (
        "22.05",
        WORKS,
        "",
        site(
            [Gpu(slices=[Slice("3g.40gb", gi=1), Slice("3g.40gb")])],
            [SLICE, SLICE],
            withholds=True,
            damage="copied",
        ),
    ),
    "AutoDetect does not find a listed whole GPU by its Type": (
        "24.11",
        BROKEN,
        "autodetect-unbound",
        site(
            [SLICED, Gpu()],
            [NVML, f"{SLICE} Type=3g.40gb", "Name=gpu Type=large File=/dev/nvidia1"],
            "gpu:large:1,gpu:3g.40gb:1",
        ),
    ),
    "AutoDetect may take the display card beside a line for another GPU": (
        "22.05",
        Outcome.INCOMPLETE,
        "",
        site(
            [CONSOLE, Gpu(), Gpu(slices=[Slice("3g.40gb")] * 2)],
            [NVML, "Name=gpu File=/dev/nvidia1"],
            "gpu:3",
        ),
    ),
    "AutoDetect may take the display card beside a line without files": (
        "24.11",
        WORKS,
        "",
        site([SLICED, CONSOLE], [NVML, "Name=gpu Count=1"], damage="a card is added"),
    ),
    "the shards' only GPU has lost its slices": (
        "22.05",
        REFUSED,
        "count-mismatch no-instances",
        site([Gpu(mig=True), CONSOLE], [NVML], "gpu:3g.40gb:1,shard:100", **SHARDS),
    ),
    "the cgroup cannot tell an undetected slice from the display card": (
        "24.11",
        BROKEN,
        "autodetect-unbound",
        site(
            [SLICED, SLICED, CONSOLE],
            [NVML, f"Name=gpu File={CI}", f"Name=gpu File={cap_file(1, 1, 0)}"],
            "gpu:2",
        ),
    ),
    "one line lacks the others' one_sharing": (
        "24.11",
        REFUSED,
        "mixed-flags",
        site([Gpu(), Gpu()], [f"{WHOLE} Flags=one_sharing", f"{SECOND} Flags=on,_sharing"], "gpu:2"),
    ),
    "only one line is explicit": (
        "24.11",
        REFUSED,
        "mixed-flags",
        site([Gpu(), Gpu()], [f"{WHOLE} Flags=opencl_env", f"{SECOND} Flags=opencl_env,explicit"], "gpu:2"),
    ),
    "a line without Flags= stands between two with a flag that Slurm does not know": (
        "24.11",
        REFUSED,
        "mixed-flags",
        site(
            [Gpu(), Gpu(), Gpu()],
            [f"{WHOLE} Flags=env_uuid", SECOND, "Name=gpu File=/dev/nvidia2 Flags=env_uuid"],
            "gpu:3",
        ),
    ),
    "Slurm drops the shards of an uncounted GPU": (
        "22.05",
        REFUSED,
        "count-mismatch",
        site(
            [Gpu(), Gpu()],
            [WHOLE, SECOND, "Name=shard Count=200 File=/dev/nvidia[0-1]"],
            "gpu:1,shard:200",
            **SHARDS,
        ),
    ),
    "AutoDetect leaves out a slice beside two whole GPUs, without a cgroup": (
        "24.11",
        BROKEN,
        "autodetect-unbound",
        unconfined([CONSOLE, Gpu(), Gpu(slices=[Slice("3g.40gb")] * 2)], [NVML], "gpu:3"),
    ),
    "Flags=one_sharing gives out the shards of one GPU at a time": (
        "24.11",
        WORKS,
        "",
        site(
            [Gpu(), Gpu()], ["Name=gpu File=/dev/nvidia[0-1] Flags=one_sharing"], "gpu:2,shard:200", **SHARDS
        ),
    ),
}


@pytest.mark.parametrize(("slurm", "outcome", "errors", "site"), CASES.values(), ids=CASES)
def test_the_properties_hold(referee_for, outcome, errors, site):
    trial = Trial(referee_for(site), site)
    assert (trial.outcome, errors_in(trial.findings)) == (outcome, errors.split())
    trial.require_all()
