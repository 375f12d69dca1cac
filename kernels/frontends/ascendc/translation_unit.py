"""The kernel's code for one core type, with the locations of its lines."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property

import attrs

from cubesim.kernels.frontends.ascendc.preprocessing import BuildOptions


@attrs.frozen(kw_only=True, slots=False)
class TranslationUnit:
    """The kernel's code for one core type, ready to compile.

    Attributes:
        options: What it is made from.
        source: The whole C++ file.
        code: The user's part of it, whose line index is a location.
        locations: The `file:line` of each location.
        entry_declarations: The text of the functions that have the entry's name.
        generated_structs: The index of the argument that each generated struct is made from.
    """

    options: BuildOptions
    source: str
    code: str
    locations: Sequence[str]
    entry_declarations: str
    generated_structs: Mapping[str, int]

    @cached_property
    def lines(self) -> list[str]:
        return self.code.split("\n")

    @cached_property
    def identifier_counts(self) -> Counter[str]:
        return Counter(re.findall(r"[A-Za-z_]\w*", self.code))

    def format_location(self, location: int) -> str | None:
        """Return the `file:line` of a location, or None before the kernel's first call."""
        return self.locations[location] if 0 < location < len(self.locations) else None
