"""Conversion of dataclasses to JSON and back. Decoding constructs only the types that the annotations name.

Every field of a serialized dataclass declares its key with `json_key`, or is marked `INLINE` or `UNSAVED`. Keys are a
public format, and field names are not: renaming a field changes no key.
"""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import MISSING, Field, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, cast, get_args, get_origin, get_type_hints

from kblend.utils.errors import DataError

Json = Any
"""A result of `json.loads`."""
JsonObject = dict[str, Json]
KindRegistry = Mapping[str, type]
"""The classes that the `kind` key of a JSON object may name."""
UNSAVED = {"unsaved": True}
"""Field metadata: the field is not serialized."""
INLINE = {"inline": True}
"""Field metadata: `to_json_object` merges the value's keys into the parent object."""

_MAX_QUOTED_LENGTH = 40
_NUMBER_LIST = r"\[\n[-+\d.,enul\s]+\]"
"""An indented JSON list of numbers and nulls."""

_get_type_hints = cache(get_type_hints)


def json_key(key: str, *, omit_none: bool = False) -> JsonObject:
    """Return field metadata that sets the field's key in recipes, plans, `--json` and DataFrames.

    With `omit_none`, `to_json_object` omits the key when the value is None. Recipes and plans always omit None.
    """
    return {"key": key, "omit_none": omit_none}


@cache
def get_fields_by_key(cls: type) -> dict[str, Field[Any]]:
    """Return the serialized fields of the dataclass `cls` by key, in declaration order."""
    return {_get_key(cls, field): field for field in fields(cls) if field.metadata != UNSAVED}


def _get_key(cls: type, field: Field[Any]) -> str:
    if "key" not in field.metadata:
        raise TypeError(f"{cls.__name__}.{field.name} has no serialized name. Declare it with `json_key`.")
    return str(field.metadata["key"])


def to_json_object(result: Any) -> JsonObject:
    """Return the dataclass `result` as a dict for `--json` and DataFrames. Only nested dataclasses are converted."""
    json_object: JsonObject = {}
    for field in fields(result):
        if field.metadata == UNSAVED:
            continue
        value = _convert_nested_dataclasses(getattr(result, field.name))
        if field.metadata == INLINE:
            json_object |= value or {}
            continue
        key = _get_key(type(result), field)
        if value is not None or not field.metadata["omit_none"]:
            json_object[key] = value
    return json_object


def _convert_nested_dataclasses(value: object) -> Json:
    if isinstance(value, list | tuple) and any(map(is_dataclass, value)):
        return [to_json_object(item) for item in value]
    return to_json_object(value) if is_dataclass(value) else value


def to_json_value(value: object) -> Json:
    """Convert `value` to JSON types, recursively. Non-finite numbers become None; fields that are None are omitted."""
    # Floats are tested first, because a recipe has thousands.
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if is_dataclass(value):
        cls = cast(type, type(value))
        tag = {"kind": kind} if (kind := getattr(cls, "kind", None)) else {}
        items = {key: getattr(value, field.name) for key, field in get_fields_by_key(cls).items()}
        return tag | {key: to_json_value(item) for key, item in items.items() if item is not None}
    if isinstance(value, Mapping):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return to_json_value(value.tolist())
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    return value if value is None or isinstance(value, str | int) else str(value)


def to_json(value: object) -> str:
    """Return indented JSON text, with each list of numbers on one line."""
    text = json.dumps(to_json_value(value), indent=2)
    return re.sub(_NUMBER_LIST, lambda match: "[" + " ".join(match[0][1:-1].split()) + "]", text) + "\n"


def from_json_value(value: Json, annotation: Any, key_path: str, kinds: KindRegistry) -> Any:
    """Decode `value` as the type `annotation`, or raise `DataError`. `key_path` locates the value in messages."""
    if annotation is float and type(value) in (int, float) and math.isfinite(value):
        return float(value)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is Any:
        return value
    if origin in (Union, UnionType):
        return _decode_union(value, arguments, key_path, kinds)
    if origin is Literal and value in arguments:
        return value
    if origin is dict and isinstance(value, dict):
        return {key: from_json_value(item, arguments[1], f"{key_path}.{key}", kinds) for key, item in value.items()}
    if origin in (list, tuple) and isinstance(value, list):
        has_variable_length = origin is list or arguments[-1] is ...
        if has_variable_length or len(value) == len(arguments):
            return origin(from_json_value(item, arguments[0], key_path, kinds) for item in value)
    if isinstance(annotation, type) and is_dataclass(annotation) and isinstance(value, dict):
        return _decode_dataclass(dict(value), annotation, key_path, kinds)
    if annotation is not float and type(value) is annotation:
        return value
    raise DataError(f"{key_path} cannot be {json.dumps(value, default=str)[:_MAX_QUOTED_LENGTH]}", "invalid_value")


def _decode_union(value: Json, alternatives: tuple[Any, ...], key_path: str, kinds: KindRegistry) -> Any:
    """Decode `value` as the first alternative that accepts it. If none does, raise the last one's error."""
    if value is None and NoneType in alternatives:
        return None
    *others, last = [alternative for alternative in alternatives if alternative is not NoneType]
    for alternative in others:
        with suppress(DataError):
            return from_json_value(value, alternative, key_path, kinds)
    return from_json_value(value, last, key_path, kinds)


def _decode_dataclass(json_object: JsonObject, cls: type, key_path: str, kinds: KindRegistry) -> object:
    """Construct `cls`, or its subclass in `kinds` that the `kind` key names. That key is removed from `json_object`."""
    if subclasses := {kind: subclass for kind, subclass in kinds.items() if issubclass(subclass, cls)}:
        kind = json_object.pop("kind", getattr(cls, "kind", "") or None)
        if not isinstance(kind, str) or kind not in subclasses:
            raise DataError(f"{key_path} has the unknown kind {kind!r}", "unknown_kind")
        cls = subclasses[kind]
    fields_by_key = get_fields_by_key(cls)
    if unknown_keys := sorted(set(json_object) - set(fields_by_key)):
        raise DataError(f"{key_path} has the unknown key {unknown_keys[0]!r}", "unknown_key")
    for key, field in fields_by_key.items():
        if key not in json_object and field.default is MISSING and field.default_factory is MISSING:
            raise DataError(f"{key_path} is missing the key {key!r}", "missing_key")
    annotations = _get_type_hints(cls)
    arguments = {}
    for key, item in json_object.items():
        name = fields_by_key[key].name
        arguments[name] = from_json_value(item, annotations[name], f"{key_path}.{key}", kinds)
    return cls(**arguments)
