"""The fields of JSON reports against the manual."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
# Their keys are data: variables and files.
MAPPINGS = ("slurm", "gridengine", "access")


def fields(value):
    if isinstance(value, dict):
        yield from value
        value = [inner for key, inner in value.items() if key not in MAPPINGS]
    for inner in value if isinstance(value, list) else ():
        yield from fields(inner)


def code_words(text):
    return set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", text))))


def section(anchor):
    heading = anchor.replace("-", "[- ]")
    return re.search(rf"(?ims)^## {heading}$(.*?)(^## |\Z)", (DOCS / "commands.md").read_text())[1]


def description(command):
    """The page, or the section of commands.md, that the table of commands links to."""
    if not command:
        return section("no-command")
    link = rf"(?m)^\| \[[^|]*`{command}[ `][^|]*\]\(([^#)]*)#?([^)]*)\)"
    page, anchor = re.search(link, (DOCS / "commands.md").read_text()).groups()
    return (DOCS / page).read_text() if page else section(anchor)


def undocumented(reports):
    """By command, the fields that neither its description has, nor the list of a device's fields."""
    missing = {}
    for command, documents in reports.items():
        text = section("json") + description(command)
        if command == "setup":
            text += description("layout apply")
        if unknown := set(fields(documents)) - code_words(text):
            missing[command] = unknown
    return missing
