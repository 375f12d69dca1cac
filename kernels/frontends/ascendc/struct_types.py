"""The C++ type of a struct that the user gives by its fields and the entry takes as `GM_ADDR`."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from cubesim.kernels.frontends.ascendc.arguments import iterate_leaves
from cubesim.kernels.frontends.ascendc.bindings import generate_headers
from cubesim.kernels.frontends.ascendc.pruning import Declaration, split_declarations
from cubesim.kernels.frontends.ascendc.toolchain import INCLUDE_DIRECTORY
from cubesim.platforms.support.errors import ProblemError

_NAMED_TYPE = re.compile(r"(?:CUBESIM_DEFAULT_TILING\s*\(|load_tiling\s*<)\s*([\w:]+)")
_CAST_TYPE = re.compile(
    r"(?:\(|_cast\s*<)\s*(?:(?:const|volatile|struct)\s+)*(?:::)?(\w[\w:]*)\s*(<[^();]*?>)?"
    r"\s*(?:const\s*)?\*\s*[)>]"
)
_FLOAT_TYPES = {
    "float16": "half",
    "bfloat16": "bfloat16_t",
    "float32": "float",
    "float64": "double",
}


@cache
def _list_library_structs() -> list[Declaration]:
    """Return the tiling structs of the high-level API."""
    texts = [path.read_text("utf-8") for path in sorted(INCLUDE_DIRECTORY.rglob("*tiling*.h"))]
    texts.append(generate_headers()["convolution.h"])
    return [
        declaration
        for text in texts
        for declaration in split_declarations(re.sub(r"//.*", "", text))
        if declaration.is_class and declaration.names
    ]


class StructType(NamedTuple):
    """The C++ type of an argument, and its definition if the source has none."""

    name: str
    definition: str = ""


def resolve_struct_types(
    arguments: Sequence[object], entry: Declaration, code: str, declarations: Sequence[Declaration]
) -> dict[int, StructType]:
    """Return by argument index the struct that a pointer refers to. `code` is what `entry` uses."""
    pointer_aliases = {
        name
        for item in declarations
        if re.match(r"\s*(using|typedef)\b[^{]*\*", item.text)
        for name in item.names
    }
    types = {}
    for index, (argument, parameter) in enumerate(zip(arguments, entry.parameters, strict=False)):
        if "*" not in parameter and pointer_aliases.isdisjoint(parameter.split()):
            continue
        if isinstance(argument, Mapping):
            name = _find_struct_type(argument, code, declarations)
            types[index] = (
                StructType(name) if name else _generate_type(index, argument, code, declarations)
            )
    return types


def find_tiling_type(
    struct_types: Mapping[int, StructType], code: str, declarations: Sequence[Declaration]
) -> str | None:
    """Return the type that GET_TILING_DATA loads, or None if nothing determines it."""
    default_types = re.findall(r"CUBESIM_DEFAULT_TILING\s*\(([^()]*)\)", code)
    object_types = re.findall(r"\b(Conv3DBackprop(?:Input|Filter))\s*<", code)
    default_types = default_types or [f"{name}TilingData" for name in object_types]
    if types := [*(item.name for item in struct_types.values()), *default_types]:
        return str(types[-1])
    # The tiling argument is bytes, so only the names of the declared structs remain.
    structs = [
        item
        for item in declarations
        if item.is_class and not item.is_device_code and "Tiling" in "".join(item.names[:1])
    ]
    used_structs = [item for item in structs if _is_used(item, code, declarations)]
    names = {item.qualified_name for item in used_structs or structs}
    return names.pop() if len(names) == 1 else None


def _is_used(struct: Declaration, code: str, declarations: Sequence[Declaration]) -> bool:
    return len(re.findall(rf"\b{struct.names[0]}\b", code)) > (struct in declarations)


def _collect_member_names(struct: Declaration, structs: Sequence[Declaration]) -> set[str]:
    """Return the identifiers of `struct` and of its base classes."""
    base_clause = "".join(re.split(r"(?<!:):(?!:)", struct.signature)[1:])
    base_names = set(re.findall(r"\w+", base_clause))
    other_structs = [item for item in structs if item is not struct] if base_names else []
    bases = [item for item in other_structs if item.names[0] in base_names]
    return struct.identifiers.union(*(_collect_member_names(base, other_structs) for base in bases))


def _find_struct_type(
    fields: Mapping[str, object], code: str, declarations: Sequence[Declaration]
) -> str | None:
    """Return the declared struct that `fields` belongs to, or None if the build generates it."""
    named_types = {name.rpartition("::")[2] for name in _NAMED_TYPE.findall(code)}
    structs = [
        item for item in (*declarations, *_list_library_structs()) if item.is_class and item.names
    ]
    cast_types = {
        struct: struct.qualified_name + template_arguments
        for name, template_arguments in dict.fromkeys(_CAST_TYPE.findall(code))
        for struct in structs
        if f"::{struct.qualified_name}".endswith(f"::{name}")
    }
    member_names = {
        struct: _collect_member_names(struct, structs)
        for struct in structs
        if struct in cast_types
        or (
            not re.match(r"\s*template\b", struct.text)
            and (struct.names[0] in named_types or not struct.is_device_code)
        )
    }

    def rank_candidate(struct: Declaration) -> tuple[int, bool, bool, bool, int]:
        return (
            len(fields.keys() - member_names[struct]),
            struct.names[0] not in named_types,
            struct not in cast_types,
            not _is_used(struct, code, declarations),
            len(member_names[struct]),
        )

    matching = [struct for struct, names in member_names.items() if fields.keys() & names]
    best = min(matching, key=rank_candidate, default=None)
    best_name = cast_types.get(best, best.qualified_name) if best else None
    if best and fields.keys() <= member_names[best]:
        homonyms = {
            struct.qualified_name
            for struct in matching
            if struct in cast_types and struct.names[0] == best.names[0]
        }
        if len(homonyms) > 1 and best.names[0] not in named_types:
            raise ProblemError(
                f"the fields {', '.join(fields)} fit {' and '.join(sorted(homonyms))}; pass the "
                "struct as bytes"
            )
        return best_name
    # A field is misspelt, which is reported with the struct's fields when the kernel runs.
    for struct in member_names:
        if struct.names[0] in named_types:
            return struct.qualified_name
    return None if named_types else best_name


def _generate_type(
    index: int, fields: Mapping[str, object], code: str, declarations: Sequence[Declaration]
) -> StructType:
    """Define the struct, under the name that the code uses if only the build declares that."""
    text = "".join(item.text for item in declarations)
    for name in dict.fromkeys(re.findall(r"\b[A-Z]\w*TilingData\b", code)):
        if not re.search(rf"\b(struct|class|using|typename)\s+{name}\b", text):
            break
    else:
        name = f"CubesimStruct{index}"
        # Code that reads the bytes itself depends on the exact types.
        if "CUBESIM_TILING" not in code and not all(
            isinstance(value, np.generic) for _, value in iterate_leaves(fields)
        ):
            raise ProblemError(
                f"the source has no struct with the fields of arguments[{index}], so their types "
                "are unknown; pass NumPy scalars such as np.uint32(8) in the order of the fields, "
                "or the struct's bytes"
            )
    return StructType(name, f"{_generate_struct(name, fields)};")


def _generate_struct(name: str, fields: Mapping[str, object]) -> str:
    """Define a struct of `fields`. A NumPy scalar keeps its type."""
    members = (f"{_format_member(key, value)};" for key, value in fields.items())
    return f"struct {name} {{ {' '.join(members)} }}"


def _format_member(name: str, value: object) -> str:
    if isinstance(value, Mapping):
        matching = [item for item in _list_library_structs() if value.keys() <= item.identifiers]
        library_struct = min(matching, key=lambda item: len(item.identifiers), default=None)
        type_name = library_struct.qualified_name if library_struct else _generate_struct("", value)
        return f"{type_name} {name}"
    if isinstance(value, list | tuple | np.ndarray) and len(value):
        widest = max(value, key=lambda item: _rank_type(_get_scalar_type(name, item)))
        return _format_member(f"{name}[{len(value)}]", widest)
    return f"{_get_scalar_type(name, value)} {name}"


def _rank_type(name: str) -> int:
    return {"int64_t": 1, "float": 2}.get(name, 0)


def _get_scalar_type(name: str, value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return "bool"
    if isinstance(value, np.generic):
        return _FLOAT_TYPES.get(value.dtype.name, f"{value.dtype.name}_t")
    if isinstance(value, int):
        return "uint32_t" if 0 <= value < 1 << 32 else "int64_t"
    if isinstance(value, float | list | tuple | np.ndarray | Mapping):
        return "float"
    raise ProblemError(f"the field {name} must be a number, a list or a dict, got {value!r}")
