"""Our SPANK plugin, built against each Slurm's own headers."""

import shutil
import tempfile
from functools import cache

from .cache import cached, fingerprint, on_host
from .product import CHECKOUT
from .roots import layer, root

PLUGSTACK_CONF = "/etc/slurm/plugstack.conf"
DIRECTORY = "/usr/local/lib/slurm"
PLUGIN = f"{DIRECTORY}/spank_mig_resolve.so"
RUN_SCRIPT = f"required {PLUGIN} script=/opt/mig/bin/mig-task-prolog\n"
RESTORE = f"required {PLUGIN} restore\n"
STRICT = ["-O2", "-Wall", "-Wextra", "-Werror"]


@cache
def headers(slurm):
    script = """
        cd /run
        apt-get download libslurm-dev
        dpkg -x libslurm-dev*.deb unpacked
        cp -R unpacked/usr/include/slurm /usr/include/
    """
    return layer(f"slurm-headers-{slurm}", [root(slurm)], script) / "usr/include"


@cache
def plugin(slurm):
    """A layer, made as an admin makes it, by "make install"."""
    sources = [CHECKOUT / "contrib/spank" / name for name in ("Makefile", "spank_mig_resolve.c")]
    include = f"-I{headers(slurm)}"

    def build(directory):
        with tempfile.TemporaryDirectory() as copy:
            for file in sources:
                shutil.copy(file, copy)
            variables = [f"DESTDIR={directory}", f"CPPFLAGS={include}", f"CFLAGS={' '.join(STRICT)}"]
            on_host("make", "-C", copy, "install", *variables)

    return cached(f"spank-{slurm}", (include, STRICT, fingerprint(sources, CHECKOUT)), build)
