"""Fill the cache side by side, ahead of the tests: python -m testnode [--slurm=22.05,24.11]"""

import argparse
from concurrent.futures import ThreadPoolExecutor

from . import DEFAULT_VERSIONS, accounting, host, installers, product, programs, pyxis, roots, spank, systemd


def prepare_for_every_slurm(slurm):
    """What the tests with the mark on_every_slurm need."""
    print(f"Preparing Debian {roots.SUITES[slurm]} with Slurm {slurm}; minutes, the first time.", flush=True)
    roots.root(slurm)
    roots.busybox(slurm)
    product.installed(slurm)
    spank.plugin(slurm)
    pyxis.layers(slurm)


def prepare(slurm):
    prepare_for_every_slurm(slurm)
    roots.nvml_plugin(slurm)
    roots.packages(slurm, "ruby")
    if slurm != "22.05":
        accounting.layers(slurm)
        product.solver(slurm)


parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
parser.add_argument("--slurm", default=DEFAULT_VERSIONS)
versions = [name for name in parser.parse_known_args()[0].slurm.split(",") if name in roots.SUITES]
if not host.why_no_test_node():
    with ThreadPoolExecutor(max_workers=16) as pool:
        jobs = [pool.submit(prepare, slurm) for slurm in versions]
        if versions == DEFAULT_VERSIONS.split(","):
            jobs += [pool.submit(prepare_for_every_slurm, slurm) for slurm in roots.SUITES.keys() - versions]
        jobs += [pool.submit(roots.stand_ins), pool.submit(product.dist)]
        if installers.SLURM in versions:
            jobs += [pool.submit(installers.tools), pool.submit(installers.pynvml)]
            jobs += [] if installers.why_no_pythons() else [pool.submit(installers.pythons)]
        jobs += [pool.submit(roots.packages, systemd.SLURM, *systemd.OPTIONS["packages"])]
        jobs += [pool.submit(programs.grid_engine)]
        jobs += [] if programs.why_no_apptainer() else [pool.submit(programs.apptainer)]
        for job in jobs:
            job.result()
