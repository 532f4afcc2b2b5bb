"""YAML as a tree of text, lists and mappings that know their lines.

No value is ever constructed: tags run nothing, and "0000:17:00.0" is not read as a number in base 60.
"""

from __future__ import annotations

import json
from collections.abc import Sequence

import yaml

from ...errors import Problem, quoted
from ...slurm.syntax import whole_number

MAX_BYTES = 256 << 10
MAX_DEPTH = 16
MAX_VALUES = 20000  # with every alias written out


class YamlValue:
    def __init__(self, path: str, node: yaml.Node) -> None:
        self._path, self._node = path, node
        self.where = f"{path}:{node.start_mark.line + 1}"
        self.is_list = isinstance(node, yaml.SequenceNode)
        self.is_mapping = isinstance(node, yaml.MappingNode)
        self.is_empty = node.tag.endswith(":null")
        self.start: int = node.start_mark.index  # in characters
        self.end = _end_of_last_word(node)

    def problem(self, cause: str, cure: str) -> Problem:
        return Problem(f"{self.where}: {cause}", cure)

    def text(self, what: str) -> str:
        if not isinstance(self._node, yaml.ScalarNode) or self.is_empty:
            raise self.problem(f"{what} needs a single value", 'write one after the ": "')
        return str(self._node.value).strip()

    def number(self, what: str, most: int) -> int:
        number = whole_number(self.text(what))
        if number is None or number > most:
            raise self.problem(f"{what} is {quoted(self.text(what))}", f"give a whole number up to {most}")
        return number

    def items(self, what: str) -> list[YamlValue]:
        if not self.is_list:
            raise self.problem(f"{what} is not a list", 'start each of its items with "- "')
        return [YamlValue(self._path, node) for node in self._node.value]

    def pairs(self, what: str) -> dict[str, YamlValue]:
        """By key, in lower case."""
        if not self.is_mapping:
            raise self.problem(f"{what} has no keys", 'write "key: value", with a space after the colon')
        found: dict[str, YamlValue] = {}
        for key_node, node in self._node.value:
            key = YamlValue(self._path, key_node)
            name = key.text("a key").lower()
            if name in found:
                raise key.problem(
                    f"{quoted(name)} appears twice in {what}", 'remove one, or look for a lost "- "'
                )
            found[name] = YamlValue(self._path, node)
            if not (found[name].is_list or found[name].is_mapping):
                found[name].where = key.where
        return found

    def fields(self, what: str, needed: Sequence[str], optional: Sequence[str] = ()) -> dict[str, YamlValue]:
        found = self.pairs(what)
        for (key_node, _), name in zip(self._node.value, found):
            if name not in (*needed, *optional):
                known = ", ".join((*needed, *optional))
                raise YamlValue(self._path, key_node).problem(
                    f"{what} has no key {quoted(name)}", f"use {known}"
                )
        for name in needed:
            if name not in found:
                raise self.problem(f'{what} lacks "{name}:"', "add it")
        return found


def read_document(path: str, data: bytes) -> YamlValue:
    if len(data) > MAX_BYTES:
        raise Problem(f"{path}: is larger than {MAX_BYTES >> 10} KiB", "name a layout file")
    try:
        _check_size(path, data)
        node = yaml.compose(data, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        if (at := data.find("\N{NO-BREAK SPACE}".encode())) >= 0:
            line = data.count(b"\n", 0, at) + 1
            if b"#" not in data[:at].rpartition(b"\n")[2]:
                raise Problem(f"{path}:{line}: has a no-break space", "type a plain space there") from None
        mark = error.problem_mark or error.context_mark
        said = ", ".join(filter(None, (error.context, error.problem)))
        is_tab = mark and mark.buffer and mark.buffer.startswith("\t", mark.pointer)
        cure = "indent with spaces, not tabs" if is_tab else "fix that line, or the one above"
        raise Problem(f"{path}:{mark.line + 1 if mark else 1}: is not YAML ({said})", cure) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise Problem(f"{path}:{line}: is not plain text ({error.reason})", "save it as UTF-8") from None
    except (ValueError, OverflowError):
        raise Problem(f"{path}: has a bad escape or directive", "remove it") from None
    if node is None:
        raise Problem(f"{path}: is empty", 'write it with "mig-resolve layout save"')
    return YamlValue(path, node)


def in_block_style(data: bytes) -> str:
    """A valid document again, with a line for each key, and without aliases or comments."""
    # JSON has no aliases, so each value comes back as a copy of its own.
    tree = json.loads(json.dumps(yaml.load(data, yaml.BaseLoader)))
    return yaml.safe_dump(tree, sort_keys=False, default_flow_style=None)


def _end_of_last_word(node: yaml.Node) -> int:
    """PyYAML lets a block end at the next word, which is after the comments that follow the block."""
    while isinstance(node, yaml.CollectionNode) and node.value and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return int(node.end_mark.index)


def _check_size(path: str, data: bytes) -> None:
    """Before the tree is built, which takes a level of recursion for each level of nesting."""
    count = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(data, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
            sizes[event.anchor] = MAX_VALUES  # for an alias inside its own anchor
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = count - before
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        where = f"{path}:{event.start_mark.line + 1 if event.start_mark else 1}"
        if len(opened) > MAX_DEPTH:
            raise Problem(
                f"{where}: nests more than {MAX_DEPTH} deep", "look for brackets that are not closed"
            )
        if count > MAX_VALUES:
            raise Problem(f"{where}: holds more than {MAX_VALUES} values, counting aliases", "shorten it")
