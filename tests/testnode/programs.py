"""Other real programs that the integrations are tested with, each fetched once into the cache."""

import shutil
import tempfile
from functools import cache

from .cache import cached, on_host
from .roots import layer, root

SLURM = "22.05"  # the one root that gets Grid Engine
APPTAINER = "/opt/apptainer"


@cache
def grid_engine():
    """A layer for `layers=`."""
    # gridengine-master sets up its spool as it is installed, and must be able to look its host up.
    script = """
        rm /etc/dpkg/dpkg.cfg.d/fast
        echo "127.0.0.2 $HOSTNAME" >> /etc/hosts
        apt-get update -o Acquire::Languages=none || true
        apt-get install -y --no-install-recommends -o Dpkg::Options::=--force-unsafe-io \\
            gridengine-master gridengine-exec gridengine-client
        apt-get clean
    """
    return layer("grid-engine", [root(SLURM)], script)


def why_no_apptainer():
    return None if shutil.which("micromamba") else "Apptainer comes from conda-forge, which needs micromamba"


@cache
def apptainer():
    """A directory to bind at APPTAINER. Debian 12 has no package."""
    arguments = ["--relocate-prefix", APPTAINER, "--override-channels", "--channel=conda-forge", "apptainer"]

    def build(directory):
        with tempfile.TemporaryDirectory() as downloads:
            directory.rmdir()
            on_host("micromamba", "create", "--yes", "-r", downloads, "-p", directory, *arguments)

    return cached("apptainer", arguments, build)
