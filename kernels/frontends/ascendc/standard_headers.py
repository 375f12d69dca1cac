"""The standard headers that the kernel's code needs, as opposed to the host's in the same file."""

import re
from collections.abc import Iterable

# These are slow to parse, so each is included if and only if the code uses one of its names.
_NAMES_BY_HEADER = {
    "algorithm": "min max clamp minmax sort fill copy find min_element max_element",
    "array": "array",
    "cmath": "abs fabs sqrt exp log log2 pow floor ceil round isnan isinf tanh",
    "functional": "function plus minus multiplies less greater",
    "iostream": "cout cerr endl",
    "iterator": "begin end size",
    "limits": "numeric_limits",
    "numeric": "gcd lcm accumulate",
    "tuple": "tuple tie make_tuple apply tuple_size tuple_size_v tuple_element_t",
    "utility": "pair make_pair swap move forward declval index_sequence make_index_sequence",
    **{name: name for name in ("map", "optional", "set", "string", "unordered_map", "vector")},
}
_HOST_HEADER = re.compile(
    r"\w*stream|iomanip|ios|chrono|random|thread|mutex|filesystem|regex|memory|stdexcept|exception"
    r"|c?assert(\.h)?|future|locale|condition_variable"
)
# The names outside `std`, which need their header unless the code declares them itself.
_GLOBAL_NAMES_BY_HEADER = {
    "cfloat": re.compile(r"(FLT|DBL)_(MAX|MIN|EPSILON)"),
    "climits": re.compile(r"U?(INT|L?LONG|SHRT)_M(AX|IN)|CHAR_BIT"),
    "cmath": re.compile(r"INFINITY|NAN|M_PI|(sqrt|exp|log|pow|fabs)f|fabs|pow"),
}


def select_standard_headers(code: str, identifiers: set[str], included: Iterable[str]) -> list[str]:
    """Return the headers for `code`, whose file includes the standard headers `included`."""
    names = set(re.findall(r"\bstd\s*::\s*(\w+)", code))
    if re.search(r"\busing\s+namespace\s+std\b", code):
        names |= set(re.findall(r"\b(\w+)\s*[(<]", code))
    global_names = identifiers - set(re.findall(r"\b([A-Z_]+)\s*=(?!=)", code))
    return sorted(
        {header for header, text in _NAMES_BY_HEADER.items() if names & set(text.split())}
        | {
            header
            for header, pattern in _GLOBAL_NAMES_BY_HEADER.items()
            if any(map(pattern.fullmatch, global_names))
        }
        | {
            header
            for header in included
            if header not in _NAMES_BY_HEADER and not _HOST_HEADER.fullmatch(header)
        }
    )
