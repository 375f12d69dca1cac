"""Conversion of problems and tilings to and from JSON-compatible dicts.

The conversion follows the records' attrs fields and the operator registry, so a new operator or
field needs no change here.
"""

from collections.abc import Iterable, Mapping

import attrs

from cubesim.kernels.built_in_operators import OPERATORS
from cubesim.kernels.registry import get_operator
from cubesim.parsing.names import KEY_ALIASES, OPERATOR_ALIASES, match_name, normalize_keys
from cubesim.parsing.values import parse_value
from cubesim.platforms.loader import DEFAULT_PLATFORM, PlatformLike
from cubesim.platforms.support.errors import CubesimError, ProblemError, TilingError, suggest_fix
from cubesim.platforms.support.file_io import to_builtin
from cubesim.platforms.support.validators import validate_mapping
from cubesim.runtime.job import make_job
from cubesim.tiling.base import AnyProblem, Problem, Tiling

__all__ = ["describe_problem", "describe_tiling", "problem_from", "tiling_from"]

Description = dict[str, object]

# Problem fields added after format 1. Omitting their defaults keeps stored sweep point keys valid.
_OPTIONAL_FIELD_NAMES = ("ties", "bias", "activation")
_OPERATOR_LIST_HINT = "`cubesim operators` lists the names"


def describe_problem(problem: AnyProblem) -> Description:
    """Convert a problem to a JSON-compatible dict.

    Args:
        problem: A problem of a built-in operator.

    Returns:
        The operator's name under "operator", and every field. `ties`, `bias` and `activation`
        are omitted at their defaults.

    Raises:
        ProblemError: `problem` is a user-defined kernel, or is not a problem.
    """
    if not get_operator(problem).has_fields:
        raise ProblemError("a Kernel is code, so no file can describe it; keep it in a Python file")
    problem_type: type = type(problem)
    fields = attrs.fields_dict(problem_type)
    return {"operator": problem_type.__name__} | {
        name: value
        for name, value in _describe_fields(problem).items()
        if name not in _OPTIONAL_FIELD_NAMES or value != fields[name].default
    }


def describe_tiling(tiling: Tiling | None) -> Description:
    """Convert a tiling to a JSON-compatible dict.

    Args:
        tiling: A tiling record, or the None that a user-defined kernel has.

    Returns:
        Every field, by name.
    """
    return _describe_fields(tiling)


def problem_from(description: Mapping[str, object]) -> AnyProblem:
    """Build a problem from a dict; the inverse of `describe_problem`.

    Args:
        description: The key "operator" and the problem's fields. Keys and values may be spelt as
            in a case file, such as `{"op": "dgrad", "input": "2x32x4x14x14", ...}`.

    Returns:
        The problem.

    Raises:
        ProblemError: A key is unknown, duplicated or missing, or a value is invalid.
    """
    table = validate_mapping(description, "a problem", ProblemError)
    operator_keys = [key for key in table if match_name(key, ["operator"], KEY_ALIASES)]
    if len(operator_keys) != 1:
        raise ProblemError(f"a problem needs exactly one 'operator' key; {_OPERATOR_LIST_HINT}")
    problem_type = get_problem_type(table.pop(operator_keys[0]))
    values = read_fields(problem_type, table, ProblemError)
    if missing_names := [name for name in _get_required_names(problem_type) if name not in values]:
        raise ProblemError(f"a {problem_type.__name__} needs {' and '.join(missing_names)}")
    return problem_type(**values)


def tiling_from[TilingT](
    problem: Problem[TilingT],
    description: Mapping[str, object],
    *,
    platform: PlatformLike = DEFAULT_PLATFORM,
    cores: int | None = None,
    stored: bool = False,
) -> TilingT:
    """Build a tiling from a dict; the inverse of `describe_tiling`.

    Args:
        problem: The problem that the tiling is for.
        description: Some or all of the tiling's fields. The default tiling supplies the others.
        platform: The platform of that default tiling.
        cores: The core count of that default tiling. None means all cores.
        stored: Whether `describe_tiling` wrote the description, perhaps in an earlier release.
            Missing fields then take their declared defaults, so the kernel is unchanged.

    Returns:
        The tiling.

    Raises:
        TilingError: A key is unknown or duplicated, a value is invalid, or a stored tiling lacks
            a required field.
    """
    tiling_type = get_operator(problem).tiling_type
    table = validate_mapping(description, "a tiling", TilingError)
    values = read_fields(tiling_type, table, TilingError)
    required_names = _get_required_names(tiling_type) if stored else get_field_names(tiling_type)
    if all(name in values for name in required_names):
        return tiling_type(**values)
    if stored:
        raise TilingError(f"a stored {tiling_type.__name__} needs {', '.join(required_names)}")
    default_tiling = make_job(problem, None, platform, cores).tiling
    return tiling_type(**{name: getattr(default_tiling, name) for name in required_names} | values)


def get_problem_type(name: object, other_names: Iterable[str] = ()) -> type[AnyProblem]:
    """Return the problem class for a name or alias. The error also suggests `other_names`."""
    problem_types = {problem_type.__name__: problem_type for problem_type in OPERATORS}
    if class_name := match_name(name, problem_types, OPERATOR_ALIASES):
        return problem_types[class_name]
    fix = suggest_fix(name, [*problem_types, *OPERATOR_ALIASES, *other_names], _OPERATOR_LIST_HINT)
    raise ProblemError(f"{name!r} is not an operator; {fix}")


def get_field_names(record_type: type) -> list[str]:
    """Return the fields of a built-in problem or a tiling class; none for any other class."""
    is_record = record_type in OPERATORS or issubclass(record_type, Tiling)
    return [field.name for field in attrs.fields(record_type) if field.init] if is_record else []


def read_fields(
    record_type: type, table: Mapping[str, object], error: type[CubesimError]
) -> dict[str, object]:
    """Return constructor arguments for `record_type`: keys normalized, and values parsed."""
    names = get_field_names(record_type)
    table = normalize_keys(table, names, f"a field of {record_type.__name__}", error)
    fields = attrs.fields_dict(record_type) if table else {}
    return {key: parse_value(table[key], fields[key].type or object, key, error) for key in table}


def _get_required_names(record_type: type) -> list[str]:
    return [
        name
        for name in get_field_names(record_type)
        if attrs.fields_dict(record_type)[name].default is attrs.NOTHING
    ]


def _describe_fields(record: object) -> Description:
    return {name: to_builtin(getattr(record, name)) for name in get_field_names(type(record))}
