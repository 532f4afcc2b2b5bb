"""Each way of installing with pip, on a node that has never seen the checkout."""

import pytest
from testnode import installers
from testnode.config import Config
from testnode.installers import SLURM

from .builds import tracked
from .checks import (
    HARDWARE,
    SECOND,
    assert_every_command_works,
    assert_holds_contrib,
    assert_hook_binds,
    assert_works,
    install,
)

# To save time, environments borrow a pip and most installs compile nothing.
PIP = "/opt/installer/bin/python -m pip"
WHEEL = "--no-compile /srv/built/*.whl"
IMPORT_ALL = """
import importlib, pkgutil, slurm_mig_prolog as package
for module in pkgutil.walk_packages(package.__path__, "slurm_mig_prolog."):
    print(importlib.import_module(module.name).__file__)
"""

# "record" asks for every fact that its command can need.
REPLAY = """
import contextlib, sys
from slurm_mig_prolog.cli.commands import COMMANDS, load
from slurm_mig_prolog.errors import Problem
from slurm_mig_prolog.snapshot.replay import read_snapshot
assert sys.version_info[:2] == (3, 9)
survey = read_snapshot("/tmp/node.json").survey()
assert len(survey.node_map.rows) == 2
for module in map(load, COMMANDS):
    if hasattr(module, "record"):
        with contextlib.suppress(Problem):
            module.record(survey)
"""


def test_from_git_with_the_hooks_reached_by_links(clean_node):
    cluster = clean_node("git", "/etc/slurm/hooks", layers=[installers.tools()])
    install(
        cluster,
        f"""
        python3 -m venv --without-pip /opt/mig
        {PIP} --python /opt/mig/bin/python install --no-compile git+file:///srv/built
        ln -s /opt/mig/bin/mig-{{resolve,prolog,task-prolog}} /usr/local/bin
        mkdir /etc/slurm/hooks
        ln -s ../../../usr/local/bin/mig-{{resolve,prolog,task-prolog}} /etc/slurm/hooks
        """,
    )
    assert_works(cluster, "/etc/slurm/hooks")
    assert_holds_contrib(cluster, "/opt/mig/share")


@pytest.mark.parametrize(("age", "venv"), [("oldest", "/opt/mig"), ("newest", "/opt/site tools/mig")])
def test_the_sdists_wheel_with_the_oldest_and_the_newest_python_and_libraries(clean_node, pythons, age, venv):
    cluster = clean_node("wheel", f"{venv}/bin", binds=pythons)
    install(
        cluster,
        f"""
        cd /opt/pythons/{age}
        bin/python -m venv --without-pip '{venv}'
        PIP_FIND_LINKS=$PWD/wheels bin/python -m pip --python '{venv}/bin/python' install {WHEEL}
        """,
    )
    imported = cluster.run([f"{venv}/bin/python", "-Werror", "-c", IMPORT_ALL], check=True).stdout
    assert len(imported.splitlines()) == len(tracked("slurm_mig_prolog/*.py")) - 1
    assert_works(cluster, f"{venv}/bin")
    assert_holds_contrib(cluster, f"{venv}/share")
    for name in ("man/man1/mig-resolve.1", "man/man5/mig-resolve.conf.5", "zsh/site-functions/_mig-resolve"):
        assert cluster.read(f"{venv}/share/{name}")
    assert cluster.read(f"{venv}/share/bash-completion/completions/mig-resolve")

    safe = cluster.run([f"{venv}/bin/mig-resolve", "1"], env={"PYTHONSAFEPATH": "1"}, check=True)
    assert safe.stdout == f"{SECOND.uuid}\n"
    assert_every_command_works(cluster, f"{venv}/bin")


def test_under_a_prefix_in_debians_layout(clean_node):
    cluster = clean_node("wheel", "/apps/mig/local/bin", layers=[installers.tools()])
    install(cluster, f"python3 -m pip install --ignore-installed --prefix /apps/mig {WHEEL}")
    assert_works(cluster, "/apps/mig/local/bin")


def test_under_a_prefix_with_libraries_split_as_on_rocky(clean_node, pythons):
    cluster = clean_node("wheel", "/apps/mig/bin", binds=pythons)
    install(
        cluster,
        f"""
        cd /opt/pythons/oldest
        PIP_FIND_LINKS=$PWD/wheels bin/python -m pip install --ignore-installed --prefix /apps/mig {WHEEL}
        mkdir -p /apps/mig/lib64/python3.9/site-packages
        mv /apps/mig/lib/python3.9/site-packages/{{psutil,yaml}} /apps/mig/lib64/python3.9/site-packages
        """,
    )
    assert_works(cluster, "/apps/mig/bin")


def test_the_oldest_python_replays_a_snapshot(bare_node, pythons):
    """A replay evaluates the annotations of each fact's schema, and Python 3.9 lacks "int | None"."""
    node = bare_node(
        installers.SLURM, HARDWARE, binds=pythons, files=Config(installers.SLURM, hardware=HARDWARE).files()
    )
    node.run("mig-resolve snapshot > /tmp/node.json", check=True)
    ours = node.run("ls -d /opt/mig/lib/python3*/site-packages", check=True).stdout.strip()
    done = node.run(["/opt/pythons/oldest/bin/python", "-B", "-c", REPLAY], env={"PYTHONPATH": ours})
    assert (done.returncode, done.stderr) == (0, "")


def test_with_pipx(clean_node):
    cluster = clean_node("wheel", "/usr/local/bin", layers=[installers.tools()])
    pipx = "PIPX_HOME=/opt/pipx PIPX_BIN_DIR=/usr/local/bin pipx"
    install(cluster, f"{pipx} install --pip-args='--no-compile --find-links /srv/built' slurm-mig-prolog")
    assert cluster.run("test -L /usr/local/bin/mig-task-prolog").returncode == 0
    assert_works(cluster, "/usr/local/bin")


@pytest.mark.parametrize(
    ("trap", "works"),
    [
        ("true", True),
        ("chmod -R go= /opt/mig", False),
        ("chmod -R go= /opt/mig/lib/*/site-packages/slurm_mig_prolog", False),
        ("cp /usr/bin/python3 /root; ln -sf /root/python3 /opt/mig/bin/python3", False),
    ],
)
def test_the_manuals_trial_as_nobody_finds_what_only_root_can_run(bare_node, trap, works):
    node = bare_node(SLURM)
    node.run(f"{trap}; /opt/mig/bin/mig-resolve --version", check=True)
    assert (node.run("runuser -u nobody -- /opt/mig/bin/mig-resolve --version").returncode == 0) == works


@pytest.mark.parametrize(
    "header",
    [
        "#!/opt/mig/bin/python3 -E",
        "#!/usr/bin/env python3.11",
        """#!/bin/sh\n'''exec' '/opt/mig/bin/python3' "$0" "$@\"""",
        """#!/bin/sh\n'''exec' "$(dirname -- "$(realpath -- "$0")")"/'python' "$0" "$@\"""",
    ],
    ids=["pipx", "conda-pack", "uv", "uv-relocatable"],
)
def test_the_hooks_work_with_other_installers_first_lines(bare_node, header):
    node = bare_node(SLURM, HARDWARE, files=Config(hardware=HARDWARE).files())
    body = node.read("/opt/mig/bin/mig-resolve").partition("\n")[2]
    end_of_shell = "' '''\n" if header.startswith("#!/bin/sh") else ""
    node.write("/opt/mig/bin/mig-resolve", f"{header}\n{end_of_shell}{body}", 0o755)
    assert_hook_binds(node, "/opt/mig/bin")
