"""The manual, the man pages and the completions against the argument parser and the settings."""

import re

import pytest
import references
from references import CHECKOUT

from slurm_mig_prolog.settings import CHOICES, KEYS


@pytest.mark.parametrize("name", references.PARTS)
def test_what_is_written_from_the_parser_is_up_to_date(name):
    assert (CHECKOUT / name).read_text() == references.updated(name), "run scripts/update-references"


def test_the_man_page_has_each_setting_with_its_choices_and_the_default_first():
    listed = dict(
        re.findall(r"^\.TP\n\.BR (\w+) = (.*)", (CHECKOUT / "docs/man/mig-resolve.conf.5").read_text(), re.M)
    )
    assert sorted(listed) == sorted(KEYS)
    choices = {key.lower(): tuple(values.split(" | ")) for key, values in listed.items() if "|" in values}
    assert choices == CHOICES
    example = (CHECKOUT / "contrib/mig-resolve.conf.example").read_text().lower()
    assert all(f"\n#{key}={values[0]}\n" in example for key, values in choices.items())


@pytest.mark.parametrize(
    "page", ["docs/man/mig-resolve.1", "docs/man/mig-resolve.conf.5", "docs/settings.md"]
)
def test_the_variables_that_a_job_may_set_are_all_listed(page):
    source = "".join(file.read_text() for file in (CHECKOUT / "slurm_mig_prolog").rglob("*.py"))
    variable = r"MIG_RESOLVE_[A-Z_]+"
    # That one is the TaskProlog's note to itself.
    settable = set(re.findall(variable, source)) - {"MIG_RESOLVE_EXPORTED"}
    assert set(re.findall(variable, (CHECKOUT / page).read_text())) == settable
