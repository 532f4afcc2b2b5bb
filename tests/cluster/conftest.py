"""The referee of referee.py, shared by all tests of a worker."""

import pytest
from referee import Referee
from testnode import host

MAX_SITES = 200  # Then the nodes are replaced, with the logs and cgroups that they have gathered.


@pytest.fixture(scope="session")
def referees(needs_node):
    if reason := host.why_no_confinement("v2"):
        pytest.skip(reason)
    pool = {}
    yield pool
    for referee in pool.values():
        referee.close()


@pytest.fixture
def referee_for(referees, slurm):
    """referee_for(site): one that has this Slurm, and the NVML plugin if the site has it."""

    def take(site):
        key = (slurm, site.has_nvml_plugin)
        if key in referees and referees[key].sites_seen > MAX_SITES:
            referees.pop(key).close()
        if key not in referees:
            referees[key] = Referee(*key)
        return referees[key]

    return take
