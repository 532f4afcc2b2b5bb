"""Containers: a stand-in for pyxis, or the real one, and the images that tasks run in."""

from functools import cache
from pathlib import Path

from . import roots, spank
from .cache import cached, on_host

LINE = f"required {spank.DIRECTORY}/spank_pyxis.so\n"
PLUGSTACK = spank.RUN_SCRIPT + LINE + spank.RESTORE
# Set by pytest's --pyxis. It has a directory such as 24.11/ for each Slurm, with both programs in usr/local.
real = None

# So that a test need not know about containers, every srun of `probe` gets an image.
SRUN = """\
#!/bin/bash
printf '%s\\n' "$@" | grep -Eqx '(/usr/local/bin/)?probe' || exec /usr/bin/srun "$@"
image=--container-image=/srv/images/${IMAGE:-plain}
arguments=("$image")
for argument; do
    arguments+=("$argument")
    [ "$argument" != : ] || arguments+=("$image")
done
exec /usr/bin/srun "${arguments[@]}"
"""
# No image has a library, Python or a file of ours. "no-bin-sh" has its shell where distroless images do.
MAKE_IMAGES = """
    image() {
        mkdir -p /srv/images/$1/{dev,proc,home,tmp,etc,var/spool/slurmd,usr/local/bin} && cd /srv/images/$1
        chmod 1777 tmp
        cp /usr/local/bin/probe usr/local/bin/
        printf '%s\\n' "IN_IMAGE=$1" PATH=/usr/local/bin:/bin:/busybox "${@:3}" > etc/environment
        [ -z "$2" ] || install -D /run/static/busybox "./$2"
    }
    cd /run
    apt-get download busybox-static
    dpkg -x busybox-static*.deb unpacked
    install -D "$(find unpacked -path '*/bin/busybox')" static/busybox
    image plain /bin/sh
    image sets-cuda /bin/sh CUDA_VISIBLE_DEVICES=0
    image no-bin-sh /busybox/sh SHELL=/busybox/sh
    image no-shell ''
"""
SQUASH_IMAGES = """
    for image in /srv/images/*; do
        mksquashfs $image /run/squashed -noappend -all-root
        rm -r $image
        mv /run/squashed $image
    done
    ln -s /usr/local/bin/enroot* /usr/bin/
    cd /usr/local/etc/enroot
    echo 'ENROOT_RUNTIME_PATH /tmp/enroot-run-$(id -u)' >> enroot.conf
    echo 'ENROOT_DATA_PATH /tmp/enroot-data-$(id -u)' >> enroot.conf
    echo '/home /home none x-create=dir,rbind 0 0' > mounts.d/50-home.fstab
"""


def layers(slurm):
    if not real:
        return [_images(slurm), _stand_in(slurm)]
    enroot = [roots.packages(slurm, "squashfs-tools", "bsdextrautils", "gawk"), Path(real, slurm).absolute()]
    below = [roots.root(slurm), _images(slurm), *enroot]
    return [*enroot, roots.layer(f"squashed-images-{slurm}", below, SQUASH_IMAGES)]


@cache
def _images(slurm):
    return roots.layer(f"images-{slurm}", [roots.root(slurm), roots.stand_ins()], MAKE_IMAGES)


@cache
def _stand_in(slurm):
    source = roots.HERE / "pyxis.c"
    flags = [*spank.STRICT, "-Wno-unused-parameter", "-shared", "-fPIC", f"-I{spank.headers(slurm)}"]

    def build(directory):
        plugins = directory / spank.DIRECTORY.lstrip("/")
        on_host("mkdir", "-p", plugins)
        on_host("gcc", *flags, "-o", plugins / "spank_pyxis.so", source)

    return cached(f"pyxis-{slurm}", (flags, source.read_text()), build)
