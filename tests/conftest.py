"""Fixtures and options of the test node; docs/contributing.md shows their use."""

import contextlib
import os
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings
from testnode import DEFAULT_VERSIONS, Cluster, Node, host, pyxis
from testnode.roots import SUITES
from testnode.site import site_options

settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")

CHOICES = {"confinement": ["none", "v1", "v2"], "hooks": ["task", "all"]}
PLUGIN_HOOKS = ["pyxis-alone", "pyxis"]
OLDEST = "22.05"
# The confinements and hooks that run without --all-combinations.
USUAL_ON_OLDEST = {("none", "all"), ("none", "task"), ("v1" if host.HAS_V1 else "v2", "all")}
USUAL_ON_NEWER = {("none", "all"), ("v2", "task"), ("v2", "all")}
USUAL_ON_OLDEST.add(("none", "pyxis-alone"))
USUAL_ON_NEWER.add(("v2", "pyxis"))
# For each worker. An idle cluster's daemons still use the CPU, and a new cluster boots quickly.
MAX_IDLE_CLUSTERS = 6
# Clusters and nodes whose logs a failure shows: the running test's, and the module's.
WATCHED = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--slurm", default=DEFAULT_VERSIONS, help=f"Slurm versions, out of {','.join(SUITES)}")
    parser.addoption("--sites", type=int, default=8, help="generated sites to try on each Slurm")
    parser.addoption("--dynamic-jobs", type=int, default=60, help="random jobs to run on dynamic slices")
    parser.addoption("--dynamic-seed", type=int, default=1, help="the seed of those jobs")
    parser.addoption("--pyxis", metavar="DIRECTORY", help="use this real pyxis and enroot, not the stand-in")
    parser.addoption("--nhc", metavar="DIRECTORY", help="use the real NHC that is installed under this")
    parser.addoption("--soak", type=int, metavar="SECONDS", help="run each case of test_soak.py for so long")
    parser.addoption("--soak-seed", type=int, default=1, help="the seed of its jobs and restarts")
    parser.addoption("--require-node", action="store_true", help="fail every test that would be skipped")
    parser.addoption(
        "--all-combinations",
        action="store_true",
        help="run every test on each Slurm, under each cgroup version and with each hooks=",
    )


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """A test on real Slurm waits for a third of its time, and some tests for far more."""
    return min(3 * len(os.sched_getaffinity(0)), 12) if not host.why_no_test_node() else None


def pytest_configure(config):
    config.stash[WATCHED] = []
    pyxis.real = config.getoption("pyxis")
    if unknown := set(config.getoption("slurm").split(",")) - set(SUITES):
        raise pytest.UsageError(f"--slurm: no root for {','.join(unknown)}; choose from {','.join(SUITES)}")


def pytest_generate_tests(metafunc):
    choices = {"slurm": metafunc.config.getoption("slurm").split(","), **CHOICES}
    is_default = metafunc.config.getoption("slurm") == DEFAULT_VERSIONS
    if is_default and metafunc.definition.get_closest_marker("on_every_slurm"):
        choices["slurm"] = list(SUITES)
    if metafunc.definition.get_closest_marker("also_in_containers"):
        choices["hooks"] = [*CHOICES["hooks"], *PLUGIN_HOOKS]
    own = _own_parameters(metafunc.definition)
    for name, values in choices.items():
        if name in metafunc.fixturenames and name not in own:
            metafunc.parametrize(name, values, scope="module")


def _own_parameters(test):
    marked = [mark.args[0] for mark in test.iter_markers("parametrize")]
    return {
        name.strip() for names in marked for name in (names.split(",") if isinstance(names, str) else names)
    }


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "needs_node" in getattr(item, "fixturenames", ()):
            item.add_marker("node")
    items[:] = filter(_applies, items)
    if not config.getoption("soak"):
        items[:] = [item for item in items if item.path.name != "test_soak.py"]
    if not config.getoption("all_combinations"):
        has_newer_slurm = config.getoption("slurm") != OLDEST
        items[:] = [item for item in items if not _is_spare_combination(item, has_newer_slurm)]


