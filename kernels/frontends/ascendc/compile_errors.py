"""Messages for a source file that does not compile, in terms of the user's files and arguments."""

import re
from collections.abc import Sequence

from cubesim.kernels.frontends.ascendc.preprocessing import BuildOptions
from cubesim.kernels.frontends.ascendc.protocol import FIRST_USER_LINE
from cubesim.kernels.frontends.ascendc.pruning import Declaration
from cubesim.kernels.frontends.ascendc.toolchain import INCLUDE_DIRECTORY, SOURCE_NAME
from cubesim.kernels.frontends.ascendc.translation_unit import TranslationUnit
from cubesim.platforms.support.errors import KernelBodyError, ProblemError, suggest_fix

_MAX_DIAGNOSTIC_LINES = 12
_UNKNOWN_NAME = re.compile(
    r"(?:undeclared identifier|no (?:member|template|type) named|unknown type name) '(\w+)'"
    r"(?! in '(?!AscendC))"
)
_UNKNOWN_MEMBER = re.compile(r"no member named '(\w+)' in '(?:const )?(\w+)'")


def format_diagnostics(unit: TranslationUnit, output: str) -> str:
    """Rewrite the compiler's `output` for `unit`."""

    def replace_location(match: re.Match[str]) -> str:
        return unit.format_location(int(match[1]) - FIRST_USER_LINE) or "entry"

    text = re.sub(rf"(?:\./)?{SOURCE_NAME}:(\d+)(:\d+)?", replace_location, output)
    lines = [
        line.replace(f"{INCLUDE_DIRECTORY}/", "")
        for line in text.splitlines()
        if "error" in line or ("note: in " in line and str(INCLUDE_DIRECTORY) not in line)
    ]
    heading = f"{unit.options.path.name} does not compile"
    first_error = next(iter(lines), "")
    if "cubesim_call_entry" in first_error:
        return describe_entry_mismatch(unit.options, unit.entry_declarations)
    if (member := _UNKNOWN_MEMBER.search(first_error)) and member[2] in unit.generated_structs:
        index = unit.generated_structs[member[2]]
        heading += f": arguments[{index}] lacks {member[1]}, which the kernel uses"
    elif name := _UNKNOWN_NAME.search(first_error):
        heading += (
            f": {name[1]} is not declared. If it is a macro of your build, pass it in defines; "
            "if it is Ascend C's, cubesim does not support it"
        )
    return "\n  ".join([heading, *lines[:_MAX_DIAGNOSTIC_LINES]])


def describe_entry_mismatch(options: BuildOptions, declaration: str) -> str:
    signature = " ".join(re.sub(r"CUBESIM_\w+(\(.*?\))?|\{.*", "", declaration, flags=re.S).split())
    return (
        f"entry={options.entry!r} with {len(options.arguments)} arguments does not match "
        f"`{signature}`; give an argument for each parameter, and any template arguments in entry"
    )


def make_missing_entry_error(
    options: BuildOptions, text: str, locations: Sequence[str], declarations: Sequence[Declaration]
) -> ProblemError:
    """Describe why the `declarations` of the preprocessed `text` do not include the entry."""
    if match := re.search(rf"CUBESIM_GLOBAL[^;{{]*\b{options.entry_name}\s*\(", text):
        return KernelBodyError(
            f"{options.path.name} does not compile: a brace, parenthesis or semicolon is missing "
            f"in or before {options.entry_name}, at {locations[text.count('\n', 0, match.end())]}"
        )
    names = [item.names[0] for item in declarations if "CUBESIM_GLOBAL" in item.signature]
    hint = suggest_fix(options.entry_name, names) if names else "it has no __global__ function"
    return ProblemError(f"{options.path.name} does not define entry={options.entry!r}; {hint}")
