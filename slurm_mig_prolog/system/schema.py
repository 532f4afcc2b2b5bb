"""Checking JSON data against a type annotation, so that the annotation is the data's only schema.

A schema is str, int, bool, Any, Optional[...], list[...], tuple[..., ...], dict[str, ...], a TypedDict,
a NamedTuple or a dataclass. Write Optional[int] in these: Python 3.9 cannot evaluate "int | None".
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, Union, get_args, get_origin, get_type_hints


class WrongSchema(ValueError):
    """The data does not fit the schema."""


def parse(schema: Any, data: Any) -> Any:
    """The data as a value of the schema's type. Unknown keys are dropped: a later release may add some."""
    container, items = get_origin(schema), get_args(schema)
    if container is Union:
        return None if data is None else parse(items[0], data)
    if container in (list, tuple) and isinstance(data, list):
        return container(parse(items[0], item) for item in data)
    if container is dict and isinstance(data, dict):
        return {key: parse(items[1], item) for key, item in data.items()}
    if schema is Any or type(data) is schema:
        return data
    is_record = container is None and _fields(schema) and isinstance(data, dict)
    if is_record and _required_fields(schema) <= data.keys():
        return schema(**{key: parse(kind, data[key]) for key, kind in _fields(schema).items() if key in data})
    raise WrongSchema


@functools.cache
def _fields(schema: Any) -> dict[str, Any]:
    return get_type_hints(schema)


def _required_fields(schema: Any) -> set[str]:
    if dataclasses.is_dataclass(schema):
        return {field.name for field in dataclasses.fields(schema) if field.default is dataclasses.MISSING}
    if issubclass(schema, tuple):
        return set(_fields(schema)).difference(vars(schema)["_field_defaults"])
    return set(schema.__required_keys__)
