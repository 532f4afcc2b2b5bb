"""check, gres-conf and layout agree with real Slurm on generated sites. --sites=1000 tries more."""

from damage import numbered_site
from properties import Trial


def pytest_generate_tests(metafunc):
    metafunc.parametrize("number", range(metafunc.config.getoption("sites")))


def test_the_properties_hold_on_a_generated_site(referee_for, slurm, number):
    site = numbered_site(slurm, number)
    Trial(referee_for(site), site).require_all()
