"""The admin's settings. A bad line is reported and skipped: it must never take a cluster down."""

from __future__ import annotations

from typing import Any, NamedTuple

from .errors import Problem, quoted
from .slurm.syntax import logical_lines, split_pairs, whole_number
from .system.machine import Machine

PATH = "/etc/mig-resolve/mig-resolve.conf"
LAYOUT_PATH = "/etc/mig-resolve/layout.yaml"
VERSION = 1
MAX_CHARACTERS = 1 << 20
MAX_TIMEOUT = 3600
_MAX_COMPLAINTS = 20

KEYS = (
    "Version", "Mode", "OnError", "OnBrokenDevice", "Format", "Spread",
    "AlsoExport", "JobFiles", "IgnoreRules", "Timeout", "Gres",
)  # fmt: skip
CHOICES = {
    "mode": ("enforce", "log", "off"),
    "onerror": ("fail", "hide", "keep"),
    "onbrokendevice": ("drain", "refuse"),
    "format": ("uuid", "index"),
    "spread": ("no", "yes"),
}
YES_OR_NO = dict.fromkeys(("yes", "true", "on", "1"), "yes") | dict.fromkeys(
    ("no", "false", "off", "0"), "no"
)
# Old Macs' line ends, and the spaces and quotes of word processors.
_TO_PLAIN_TEXT = str.maketrans("\r\xa0'\u2018\u2019\u201c\u201d", '\n """""')


class Settings(NamedTuple):
    mode: str = "enforce"
    on_error: str = "fail"
    on_broken_device: str = "drain"
    format: str = "uuid"
    spread: bool = False
    also_export: tuple[str, ...] = ()
    job_files: tuple[str, ...] = ()
    ignore_rules: tuple[str, ...] = ()
    timeout: int = 30
    gres: str = ""
    complaints: tuple[tuple[int, str, str], ...] = ()  # line (0 for the whole file), cause, cure

    @property
    def messages(self) -> list[str]:
        return [
            f"{PATH}{f':{line}' if line else ''}: {cause}, so it is ignored; {cure}"
            for line, cause, cure in self.complaints
        ]


_FIELDS = {field.replace("_", ""): field for field in Settings._fields}


def read_settings(machine: Machine) -> Settings:
    try:
        return parse_settings(machine.read(PATH, "settings"))
    except FileNotFoundError:
        return Settings()
    except OSError as error:
        return Settings(
            complaints=((0, f"cannot be read ({error.strerror})", "make it readable by every user"),)
        )


def parse_settings(text: str) -> Settings:
    if len(text) > MAX_CHARACTERS or "\0" in text:
        return Settings(complaints=((0, "is not plain text of at most 1 MiB", "save it as UTF-8"),))
    settings, complaints = Settings(), []
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").translate(_TO_PLAIN_TEXT)
    for number, line in logical_lines(text):
        # Slurm would end a list at a space; here "A, B" can only mean one thing.
        pairs, rest = split_pairs(",".join(item.strip() for item in line.split(",")))
        for key, value in pairs:
            try:
                settings = _with_setting(settings, key, value)
            except Problem as problem:
                complaints.append((number, problem.cause, problem.cure))
        if rest:
            complaints.append((number, f"cannot read {quoted(rest)}", "write Key=Value"))
    return settings._replace(complaints=tuple(complaints[:_MAX_COMPLAINTS]))


def _with_setting(settings: Settings, key_as_written: str, value: str) -> Settings:
    key, word = key_as_written.lower(), value.lower()
    bad = f"{key_as_written} has the bad value {quoted(value)}"
    items = () if word == "none" else tuple(item for item in value.split(",") if item)
    if key == "spread":
        word = YES_OR_NO.get(word, word)
    if key in CHOICES and word not in CHOICES[key]:
        raise Problem(bad, f"use one of {', '.join(CHOICES[key])}")
    if key == "spread":
        return settings._replace(spread=word == "yes")
    if key in CHOICES:
        field: dict[str, Any] = {_FIELDS[key]: word}
        return settings._replace(**field)
    if key == "alsoexport":
        if not all(item.isascii() and item.isidentifier() for item in items):
            raise Problem(bad, "list variable names, with commas between them")
        return settings._replace(also_export=items)
    if key == "jobfiles":
        items = tuple(kind.lower() + colon + path for kind, colon, path in (i.partition(":") for i in items))
        if not all(item == "jobstats" or item.startswith("dcgm:/") for item in items):
            raise Problem(bad, "use jobstats, dcgm:/DIRECTORY or both")
        return settings._replace(job_files=items)
    if key == "ignorerules":
        return settings._replace(ignore_rules=tuple(item.lower() for item in items))
    if key == "timeout":
        seconds = whole_number(value)
        if not seconds or seconds > MAX_TIMEOUT:
            raise Problem(bad, f"give whole seconds from 1 to {MAX_TIMEOUT}")
        return settings._replace(timeout=seconds)
    if key == "gres":
        return settings._replace(gres=",".join(items))
    if key == "version":
        if whole_number(value) != VERSION:
            raise Problem(bad, f"this release reads version {VERSION}")
        return settings
    raise Problem(f"{quoted(key_as_written)} is not a setting", f"use one of {', '.join(KEYS)}")
