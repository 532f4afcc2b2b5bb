"""The .deb and the RPM."""

import re
from pathlib import Path

import pytest
from testnode import SETTINGS, installers
from testnode.installers import SLURM
from testnode.product import CHECKOUT, requirements

from slurm_mig_prolog import __version__

from .builds import built, tracked
from .checks import assert_every_command_works, assert_holds_contrib, assert_works, install

LIB = "/usr/lib/slurm-mig-prolog"
DOC = "/usr/share/doc/slurm-mig-prolog"
SHARE = "/usr/share/slurm-mig-prolog"
RPM = "/srv/built/*.noarch.rpm"
# Bound without what is mounted below it, the root is an image: no /proc, no /sys and no GPU in /dev.
IMAGE = """
    rm /etc/dpkg/dpkg.cfg.d/fast
    mkdir /image
    mount --bind / /image
    cp /srv/built/*.deb /srv/debs/*.deb /var/tmp
    chroot /image sh -ec 'test ! -e /dev/nvidiactl; test ! -e /proc/driver'
    chroot /image dpkg --force-unsafe-io -i /var/tmp/*.deb
"""


def common_files():
    """What both packages hold, apart from bytecode."""
    return {
        *(f"/usr/bin/mig-{name}" for name in ("resolve", "task-prolog", "prolog", "health-check")),
        *(f"{LIB}/{name}" for name in [*tracked("slurm_mig_prolog"), "pynvml.py"]),
        *(f"{DOC}/{name}" for name in tracked("README.md", "CHANGELOG.md", ":(glob)docs/*.md")),
        *(f"{SHARE}/{name}" for name in tracked("contrib")),
        *(f"/usr/share/man/man{name[-1]}/{Path(name).name}.gz" for name in tracked("docs/man")),
        *(
            f"/usr/lib/systemd/system/{Path(name).name}"
            for name in tracked(":(glob)contrib/systemd/*.service", ":(glob)contrib/systemd/*.timer")
        ),
        "/usr/share/bash-completion/completions/mig-resolve",
    }


def bytecode():
    sources = [Path(name) for name in common_files() if name.startswith(LIB) and name.endswith(".py")]
    return {f"{source.parent}/__pycache__/{source.stem}.cpython-311.pyc" for source in sources}


def files_of(node, command):
    return {
        name for name in node.run(command, check=True).stdout.splitlines() if not node.path(name).is_dir()
    }


@pytest.fixture
def debs(needs_node):
    return {"/srv/debs": installers.tools() / "srv/debs"}


def test_the_deb_goes_into_an_image_binds_a_job_and_leaves_the_admins_files(clean_node, debs):
    old_pynvml = {"/usr/lib/python3/dist-packages/pynvml.py": "raise SystemExit('older than MIG')\n"}
    cluster = clean_node("deb", "/usr/bin", binds=debs, files=old_pynvml)
    enabled = cluster.run("find /etc/systemd /etc/slurm -ls").stdout
    install(cluster, IMAGE)

    assert cluster.run("find /etc/systemd /etc/slurm -ls").stdout == enabled
    assert files_of(cluster, "dpkg -L slurm-mig-prolog") == common_files() | {
        *(f"{DOC}/{name}" for name in ("copyright", "changelog.gz", "LICENSE.pynvml")),
        "/usr/share/python3/runtime.d/slurm-mig-prolog.rtupdate",
        "/usr/share/zsh/vendor-completions/_mig-resolve",
    }
    assert files_of(cluster, f"find {LIB} -name '*.pyc' -perm 644") == bytecode()
    assert cluster.run("dpkg --verify slurm-mig-prolog", check=True).stdout == ""
    assert re.search("NVIDIA Corp.*SUCH DAMAGE", cluster.read(f"{DOC}/LICENSE.pynvml"), re.DOTALL)
    assert_holds_contrib(cluster, "/usr/share")
    # The playbook that installs with pip has that directory as its default.
    search = f"grep -r --exclude='*.json' --exclude-dir=defaults '^[^#]*/opt/mig' {SHARE}"
    assert cluster.run(search).stdout == ""
    assert "\nexec /usr/bin/mig-task-prolog\n" in cluster.read(f"{SHARE}/contrib/site-scripts/task-prolog")
    assert_works(cluster, "/usr/bin")
    assert_every_command_works(cluster, "/usr/bin")

    cluster.run(f"find {LIB} -name '*.pyc' -delete", check=True)
    cluster.run("/usr/share/python3/runtime.d/slurm-mig-prolog.rtupdate rtupdate", check=True)
    assert files_of(cluster, f"find {LIB} -name '*.pyc'") == bytecode()

    own = {SETTINGS: "Mode=log\n", "/etc/mig-resolve/layout.yaml": "version: v1\n"}
    for path, text in own.items():
        cluster.write(path, text)
    for removal in ("--remove", "--purge"):
        cluster.run(f"dpkg {removal} slurm-mig-prolog", check=True)
        assert {path: cluster.read(path) for path in own} == own
        assert not [path for path in [*common_files(), LIB] if cluster.path(path).exists()]


def test_the_rpm_holds_the_same_and_binds_a_job(clean_node, debs):
    cluster = clean_node("rpm", "/usr/bin", binds=debs, layers=[installers.tools()])
    install(
        cluster, f"for deb in /srv/debs/*.deb; do dpkg -x $deb /; done; rpm --force-debian --nodeps -i {RPM}"
    )

    assert files_of(cluster, f"rpm -qlp {RPM}") == common_files() | bytecode() | {
        *(f"/usr/share/licenses/slurm-mig-prolog/{name}" for name in ("LICENSE", "LICENSE.pynvml")),
        "/usr/share/zsh/site-functions/_mig-resolve",
    }
    assert cluster.run(f"rpm -qp --scripts --triggers {RPM}", check=True).stdout == ""
    owners = cluster.run(f"rpm -qp --qf '[%{{FILEMODES:perms}} %{{FILEUSERNAME}}\\n]' {RPM}").stdout
    assert set(owners.splitlines()) == {"drwxr-xr-x root", "-rwxr-xr-x root", "-rw-r--r-- root"}
    assert_holds_contrib(cluster, "/usr/share")
    assert_works(cluster, "/usr/bin")
    assert cluster.run("rpm -V --nodeps slurm-mig-prolog").stdout == ""


def test_the_source_rpm_needs_no_network(bare_node):
    node = bare_node(SLURM, layers=[installers.tools()], binds={"/srv/built": built("rpm")})
    sources = node.run("rpm -qlp /srv/built/*.src.rpm", check=True).stdout.split()
    wheels = [wheel.name for wheel in installers.pynvml().iterdir()]
    assert sorted(sources) == [*wheels, f"slurm-mig-prolog-{__version__}.tar.gz", "slurm-mig-prolog.spec"]


def test_the_packages_name_our_version_and_ask_for_the_libraries_that_pip_would():
    spec, control, changelog = (
        (CHECKOUT / name).read_text()
        for name in ("packaging/slurm-mig-prolog.spec", "debian/control", "debian/changelog")
    )
    assert re.search(r"^Version: +(\S+)", spec, re.MULTILINE)[1] == __version__
    assert changelog.startswith(f"slurm-mig-prolog ({__version__})")
    for name, _, oldest in (line.lower().partition(">=") for line in requirements()):
        if name != "nvidia-ml-py":
            assert f"python3-{name} >= {oldest}\n" in spec
            assert f"python3-{name.removeprefix('py')} (>= {oldest})" in control
