"""Saving of cases, with their tilings, in a format that every later release reads."""

import json
from collections.abc import Iterable

lazy import tomlkit

from cubesim.cases.case import Case, describe_case, validate_unique_names
from cubesim.cases.entries import FORMAT_VERSION
from cubesim.platforms.support.errors import ProblemError
from cubesim.platforms.support.file_io import PathLike, validate_suffix, write_atomically


def save_cases(cases: Case | Iterable[Case], path: PathLike) -> None:
    """Write a case file atomically. `read_cases` reads it back equal.

    Args:
        cases: One or more cases with distinct names.
        path: The output path, which must end in `.toml` or `.json`.

    Raises:
        ProblemError: `path` has another suffix, `cases` is empty or has a duplicate name, or a
            case holds a user-defined kernel.
        CubesimError: The file cannot be written.
    """
    output_path = validate_suffix(path, "path", ProblemError, ".toml", ".json")
    case_list = list(cases) if isinstance(cases, Iterable) else [cases]
    if not case_list or not all(isinstance(case, Case) for case in case_list):
        raise ProblemError("cases must be one or more of Case(name=, problem=, tiling=)")
    validate_unique_names((case.name for case in case_list), "cases")
    document = {
        "format_version": FORMAT_VERSION,
        "cases": [describe_case(case, output_path.parent) for case in case_list],
    }
    if output_path.suffix.lower() == ".json":
        text = json.dumps(document, indent=2, ensure_ascii=False) + "\n"
    else:
        text = tomlkit.dumps({key: _replace_none(value) for key, value in document.items()})
    write_atomically(output_path, text)


def _replace_none(value: object) -> object:
    """Replace each nested None with "none", since TOML has no null."""
    if isinstance(value, dict):
        return {key: _replace_none(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_replace_none, value))
    return "none" if value is None else value
