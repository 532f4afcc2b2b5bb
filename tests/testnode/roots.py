"""The layers of a node's file system: a Debian root for each Slurm version, and what goes on top."""

from functools import cache
from pathlib import Path

from .cache import cached, fingerprint, on_host
from .sandbox import Sandbox

SUITES = {"22.05": "bookworm", "24.11": "trixie", "26.05": "sid"}
PACKAGES = "slurmd,slurmctld,slurm-client,munge,iproute2,python3,python3-venv,procps"
DPKG_OPTIONS = "force-unsafe-io\n" + "".join(
    f"path-exclude=/usr/share/{directory}/*\n" for directory in ("doc", "man", "locale")
)
HERE = Path(__file__).parent


@cache
def root(slurm):
    def build(directory):
        options = directory / "etc/dpkg/dpkg.cfg.d/fast"
        on_host("mkdir", "-p", options.parent)
        options.write_text(DPKG_OPTIONS)
        # In its own mount namespace, an interrupted debootstrap leaves no /proc mounted in the cache.
        on_host("unshare", "--mount", "debootstrap", *arguments, directory)

    arguments = ["--variant=minbase", "--components=main,contrib", f"--include={PACKAGES}", SUITES[slurm]]
    return cached(f"root-{slurm}", (arguments, DPKG_OPTIONS), build)


def layer(name, below, script, binds=None):
    """The changes that a bash script makes to the layers `below`, as root on the host's network."""

    def build(directory):
        with Sandbox(below, binds=binds, online=True) as sandbox:
            borrowed = [
                Path("/etc/hosts"),
                Path("/etc/resolv.conf"),
                *Path("/etc/apt").glob("apt.conf.d/*prox*"),
            ]
            for file in filter(Path.exists, borrowed):
                sandbox.write(file, file.read_bytes())
            sandbox.write("/usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n")
            environment = {"DEBIAN_FRONTEND": "noninteractive"}
            sandbox.run(["bash", "-euc", script], env=environment, timeout=900, check=True)
            on_host("cp", "-a", f"{sandbox.path('/run/changes')}/.", directory)

    return cached(name, (below, script, binds), build)


@cache
def packages(slurm, *names):
    """More Debian packages on a root."""
    # sid's Release file can be out of date; debootstrap's lists then still serve.
    script = f"""
        rm /etc/dpkg/dpkg.cfg.d/fast
        apt-get update || true
        apt-get install -y --no-install-recommends -o Dpkg::Options::=--force-unsafe-io {" ".join(names)}
        apt-get clean
    """
    return layer(f"packages-{slurm}-{names[0]}", [root(slurm)], script)


@cache
def nvml_plugin(slurm):
    """Slurm's own AutoDetect=nvml. Only unpacked, since the package depends on the real driver."""
    script = """
        cd /run
        apt-get download slurm-wlm-nvml-plugin
        dpkg -x slurm-wlm-nvml-plugin*.deb plugin
        cp "$(find plugin -name gpu_nvml.so)" "$(dirname /usr/lib/*/slurm-wlm/gres_gpu.so)"
    """
    return layer(f"nvml-plugin-{slurm}", [root(slurm)], script)


@cache
def busybox(slurm):
    """A third shell, beside dash and bash."""
    script = """
        cd /run
        apt-get download busybox
        dpkg -x busybox*.deb unpacked
        cp "$(find unpacked -path '*/bin/busybox')" /usr/bin
    """
    return layer(f"busybox-{slurm}", [root(slurm)], script)


@cache
def stand_ins():
    """All that is written in C: the stand-in NVML and the tools."""
    library = sorted(HERE.glob("nvml/*.c"))

    def build(directory):
        def gcc(output, *arguments):
            on_host("mkdir", "-p", (directory / output).parent)
            flags = ["-std=c11", "-D_DEFAULT_SOURCE", "-O1", "-Wall", "-Wextra", "-Werror"]
            on_host("gcc", *flags, "-Wno-format-truncation", "-o", directory / output, *arguments)

        gcc("usr/lib/libnvidia-ml.so.1", "-shared", "-fPIC", "-Wl,-soname,libnvidia-ml.so.1", *library)
        (directory / "usr/lib/libnvidia-ml.so").symlink_to("libnvidia-ml.so.1")
        gcc(
            "usr/local/sbin/sync-procfs",
            HERE / "tools/sync-procfs.c",
            HERE / "nvml/state.c",
            HERE / "nvml/procfs.c",
        )
        for shim in ("only-cgroup-v2", "eager-scheduler"):
            gcc(f"usr/local/lib/{shim}.so", "-shared", "-fPIC", HERE / f"tools/{shim}.c")
        gcc("usr/lib/libcuda.so.1", "-shared", "-fPIC", "-fvisibility=hidden", HERE / "cuda/cuda.c", *library)
        gcc("usr/local/bin/use-gpu", HERE / "tools/use-gpu.c", *library)
        gcc("usr/local/bin/probe", "-static", HERE / "tools/probe.c")

    sources = [*sorted(HERE.glob("*/*.[ch]")), Path(__file__)]
    return cached("stand-ins", fingerprint(sources, HERE), build)
