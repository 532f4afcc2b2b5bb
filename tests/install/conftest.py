import pytest
from testnode import installers
from testnode.installers import SLURM

from .builds import built
from .checks import HARDWARE


@pytest.fixture(scope="session")
def pythons(needs_node):
    """The binds that give a node /opt/pythons/oldest and /opt/pythons/newest."""
    if reason := installers.why_no_pythons():
        pytest.skip(reason)
    return {"/opt/pythons": installers.pythons()}


@pytest.fixture
def clean_node(boot):
    """clean_node(build, hooks): an unconfined node without the product, whose slurm.conf names hooks in that
    directory. /srv/built holds the build."""

    def make(build, hooks, binds=None, **options):
        programs = {"TaskProlog": "mig-task-prolog", "Prolog": "mig-prolog", "Epilog": "mig-prolog"}
        lines = "".join(f'{key}="{hooks}/{program}"\n' for key, program in programs.items())
        binds = {"/srv/built": built(build), **(binds or {})}
        cluster = boot(
            SLURM,
            hardware=HARDWARE,
            product=False,
            hooks=None,
            slurm_conf=lines,
            binds=binds,
            start=False,
            **options,
        )
        cluster.run("mv /opt/mig /opt/installer", check=True)  # its pip serves, but its libraries must not
        return cluster

    return make
