"""This checkout built as docs/install.md says, offline, and by an admin whose umask is 077."""

import shutil
import subprocess
from functools import cache

from testnode import installers, product, roots
from testnode.cache import cached, fingerprint
from testnode.installers import SLURM
from testnode.product import CHECKOUT
from testnode.sandbox import Sandbox

OFFLINE = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/srv/wheelhouse", "PIP_NO_CACHE_DIR": "1"}
COMMIT = "git init -q && git add . && git -c user.name=test -c user.email=test@example.com commit -qm test"
RECIPES = {
    "git": "cp -r . /out",
    "wheel": """
        python3 -c 'from setuptools import build_meta; build_meta.build_sdist("/out")'
        cd /out
        rm -r /src
        python3 -m pip wheel --no-deps *.tar.gz
    """,
    "deb": "dpkg-buildpackage -b --no-sign --ignore-builtin-builddeps; cp ../*.deb /out",
    "rpm": "packaging/build-rpm --nodeps; cp dist/*.rpm /out",
}


def tracked(*paths):
    """The files that a commit of everything would hold."""
    git = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *paths]
    names = subprocess.run(git, cwd=CHECKOUT, capture_output=True, text=True, check=True).stdout.split("\0")
    return sorted(name for name in names if (CHECKOUT / name).is_file())


def is_executable(name):
    return bool((CHECKOUT / name).stat().st_mode & 0o100)


@cache
def built(kind):
    """A directory with the results of one of RECIPES."""
    names = tracked(":!tests")
    script = f"umask 077; chmod -R go= .; {COMMIT}; mkdir /out\n{RECIPES[kind]}"
    script += "\nchmod -R a+rX /out"
    wheels = installers.pynvml() if kind in ("deb", "rpm") else product.wheelhouse(SLURM)

    def build(directory):
        with Sandbox([roots.root(SLURM), installers.tools()], binds={"/srv/wheelhouse": wheels}) as builder:
            for name in names:
                mode = 0o755 if is_executable(name) else 0o644
                builder.write(f"/src/source/{name}", (CHECKOUT / name).read_bytes(), mode)
            builder.run(["bash", "-ec", script], cwd="/src/source", env=OFFLINE, check=True, timeout=300)
            shutil.copytree(builder.path("/out"), directory, dirs_exist_ok=True)

    return cached(f"built-{kind}", (script, fingerprint([CHECKOUT / n for n in names], CHECKOUT)), build)
