"""The fields of JSON reports against the manual."""

import re

from references import CHECKOUT
from references.manual import page_of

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


def undocumented(reports):
    """By command, the fields that neither its page or section has, nor the table of a device's fields."""
    parts = re.split(r"^## (.*)\n", (CHECKOUT / "docs/commands.md").read_text(), flags=re.MULTILINE)
    sections = dict(zip(parts[1::2], parts[2::2]))
    missing = {}
    for command, documents in reports.items():
        page = page_of(command)
        text = (CHECKOUT / "docs" / page).read_text() if page else sections[command or "No command"]
        if command in ("reslice", "setup"):
            text += (CHECKOUT / "docs" / page_of("layout")).read_text()
        if unknown := set(fields(documents)) - code_words(sections["JSON"] + text):
            missing[command] = unknown
    return missing
