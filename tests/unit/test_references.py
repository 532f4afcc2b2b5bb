"""The manual and the man pages against the argument parser and the settings."""

import re

import pytest
from references import CHECKOUT, walk, whole_parser

from slurm_mig_prolog.settings import CHOICES, KEYS


def words(text):
    """Without roff's changes of font, and without what roff or a shell needs escaped."""
    return " ".join(re.findall(r"\w+", re.sub(r"\\f[BIR]", "", text)))


def test_the_man_page_is_up_to_date():
    """By its words, which do not depend on the version of the library that writes it."""
    man = (CHECKOUT / "docs/man/mig-resolve.1").read_text()
    parsers = dict(walk(whole_parser()))
    options = [action for parser in parsers.values() for action in parser._actions if action.option_strings]
    texts = [parser.description for name, parser in parsers.items() if name]
    texts += [option.help for option in options if option.dest != "help"]
    texts.append((CHECKOUT / "scripts/man-sections.roff").read_text().partition("[ENVIRONMENT]")[2])
    written = words(man.replace(".SH ", ""))
    assert [text for text in texts if words(text) not in written] == [], "run scripts/update-references"

    flags = {flag for option in options for flag in option.option_strings if flag.startswith("--")}
    listed = re.findall(r"(?<=\\fB)--[\w-]+", man.replace(r"\-", "-"))
    assert set(listed) == flags - {"--help"}, "run scripts/update-references"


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
