"""The Key=Value syntax of Slurm's files, as its parse_config.c reads it."""

from __future__ import annotations

from collections.abc import Iterator

# Only ASCII spaces separate words: to Slurm a no-break space is a letter.
WHITESPACE = " \t\r\v\f"
_TO_SPACES = str.maketrans(WHITESPACE, " " * len(WHITESPACE))
# Parsed, they take some hundred bytes each. 1,000 nodes with 56 slices each need a quarter of these.
MAX_LINES, MAX_SETTINGS = 250_000, 1_000_000


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line that says something, with its number: comments gone, continuations joined, unescaped."""
    pieces: list[str] = []
    start = 0
    for number, line in enumerate([*text.split("\n"), ""], 1):
        if not pieces:
            if not line or line[0] == "#":
                continue
            if "\\" not in line and "#" not in line and "\0" not in line:  # as most lines are
                if line := line.rstrip(WHITESPACE):
                    yield number, line
                continue
            start = number
        line = _without_comment(line.partition("\0")[0])  # For Slurm, a NUL byte ends the line.
        trimmed = line.rstrip(WHITESPACE)
        if (len(trimmed) - len(trimmed.rstrip("\\"))) % 2:
            pieces.append(trimmed[:-1])
            continue
        line = "".join([*pieces, line]).rstrip(WHITESPACE)
        pieces = []
        if line:
            yield start, "\\".join(part.replace("\\", "") for part in line.split("\\\\"))


def is_utf16(text: str) -> bool:
    """Its first letter has a NUL byte beside it. A crash can leave NUL bytes too, but those come in runs."""
    return "\0" in text[:4] and "\0" * 4 not in text[:7]


def odd_spelling(text: str) -> tuple[int, str] | None:
    """The first line about nodes or GRES that Slurm reads differently than a person does, and why."""
    if "\r" in text.rstrip() and "\n" not in text.rstrip():
        return 1, "ends its lines in carriage returns, so Slurm reads the file as one line"
    for number, line in logical_lines(text):
        if "name" in line.partition("=")[0].lower():
            if not line.isascii():
                return number, "has a space or quote that is not plain ASCII"
            if "='" in line:
                return number, "has single quotes, which Slurm takes for letters"
            if any("=" in value for _, value in split_pairs(line)[0][:1]):
                return number, "has several keys inside one pair of quotes"
    return None


def _without_comment(line: str) -> str:
    parts = line.split("#")
    for count, part in enumerate(parts, 1):
        if (len(part) - len(part.rstrip("\\"))) % 2 == 0:
            return "#".join(parts[:count])
    return line


def split_pairs(line: str) -> tuple[list[tuple[str, str]], str]:
    """A logical line's (key as written, value) pairs, and the text from where it stops making sense."""
    line = line.translate(_TO_SPACES).rstrip(" ") + " "
    pairs = []
    position = 0
    while (equals := line.find("=", position)) >= 0:
        key = line[position:equals]
        key = (key[:-1] if key.endswith(("+", "-", "*", "/")) else key).strip(" ")
        start = equals + 1
        while line[start : start + 1] == " ":
            start += 1
        if start == len(line) or not (key.isascii() and key.replace("_", "a").replace(".", "a").isalnum()):
            break
        closing = line.find('"', start + 1) if line[start] == '"' else -1
        if closing >= 0 and line[closing + 1] == " ":
            position = closing + 1
            pairs.append((key, line[start + 1 : closing]))
        else:
            position = line.index(" ", start)
            pairs.append((key, line[start:position]))
    return pairs, line[position:].strip(" ")


def escape(text: str) -> str:
    """The physical line that reads as this logical one."""
    return text.replace("\\", "\\\\").replace("#", "\\#")


def join_pairs(pairs: list[tuple[str, str]]) -> str:
    """The logical line that reads as these pairs."""
    return " ".join(
        f'{key}="{value}"' if " " in value or not value else f"{key}={value}" for key, value in pairs
    )


def whole_number(text: str) -> int | None:
    """A count or an id. Unlike int(), takes no signs, spaces, underscores or foreign digits."""
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 18 else None


def number_range(text: str) -> tuple[int, int] | None:
    """The first and last of "7" or "0-13"; None for anything else."""
    low, dash, high = text.partition("-")
    first, last = whole_number(low), whole_number(high if dash else low)
    return None if first is None or last is None or first > last else (first, last)
