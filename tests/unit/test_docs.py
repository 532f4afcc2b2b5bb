"""The README's commands and outputs, and every link of the manual."""

import argparse
import os
import re
import shlex
from pathlib import Path

import pytest

from slurm_mig_prolog.cli.commands import COMMANDS
from slurm_mig_prolog.cli.main import build_parser

from .fakes import command

CHECKOUT = Path(__file__).parents[2]
README = (CHECKOUT / "README.md").read_text()
PAGES = [
    CHECKOUT / "README.md",
    CHECKOUT / "CHANGELOG.md",
    *sorted(CHECKOUT.glob("docs/*.md")),
    *sorted(CHECKOUT.glob("contrib/**/*.md")),
]
EXAMPLE = CHECKOUT / "contrib/examples/h100x4.json"


def prose(page):
    return re.sub(r"(?ms)^```.*?^```|^    [^\n]*", "", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readme_shows_real_output():
    shown = re.findall(r"(?ms)^```console\n\$ mig-resolve ([^\n]*)\n(.*?)^```", README)
    assert [words for words, _ in shown] == ["list", "explain"]
    for words, output in shown:
        assert command("--snapshot", EXAMPLE, *shlex.split(words)).out == output


def test_ci_runs_the_two_commands_of_the_readme():
    scripts = re.findall(r"^    (scripts/\S+)", README, re.M)
    assert scripts == ["scripts/demo", "scripts/test"]
    for script in scripts:
        assert os.access(CHECKOUT / script, os.X_OK)
        assert re.search(rf"^{script}\b", (CHECKOUT / ".ci/run").read_text(), re.M)


def test_the_readme_lists_every_page():
    assert [page.name for page in CHECKOUT.glob("docs/*.md") if f"](docs/{page.name})" not in README] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_troubleshooting_quotes_messages_that_exist():
    files = [*CHECKOUT.glob("slurm_mig_prolog/**/*.py"), CHECKOUT / "bin/mig-task-prolog"]
    source = "".join(file.read_text() for file in files)
    table = (CHECKOUT / "docs/troubleshooting.md").read_text().partition("| Words in it |")[2]
    quotes = re.findall(r"`([^`]+)`", "".join(re.findall(r"^\|([^|]*)\|", table, re.M)))
    assert quotes
    assert [words for words in quotes if words not in source] == []


def long_options(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for below in action.choices.values():
                yield from long_options(below)
        elif action.help != argparse.SUPPRESS:
            yield from (option for option in action.option_strings if option.startswith("--"))


@pytest.mark.parametrize("name", ["[INDICES]", *COMMANDS])
def test_the_table_of_commands_has_each_with_its_options(name):
    rows = re.findall(rf"(?m)^\| \[`{re.escape(name)}[ `].*", (CHECKOUT / "docs/commands.md").read_text())
    assert rows
    without_command = set(long_options(build_parser(None)))
    if name in COMMANDS:
        options = set(long_options(build_parser(name))) - without_command
    else:
        options = without_command - {"--help", "--json", "--node", "--slurm-conf", "--snapshot"}
    assert set(re.findall(r"`(--[\w-]+)", "".join(rows))) == options