def _is_spare_combination(item, has_newer_slurm):
    chosen = item.callspec.params if hasattr(item, "callspec") else {}
    ours = chosen.keys() - _own_parameters(item) if chosen else set()
    if "slurm" not in ours:
        return False
    is_oldest = chosen["slurm"] == OLDEST
    if is_oldest and has_newer_slurm and item.get_closest_marker("any_slurm") and not _left_out(item):
        return True
    if "confinement" not in ours or {"v1", "v2"} & _left_out(item):
        return False
    usual = USUAL_ON_OLDEST if is_oldest else USUAL_ON_NEWER
    return (chosen["confinement"], chosen["hooks"] if "hooks" in ours else "all") not in usual


def _left_out(item):
    return {value for mark in item.iter_markers("not_on") for value in mark.args}


def _applies(item):
    """Others are dropped rather than skipped, so that a skip always means a test that could not run."""
    chosen = item.callspec.params if hasattr(item, "callspec") else {}
    return _left_out(item).isdisjoint({chosen.get("slurm"), chosen.get("confinement")})


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and item.config.getoption("require_node") and not _only_lacks_v1(item):
        report.outcome, report.longrepr = "failed", f"--require-node allows no skip: {report.longrepr[2]}"
    if report.failed:
        for machine in item.config.stash[WATCHED]:
            with contextlib.suppress(OSError):
                report.sections.append(("node logs", machine.logs()))
    return report


def pytest_terminal_summary(terminalreporter):
    """One line for each reason, where -rs would give one for each test."""
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", ()))
    for reason, count in reasons.most_common():
        terminalreporter.line(f"{count} skipped: {reason.removeprefix('Skipped: ')}", yellow=True)


def _only_lacks_v1(item):
    """A kernel may have no cgroup v1 at all; its v2 tests still run."""
    return not host.HAS_V1 and not host.why_no_test_node() and "v1" in item.name


@pytest.fixture(scope="session")
def needs_node():
    if reason := host.why_no_test_node():
        pytest.skip(reason)


def _cluster(slurm="22.05", confinement="none", **options):
    if reason := host.why_no_confinement(confinement):
        pytest.skip(reason)
    return Cluster(slurm, confinement, **options)


@contextlib.contextmanager
def _watching(config, machine):
    config.stash[WATCHED].append(machine)
    try:
        yield machine
    finally:
        config.stash[WATCHED].remove(machine)


def _factory(config, make):
    with contextlib.ExitStack() as stack:

        def start(*arguments, **options):
            return stack.enter_context(_watching(config, stack.enter_context(make(*arguments, **options))))

        yield start


@pytest.fixture
def boot(needs_node, pytestconfig):
    """boot(slurm, confinement, **options): a cluster of this test's own."""
    yield from _factory(pytestconfig, _cluster)


@pytest.fixture(scope="module")
def boot_for_module(needs_node, pytestconfig):
    yield from _factory(pytestconfig, _cluster)


@pytest.fixture
def bare_node(needs_node, pytestconfig):
    """bare_node(slurm, hardware, **options): a node without daemons."""
    yield from _factory(pytestconfig, Node)


@pytest.fixture(scope="session")
def cluster_pool(needs_node):
    pool = {}
    yield pool
    for cluster in pool.values():
        cluster.close()


@pytest.fixture
def shared(cluster_pool, pytestconfig):
    """As `boot`, but tests that ask for equal options take turns on one cluster, reset in between."""
    taken = {}

    def take(slurm="22.05", confinement="none", **options):
        key = repr((slurm, confinement, sorted(options.items())))
        if key not in taken:
            taken[key] = cluster_pool.pop(key, None) or _cluster(slurm, confinement, **options)
            stack.enter_context(_watching(pytestconfig, taken[key]))
            stack.callback(give_back, key)
        return taken[key]

    def give_back(key):
        with contextlib.ExitStack() as unless_kept:
            unless_kept.enter_context(taken[key])
            if taken[key].reset():
                cluster_pool[key] = taken[key]
                unless_kept.pop_all()
        if len(cluster_pool) > MAX_IDLE_CLUSTERS:
            longest_idle = next(iter(cluster_pool))
            cluster_pool.pop(longest_idle).close()

    with contextlib.ExitStack() as stack:
        yield take


@pytest.fixture
def cluster(shared, slurm, confinement, hooks):
    """The reference node, on each Slurm, in each confinement, without and with mig-prolog."""
    return shared(slurm, confinement, hooks=hooks, interactive_step=True)


@pytest.fixture
def site(shared, slurm):
    """Two confined nodes with Ruby, Apptainer and contrib/."""
    return shared(slurm, "v2", **site_options())
