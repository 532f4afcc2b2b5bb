"""The admin's settings. A bad line is reported and skipped: it must never take a cluster down."""

from __future__ import annotations

from .errors import quoted
from .slurm.syntax import logical_lines, split_pairs, whole_number
from .system.machine import Machine

PATH = "/etc/mig-resolve/mig-resolve.conf"
VERSION = 1
MAX_CHARACTERS = 1 << 20
MAX_TIMEOUT = 3600
_MAX_COMPLAINTS = 20

KEYS = ("Version", "Mode", "OnError", "Format", "Spread", "AlsoExport", "JobFiles", "Timeout", "Gres")
_CHOICES = {
    "mode": ("enforce", "log", "off"),
    "onerror": ("fail", "hide", "keep"),
    "format": ("uuid", "index"),
    "spread": ("no", "yes"),
}
_AS_MEANT = str.maketrans("\r\xa0'\u2018\u2019\u201c\u201d", '\n """""')
YES_OR_NO = {
    "yes": "yes",
    "true": "yes",
    "on": "yes",
    "1": "yes",
    "no": "no",
    "false": "no",
    "off": "no",
    "0": "no",
}


class Settings:
    def __init__(self, text: str = "") -> None:
        self.mode = "enforce"
        self.on_error = "fail"
        self.format = "uuid"
        self.spread = False
        self.also_export: list[str] = []
        self.job_files: list[str] = []
        self.timeout = 30
        self.gres = ""
        self.complaints: list[tuple[int, str, str]] = []  # line (0 for the whole file), cause, cure
        if len(text) > MAX_CHARACTERS or "\0" in text:
            self.complaints.append((0, "is not plain text of at most 1 MiB", "save it as UTF-8"))
            return
        text = text.removeprefix("\ufeff").replace("\r\n", "\n").translate(_AS_MEANT)
        for number, line in logical_lines(text):
            # Slurm would end a list at a blank; here "A, B" can only mean one thing.
            pairs, rest = split_pairs(",".join(item.strip() for item in line.split(",")))
            faults = [self._set(key, value) for key, value in pairs]
            if rest:
                faults.append((f"cannot read {quoted(rest)}", "write Key=Value"))
            self.complaints += [(number, *fault) for fault in faults if fault]
        del self.complaints[_MAX_COMPLAINTS:]

    @property
    def messages(self) -> list[str]:
        return [
            f"{PATH}{f':{line}' if line else ''}: {cause}, so it is ignored; {cure}"
            for line, cause, cure in self.complaints
        ]

    def _set(self, written: str, value: str) -> tuple[str, str] | None:
        """Take one setting, or return the cause and the cure."""
        key, word = written.lower(), value.lower()
        bad = f"{written} has the bad value {quoted(value)}"
        items = [] if word == "none" else [item for item in value.split(",") if item]
        if key == "spread":
            word = YES_OR_NO.get(word, word)
        if key in _CHOICES and word not in _CHOICES[key]:
            return bad, f"use one of {', '.join(_CHOICES[key])}"
        if key == "mode":
            self.mode = word
        elif key == "onerror":
            self.on_error = word
        elif key == "format":
            self.format = word
        elif key == "spread":
            self.spread = word == "yes"
        elif key == "alsoexport":
            if not all(item.isascii() and item.isidentifier() for item in items):
                return bad, "list variable names, with commas between them"
            self.also_export = items
        elif key == "jobfiles":
            items = [item[:5].lower() + item[5:] if ":" in item else item.lower() for item in items]
            if not all(item == "jobstats" or item.startswith("dcgm:/") for item in items):
                return bad, "use jobstats, dcgm:/FOLDER or both"
            self.job_files = items
        elif key == "timeout":
            seconds = whole_number(value)
            if not seconds or seconds > MAX_TIMEOUT:
                return bad, f"give whole seconds from 1 to {MAX_TIMEOUT}"
            self.timeout = seconds
        elif key == "gres":
            self.gres = ",".join(items)
        elif key == "version":
            if whole_number(value) != VERSION:
                return bad, f"this release reads version {VERSION}"
        else:
            return f"{quoted(written)} is not a setting", f"use one of {', '.join(KEYS)}"
        return None


def read_settings(machine: Machine) -> Settings:
    try:
        return Settings(machine.read(PATH, "settings"))
    except FileNotFoundError:
        return Settings()
    except OSError as error:
        settings = Settings()
        settings.complaints.append(
            (0, f"cannot be read ({error.strerror})", "make it readable by every user")
        )
        return settings
