"""This checkout as an admin gets it: a wheel, installed by pip into /opt/mig."""

import configparser
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path

from .cache import cached, fingerprint, on_host
from .roots import layer, root

CHECKOUT = Path(__file__).parents[2]
# All that can end up in the wheel.
METADATA = ["setup.cfg", "setup.py", "pyproject.toml", "MANIFEST.in", "README.md", "LICENSE"]
SOURCES = [
    *METADATA,
    "_mig_resolve.py",
    "slurm_mig_prolog",
    "bin",
    "packaging/completions",
    "contrib",
    "docs/man",
]
BUILD_TOOLS = ["setuptools", "wheel"]
PIP = [sys.executable, "-m", "pip"]
PIP_INSTALL = "/opt/mig/bin/pip install --no-index --no-cache-dir --find-links /srv/wheelhouse"


def requirements():
    setup = configparser.ConfigParser()
    setup.read(CHECKOUT / "setup.cfg")
    return setup["options"]["install_requires"].strip().splitlines()


@cache
def wheelhouse(slurm, *wanted):
    """Wheels for this root's Python: the product's dependencies and build tools, or those `wanted`."""
    (python,) = (root(slurm) / "usr/lib").glob("python3.*")
    arguments = ["--only-binary=:all:", f"--python-version={python.name.removeprefix('python')}"]
    arguments += wanted or requirements() + BUILD_TOOLS
    return cached(
        f"wheelhouse-{slurm}", arguments, lambda to: on_host(*PIP, "download", "-d", to, *arguments)
    )


@cache
def dist():
    """A directory that holds the wheel alone."""
    found = (file for name in SOURCES for file in (CHECKOUT / name, *(CHECKOUT / name).glob("**/*")))
    files = sorted(file for file in found if file.is_file() and "__pycache__" not in file.parts)

    def build(directory):
        # Kept, because pip's isolated build would fetch and install these again after every edit.
        tools = cached(
            "build-tools", sys.version, lambda to: on_host(*PIP, "install", "-t", to, *BUILD_TOOLS)
        )
        with tempfile.TemporaryDirectory() as copy:
            for file in files:
                target = copy / file.relative_to(CHECKOUT)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, target)
            code = f"from setuptools import build_meta; build_meta.build_wheel({str(directory)!r})"
            on_host(sys.executable, "-S", "-c", code, cwd=copy, env={"PYTHONPATH": tools})

    return cached("dist", fingerprint(files, CHECKOUT), build)


@cache
def dependencies(slurm):
    """A layer with the virtual environment and all but the product."""
    script = f"python3 -m venv /opt/mig; {PIP_INSTALL} " + " ".join(f"'{name}'" for name in requirements())
    return layer(f"venv-{slurm}", [root(slurm)], script, {"/srv/wheelhouse": wheelhouse(slurm)})


@cache
def solver(slurm):
    """A layer with the extra for layout advise."""
    below, wheels = [root(slurm), dependencies(slurm)], {"/srv/wheelhouse": wheelhouse(slurm, "highspy")}
    return layer(f"solver-{slurm}", below, f"{PIP_INSTALL} highspy", wheels)


@cache
def installed(slurm):
    """The layer above `dependencies`."""
    below = [root(slurm), dependencies(slurm)]
    return layer(f"product-{slurm}", below, f"{PIP_INSTALL} /srv/dist/*.whl", {"/srv/dist": dist()})
