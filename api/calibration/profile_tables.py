"""Reading of the CSV tables that the vendor's profiler writes."""

import math
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import cache
from pathlib import Path

from cubesim.parsing.names import match_name
from cubesim.parsing.spreadsheets import read_table
from cubesim.platforms.support.errors import FileFormatError
from cubesim.platforms.support.file_io import read_text

MAX_FILE_BYTES = 256 << 20

_MAX_NUMBER = 1e18
_MISSING_VALUES = ("n/a", "na", "nan")
_TYPO_SIMILARITY = 0.85  # "Mix Block Num" has a similarity of 0.82 to "Block Num".


class ProfileTable:
    """A reader for one table. `columns` maps each accepted heading to its canonical name."""

    def __init__(self, path: Path, columns: Mapping[str, str]) -> None:
        self._text, self._columns = read_text(path, MAX_FILE_BYTES), columns
        self._headings: set[str] = set()
        self._get_column = cache(self._match_heading)

    def read_rows(self, example_header: str) -> Iterator[tuple[int, dict[str, str]]]:
        """Yield each row's line number, and its known cells that have a value, by column."""
        rows = read_table(self._text, lambda cell: bool(self._match_heading(cell)), example_header)
        for line, row in rows:
            self._headings.update(row)
            cells = {
                column: cell
                for heading, cell in row.items()
                if (column := self._get_column(heading)) and cell.casefold() not in _MISSING_VALUES
            }
            if cells:  # otherwise a comment below the table
                yield line, cells

    def validate_headings(self, typo_columns: tuple[str, ...]) -> None:
        """Raise if the rows read have a duplicate column, or a misspelt one of `typo_columns`."""
        present_columns = list(filter(None, map(self._get_column, self._headings)))
        for column in present_columns:
            if present_columns.count(column) > 1:
                raise FileFormatError(f"two columns map to {column!r}; remove one")
        # A profile has many unused columns, so only a close match is reported as a typo.
        absent_names = [
            name
            for name, column in self._columns.items()
            if column in typo_columns and column not in present_columns
        ]
        for heading in sorted(self._headings):
            nearest = get_close_matches(heading, absent_names, n=1, cutoff=_TYPO_SIMILARITY)
            if nearest and not self._get_column(heading):
                raise FileFormatError(
                    f"{heading!r} is not a known column; did you mean {nearest[0]!r}?"
                )

    def _match_heading(self, heading: str) -> str | None:
        heading = heading.replace("\N{MICRO SIGN}", "u").replace("\N{GREEK SMALL LETTER MU}", "u")
        return self._columns.get(match_name(heading, self._columns) or "")


def index_columns(aliases_by_column: Mapping[str, list[str]]) -> dict[str, str]:
    """Return a mapping from each column name and each alias to the column name."""
    return {
        name: column for column, aliases in aliases_by_column.items() for name in (column, *aliases)
    }


def parse_number(cell: str, column: str, line: int) -> float:
    """Parse a non-negative number. `column` and `line` are for the error message."""
    try:
        number = float(cell)
    except ValueError:
        number = math.nan
    if not 0 <= number < _MAX_NUMBER:
        raise FileFormatError(
            f"line {line}: {column} is {cell!r}; expected a number such as 1234.5, "
            "with no sign, comma or unit"
        )
    return number
