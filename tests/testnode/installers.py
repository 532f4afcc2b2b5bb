"""What the tests of installing need beyond a node: the tools that build packages, and other Pythons."""

import platform
import re
import shutil
import tempfile
from functools import cache

from .cache import cached, on_host
from .product import CHECKOUT, PIP, requirements
from .roots import layer, root

SLURM = "22.05"
TOOLS = "bash-completion dpkg-dev git mandoc pipx python3-pip rpm zsh"
PYTHONS = {"oldest": "python=3.9", "newest": "python"}


@cache
def tools():
    """A layer with TOOLS. Its /srv/debs holds what our .deb depends on, not installed."""
    depends = re.search(r"^Depends:(.*(\n .*)*)", (CHECKOUT / "debian/control").read_text(), re.MULTILINE)
    script = f"""
        apt-get update || true
        apt-get clean
        apt-get satisfy -y --no-install-recommends --download-only '{" ".join(depends[1].split())}'
        mkdir /srv/debs
        mv /var/cache/apt/archives/*.deb /srv/debs
        apt-get install -y --no-install-recommends {TOOLS}
        apt-get clean
    """
    return layer("packaging-tools", [root(SLURM)], script)


@cache
def pynvml():
    """A directory with the wheel that the packages bring."""
    pin = CHECKOUT / "packaging/pynvml.txt"
    return cached("pynvml", pin.read_text(), lambda to: on_host(*PIP, "download", "-d", to, "-r", pin))


def why_no_pythons():
    return None if shutil.which("micromamba") else "other Pythons come through micromamba, which is missing"


@cache
def pythons():
    """A directory to bind at /opt/pythons, with a Python for each of PYTHONS and its wheels in NAME/wheels.

    The oldest gets the oldest libraries that setup.cfg allows, and the newest the newest.
    """
    oldest = [name.replace(">=", "==") for name in requirements()]
    if platform.machine() != "x86_64":
        oldest = [name.partition("==")[0] if name.startswith("psutil") else name for name in oldest]
    libraries = {"oldest": oldest, "newest": requirements()}

    def build(directory):
        with tempfile.TemporaryDirectory() as downloads:
            for name, python in PYTHONS.items():
                create = ["micromamba", "create", "--yes", "--root-prefix", downloads]
                create += ["--prefix", directory / name, "--override-channels", "--channel", "conda-forge"]
                on_host(*create, python, "pip")
                pip = [directory / name / "bin/python", "-m", "pip"]
                on_host(*pip, "wheel", "--wheel-dir", directory / name / "wheels", *libraries[name])

    return cached("pythons", (PYTHONS, libraries), build)
