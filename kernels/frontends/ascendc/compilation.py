"""From the user's file to a shared library for one core type."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from cubesim.kernels.frontends.ascendc.compile_errors import (
    describe_entry_mismatch,
    format_diagnostics,
    make_missing_entry_error,
)
from cubesim.kernels.frontends.ascendc.object_headers import select_object_headers
from cubesim.kernels.frontends.ascendc.preprocessing import BuildOptions, preprocess_source
from cubesim.kernels.frontends.ascendc.protocol import FIRST_USER_LINE
from cubesim.kernels.frontends.ascendc.pruning import (
    remove_declarations,
    select_declarations,
    split_declarations,
)
from cubesim.kernels.frontends.ascendc.standard_headers import select_standard_headers
from cubesim.kernels.frontends.ascendc.struct_types import find_tiling_type, resolve_struct_types
from cubesim.kernels.frontends.ascendc.toolchain import CompilerError, build_library
from cubesim.kernels.frontends.ascendc.translation_unit import TranslationUnit
from cubesim.platforms.support.errors import KernelBodyError, ProblemError

_EXECUTION_SPACES = re.compile(r"\[\s*(host\s*,\s*)?aicore(\s*,\s*host)?\s*\]")
_LAUNCH_CONFIGURATION = re.compile(r"<<<[^;]*?>>>")
_LAUNCHER = """
template <typename Result{type_parameters}>
void cubesim_call_entry(Result (*entry)({types})) {{ {loads} entry({values}); }}
extern "C" __attribute__((visibility("default"))) void cubesim_run(const cubesim::Launch* launch,
    uint8_t* regions, cubesim::Status* status, cubesim::RequestFunction request) {{
    cubesim::run_core(launch, regions, status, request, [] {{ cubesim_call_entry(&{entry}); }});
}}
"""


def compile_unit(unit: TranslationUnit) -> Path:
    """Return the compiled library. Raises KernelBodyError with the compiler's diagnostics."""
    try:
        return build_library(unit.source)
    except CompilerError as error:
        raise KernelBodyError(format_diagnostics(unit, str(error))) from None


def make_translation_unit(options: BuildOptions, is_cube_core: bool) -> TranslationUnit:
    """Preprocess the user's file, drop its host code, and add a function that calls the entry."""
    preprocessed = preprocess_source(options, is_cube_core)
    text = _EXECUTION_SPACES.sub(" CUBESIM_DEVICE ", "\n".join(["", *preprocessed.lines]))
    locations = ["", *preprocessed.locations]
    declarations = list(split_declarations(text))
    entries = [item for item in declarations if item.names[:1] == [options.entry_name]]
    if not entries:
        raise make_missing_entry_error(options, text, locations, declarations)
    if not any(
        len(item.parameters) == len(options.arguments) or "..." in item.signature
        for item in entries
    ):
        raise KernelBodyError(describe_entry_mismatch(options, entries[-1].text))
    roots = re.findall(r"\w+", options.entry)
    used_code = "".join(item.text for item in select_declarations(declarations, roots))
    structs = resolve_struct_types(options.arguments, entries[-1], used_code, declarations)
    struct_types = {index: struct.name for index, struct in structs.items()}
    preamble, tiling_type = [struct.definition for struct in structs.values()], None
    if "CUBESIM_TILING" in used_code or "get_para_base" in used_code:
        tiling_type = find_tiling_type(structs, used_code, declarations)
    roots += re.findall(r"\w+", " ".join([*struct_types.values(), tiling_type or ""]))
    selected = select_declarations(declarations, roots)
    code = remove_declarations(text, (item for item in declarations if item not in selected))
    code = _LAUNCH_CONFIGURATION.sub(lambda match: "\n" * match[0].count("\n"), code)
    identifiers = set[str]().union(*(item.identifiers for item in selected))
    if "CUBESIM_TILING" in identifiers:
        if not tiling_type:
            raise ProblemError(
                "GET_TILING_DATA needs the type of the tiling struct; pass the tiling argument as "
                "a dict of its fields, or name the type with REGISTER_TILING_DEFAULT"
            )
        preamble.append(f"#define CUBESIM_TILING {tiling_type}")
    if "TILING_KEY_VAR" in identifiers:
        preamble.append(f"#define TILING_KEY_VAR {_get_only_tiling_key(code)}")
    headers = select_standard_headers(code, identifiers, preprocessed.standard_headers)
    object_headers = select_object_headers(" ".join([code, *preamble, *struct_types.values()]))
    entry = options.entry
    if "::" not in entry.partition("<")[0]:
        entry = "::".join(filter(None, (*entries[-1].namespaces, entry)))
    prologue = ""
    if "get_para_base" in identifiers:
        prologue = _generate_parameter_copy(len(options.arguments), tiling_type)
    parts = [
        *(f"#include <{header}>" for header in headers),
        *["#define CUBESIM_CUBE_CORE"] * is_cube_core,
        '#include "kernel_operator.h"',
        *(f'#include "{header}"' for header in object_headers),
        *preamble,
        f"#line {FIRST_USER_LINE}",
        code,
        _generate_launcher(entry, len(options.arguments), struct_types, prologue),
    ]
    return TranslationUnit(
        options=options,
        source="\n".join(parts),
        code=code,
        locations=locations,
        entry_declarations="".join(item.text for item in entries),
        generated_structs={item.name: index for index, item in structs.items() if item.definition},
    )


def validate_tiling_key(units: Sequence[TranslationUnit], tiling_key: int) -> None:
    """Raise ProblemError if every TILING_KEY_IS of `units` has another literal key."""
    code = "".join(unit.code for unit in units)
    keys = re.findall(rf"\({tiling_key}UL == \(\s*(0|[1-9]\d*)[uUlL]*\s*\)\)", code)
    use_count = len(re.findall(rf"\b{tiling_key}UL\b", code))
    if keys and len(keys) == use_count and str(tiling_key) not in keys:
        raise ProblemError(
            f"tiling_key must be one of the kernel's keys ({', '.join(dict.fromkeys(keys))}), "
            f"got {tiling_key}"
        )


def _get_only_tiling_key(code: str) -> str:
    keys = dict.fromkeys(re.findall(r"TILING_KEY_VAR == \(([^()]*)\)", code))
    if len(keys) != 1:
        raise ProblemError(
            f"the kernel selects its code by tiling key ({', '.join(keys)}); pass tiling_key"
        )
    return str(next(iter(keys)))


def _generate_parameter_copy(argument_count: int, tiling_type: str | None) -> str:
    values = [f"value{index}" for index in range(argument_count)]
    values += [f"cubesim::load_tiling<{tiling_type}>({values[-1]})"] if tiling_type else []
    return f"cubesim::store_parameters({', '.join(values)});"


def _generate_launcher(
    entry: str, argument_count: int, struct_types: Mapping[int, str], prologue: str
) -> str:
    indices = range(argument_count)
    loads = (
        f"auto value{index} = cubesim::load_argument<std::decay_t<Type{index}>, {index}, "
        f"{struct_types.get(index, 'void')}>();"
        for index in indices
    )
    return _LAUNCHER.format(
        entry=entry,
        type_parameters="".join(f", typename Type{index}" for index in indices),
        types=", ".join(f"Type{index}" for index in indices),
        loads=" ".join([*loads, prologue]),
        values=", ".join(f"value{index}" for index in indices),
    )
