"""Validators, and attrs fields that convert users' input to built-in types or raise an error.

Each `make_*_field` is annotated with the type of the field's value, as `attrs.field` is. `error` is
the exception class to raise.
"""

from collections.abc import Callable, Collection, Mapping
from numbers import Real
from typing import cast

import attrs
import numpy as np

from cubesim.platforms.support.errors import CubesimError, suggest_fix

Shape = tuple[int, ...]
MAX_EXTENT = 2**31 - 1


def validate_integer(
    value: object, name: str, min_value: int, error: type[CubesimError], max_value: int = MAX_EXTENT
) -> int:
    """Return `value` as an int. Raises `error` unless it is an integer within the bounds."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise error(f"{name} must be an integer, got {value!r} ({type(value).__name__})")
    if not min_value <= value <= max_value:
        raise error(f"{name} must be in [{min_value}, {max_value}], got {value}")
    return int(value)


def validate_bool(value: object, name: str, error: type[CubesimError]) -> bool:
    """Return `value` as a bool. Raises `error` unless it is a boolean, 0 or 1."""
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise error(f"{name} must be True or False, got {value!r}")
    return bool(value)


def validate_mapping(value: object, name: str, error: type[CubesimError]) -> dict[str, object]:
    """Return a copy of `value` as a dict. Raises `error` unless it is a mapping."""
    if not isinstance(value, Mapping):
        raise error(f"{name} must be a table of keys and values, got {value!r}")
    return dict(value)


def make_converted_field[T](
    convert: Callable[[object, str], T], default: object = attrs.NOTHING
) -> T:
    """Return a field whose converter is called as `convert(value, field_name)`."""

    def convert_field(value: object, field: attrs.Attribute[T]) -> T:
        return convert(value, field.name)

    converter = attrs.Converter(convert_field, takes_field=True)
    return cast("T", attrs.field(default=default, converter=converter))


def make_integer_field(
    error: type[CubesimError],
    default: object = attrs.NOTHING,
    min_value: int = 1,
    max_value: int = MAX_EXTENT,
) -> int:
    """Return a bounded integer field. If `default` is None, None is valid too."""

    def convert(value: object, name: str) -> int | None:
        if value is None and default is None:
            return None
        return validate_integer(value, name, min_value, error, max_value)

    return cast("int", make_converted_field(convert, default))


def make_float_field(
    error: type[CubesimError], default: object = attrs.NOTHING, *, bounds: tuple[float, float]
) -> float:
    """Return a float field within the inclusive `bounds`."""

    def convert(value: object, name: str) -> float:
        if isinstance(value, bool) or not isinstance(value, Real):
            raise error(f"{name} must be a number, got {value!r} ({type(value).__name__})")
        if not bounds[0] <= cast("float", value) <= bounds[1]:
            raise error(f"{name} must be a number in {list(bounds)}, got {value}")
        return float(value)

    return make_converted_field(convert, default)


def make_bool_field(error: type[CubesimError], default: object = False) -> bool:
    """Return a boolean field."""
    return make_converted_field(lambda value, name: validate_bool(value, name, error), default)


def make_string_field(error: type[CubesimError], default: object = attrs.NOTHING) -> str:
    """Return a string field."""

    def convert(value: object, name: str) -> str:
        if not isinstance(value, str):
            raise error(f"{name} must be a string, got {value!r}")
        return value

    return make_converted_field(convert, default)


def make_choice_field[T: str](error: type[CubesimError], *choices: T) -> T:
    """Return a field that holds one of `choices`. The first is the default."""

    def convert(value: object, name: str) -> T:
        if not isinstance(value, str) or value not in choices:
            raise error(f"{name} must be {' or '.join(map(repr, choices))}, got {value!r}")
        return value

    return make_converted_field(convert, choices[0])


def make_names_field(
    error: type[CubesimError],
    default: object = attrs.NOTHING,
    *,
    choices: Collection[str] | None = None,
) -> tuple[str, ...]:
    """Return a field that holds a tuple of strings, restricted to `choices` if given."""

    def convert(value: object, name: str) -> tuple[str, ...]:
        if not isinstance(value, list | tuple) or not all(isinstance(item, str) for item in value):
            raise error(f"{name} must be a list of names, got {value!r}")
        for item in value:
            if choices is not None and item not in choices:
                raise error(f"{item!r} is not valid in {name}; {suggest_fix(item, choices)}")
        return tuple(value)

    return make_converted_field(convert, default)


def convert_integral_float(value: object) -> object:
    """Convert a float such as 1e8 to int, and return any other value unchanged."""
    return int(value) if isinstance(value, float) and value.is_integer() else value
