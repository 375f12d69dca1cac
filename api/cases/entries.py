"""Parsing of a TOML, JSON or CSV case file into entries: flat tables with normalized keys."""

import tomllib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cubesim.cases import scalesim
from cubesim.descriptions import get_field_names
from cubesim.kernels.built_in_operators import OPERATORS
from cubesim.parsing.names import FILE_KEY_ALIASES, match_name, normalize_keys
from cubesim.parsing.spreadsheets import read_table
from cubesim.platforms.support.errors import (
    FileFormatError,
    TilingError,
    add_error_context,
)
from cubesim.platforms.support.file_io import parse_json, read_text
from cubesim.platforms.support.validators import validate_mapping

FORMAT_VERSION = 1
MAX_FILE_BYTES = 16 << 20
CASE_KEYS = (
    *("name", "operator", "ascendc", "platform", "cores", "l2", "max_instructions"),
    *("complete", "note"),
)
LAYER_KEYS = ("count", "passes", "output_padding")

_LIST_KEYS = ("cases", "layers")

type EntryTable = dict[str, object]


class CaseEntry(NamedTuple):
    location: str  # such as "line 3 (conv1)", for error messages
    table: EntryTable


class CaseDocument(NamedTuple):
    shared_table: EntryTable  # top-level keys, which apply to every entry
    entries: list[CaseEntry]
    is_list: bool


def read_document(path: Path) -> CaseDocument:
    """Parse a case file. Raises FileFormatError if its syntax or a key is invalid."""
    suffix = path.suffix.lower()
    if suffix not in (".toml", ".json", ".csv", ".tsv"):
        raise FileFormatError("the file name must end in .toml, .json, .csv or .tsv")
    text = read_text(path, MAX_FILE_BYTES)
    if suffix in (".csv", ".tsv"):
        return _read_csv_document(text)
    try:
        tree = tomllib.loads(text) if suffix == ".toml" else parse_json(text)
    except (ValueError, RecursionError) as error:
        raise FileFormatError(f"the file is not valid {suffix[1:].upper()}: {error}") from None
    return _parse_tree({"cases": tree} if isinstance(tree, list) else tree)


def _read_csv_document(text: str) -> CaseDocument:
    def match_key(heading: str) -> str | None:
        return match_name(heading, _get_valid_keys(), FILE_KEY_ALIASES)

    def normalize_header(header: list[str]) -> list[str]:
        return [match_key(heading) or heading for heading in scalesim.normalize_header(header)]

    rows = read_table(
        text,
        is_key=lambda cell: bool(match_key(cell) or scalesim.match_column(cell)),
        example="name,input_shape,weight_shape",
        normalize_header=normalize_header,
        is_setting=lambda cell: match_key(cell) not in (None, "name", "note"),
    )
    entries = scalesim.convert_rows(rows, _get_valid_keys())
    return _make_list_document({}, [(f"line {line}", entry) for line, entry in entries])


def _parse_tree(tree: object) -> CaseDocument:
    """Convert parsed TOML or JSON, which holds either one problem or a list of entries."""
    table = validate_mapping(tree, "the file", FileFormatError)
    if not table:
        raise FileFormatError("the file is empty")
    for key in [key for key in table if match_name(key, ["format_version"])]:
        if str(version := table.pop(key)) not in (f"{FORMAT_VERSION}", f"{FORMAT_VERSION}.0"):
            raise FileFormatError(
                f"format_version is {version!r}, but this cubesim reads {FORMAT_VERSION}"
            )
    list_keys = [
        key
        for key, value in table.items()
        if match_name(key, _LIST_KEYS) and isinstance(value, list | dict)
    ]
    if not list_keys:
        return CaseDocument({}, [CaseEntry("", _flatten_table(table, _LIST_KEYS))], is_list=False)
    if len(list_keys) > 1:
        raise FileFormatError(f"the file has both {list_keys[0]!r} and {list_keys[1]!r}; keep one")
    items = table.pop(list_keys[0])
    if isinstance(items, dict):  # [cases.NAME] tables
        items = [
            {"name": name, **validate_mapping(item, f"{list_keys[0]}.{name}", FileFormatError)}
            for name, item in items.items()
        ]
    assert isinstance(items, list)
    located_items = [(f"entry {position}", item) for position, item in enumerate(items, start=1)]
    return _make_list_document(_flatten_table(table), located_items)


def _make_list_document(
    shared_table: EntryTable, items: Sequence[tuple[str, object]]
) -> CaseDocument:
    if not items:
        raise FileFormatError("the file lists no case or layer")
    entries = []
    for location, item in items:
        with add_error_context(location):
            table = _flatten_table(validate_mapping(item, "an entry", FileFormatError))
        name = table.get("name")
        entries.append(CaseEntry(f"{location} ({name})" if name else location, table))
    return CaseDocument(shared_table, entries, is_list=True)


def _flatten_table(table: Mapping[str, object], list_keys: tuple[str, ...] = ()) -> EntryTable:
    """Normalize the keys, and merge the nested `problem` and `tiling` tables into the top level."""
    valid_keys = (*_get_valid_keys(), "problem", "tiling", *list_keys)
    flat_table = normalize_keys(table, valid_keys, "a known key", FileFormatError, FILE_KEY_ALIASES)
    for section, error in (("problem", FileFormatError), ("tiling", TilingError)):
        value = flat_table.pop(section, None)
        nested_table = {} if value is None else validate_mapping(value, section, error)
        nested_table = normalize_keys(
            nested_table, _get_valid_keys(), f"a field of a {section}", error, FILE_KEY_ALIASES
        )
        if duplicate_keys := nested_table.keys() & flat_table.keys():
            raise error(f"{min(duplicate_keys)} is given twice; keep one")
        flat_table |= nested_table
    if list_keys and (misplaced_keys := flat_table.keys() & set(list_keys)):
        raise FileFormatError(f"{min(misplaced_keys)} must be a list of tables")
    return flat_table


@cache
def _get_valid_keys() -> tuple[str, ...]:
    record_types = [*OPERATORS, *(operator.tiling_type for operator in OPERATORS.values())]
    fields = [name for record_type in record_types for name in get_field_names(record_type)]
    return tuple(dict.fromkeys([*CASE_KEYS, *LAYER_KEYS, *fields]))
