"""Checking JSON data against a type annotation, so that the annotation is the data's only schema.

A schema is str, int, bool, Any, Optional[...], list[...], tuple[..., ...], dict[str, ...], a TypedDict,
a NamedTuple or a dataclass. Write Optional[int] in these: Python 3.9 cannot evaluate "int | None".
"""

from __future__ import annotations

import functools
from typing import Any, Union, get_args, get_origin, get_type_hints


class WrongSchema(ValueError):
    """The data does not fit the schema."""


def parse(schema: Any, data: Any) -> Any:
    """The data as a value of the schema's type. Unknown keys are dropped: a later release may add some."""
    if schema is Any or type(data) is schema:
        return data
    container, items = _taken_apart(schema)
    if container is Union:
        return None if data is None else parse(items[0], data)
    if container in (list, tuple) and isinstance(data, list):
        return container(parse(items[0], item) for item in data)
    if container is dict and isinstance(data, dict):
        return {key: parse(items[1], item) for key, item in data.items()}
    is_record = container is None and _fields(schema) and isinstance(data, dict)
    if is_record and _required_fields(schema) <= data.keys():
        return schema(**{key: parse(kind, data[key]) for key, kind in _fields(schema).items() if key in data})
    raise WrongSchema


def from_json(schema: Any, text: str) -> Any:
    """Raises ValueError."""
    import json  # Without a stored map, a task reads no JSON.

    return parse(schema, json.loads(text))


def to_json(value: Any) -> str:
    """For a value that is made of tuples, NamedTuples and dictionaries."""
    import json

    return json.dumps(as_data(value))


def as_data(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: as_data(item) for key, item in value.items()}
    return [as_data(item) for item in value] if isinstance(value, tuple) else value


@functools.cache
def _taken_apart(schema: Any) -> tuple[Any, tuple[Any, ...]]:
    return get_origin(schema), get_args(schema)


@functools.cache
def _fields(schema: Any) -> dict[str, Any]:
    return get_type_hints(schema)


@functools.cache
def _required_fields(schema: Any) -> set[str]:
    if issubclass(schema, tuple):
        return set(_fields(schema)).difference(vars(schema)["_field_defaults"])
    if issubclass(schema, dict):
        return set(vars(schema)["__required_keys__"])
    return {name for name in _fields(schema) if not hasattr(schema, name)}  # A default is a class attribute.
