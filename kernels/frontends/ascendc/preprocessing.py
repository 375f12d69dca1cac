"""Preprocessing of the user's file, without the vendor's headers or the standard library's."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import attrs

from cubesim.kernels.frontends.ascendc.toolchain import (
    INCLUDE_DIRECTORY,
    CompilerError,
    get_toolchain_directory,
    run_compiler,
)
from cubesim.platforms.support.errors import KernelBodyError

# These take precedence over the include directories, which may hold the vendor's.
_REPLACED_HEADERS = ("kernel_operator.h", "kernel_tiling/kernel_tiling.h", "lib/matmul_intf.h")
# The headers of the vendor's toolkit and of host frameworks, which may be absent.
_TOOLKIT_HEADER = re.compile(
    r"(acl|kernel_|tikicpulib|cpu_debug|securec|pybind11|torch|ATen|c10|Python\.h)"
    r"|(lib|tiling|register|utils/(std|debug|base|tiling)|ascendc|\w+_api|opdev|op_common"
    r"|op_kernel|runtime|graph|exe_graph|platform|toolchain|hccl|experiment|impl|include)/"
)
_STUB_DEPTH = 8  # so that an include path that starts with ../ stays in the scratch directory
_ALIASES_NAME = "tiling_aliases.h"
_LINE_MARKER = re.compile(r'# (\d+) "(.*)"')
_INCLUDE = re.compile(r'#\s*include ([<"])(.*?)[>"]')


@attrs.frozen(kw_only=True)
class BuildOptions:
    """Everything but the core type that determines a library.

    Attributes:
        path: The source file.
        entry: The kernel function, with any template arguments.
        defines: Macro values by name.
        include_directories: Where to search for headers.
        tiling_header: The host's header that declares the tiling structs, if any.
        arguments: The entry's arguments. Only their number and the structs' fields matter.
    """

    path: Path
    entry: str
    defines: Mapping[str, str]
    include_directories: Sequence[Path]
    arguments: Sequence[object]
    tiling_header: Path | None = None

    @property
    def entry_name(self) -> str:
        return self.entry.partition("<")[0].rpartition("::")[2].strip()


class PreprocessedSource(NamedTuple):
    """The user's code with macros expanded and comments removed."""

    lines: list[str]
    locations: list[str]  # the `file:line` of each line
    standard_headers: list[str]


def preprocess_source(options: BuildOptions, is_cube_core: bool) -> PreprocessedSource:
    """Preprocess the file for one core type. Raises KernelBodyError."""
    with tempfile.TemporaryDirectory(prefix="cubesim-") as name:
        directory = Path(name)
        stub_directory = directory.joinpath(*["stubs"] * _STUB_DEPTH)
        _write_stubs(directory, stub_directory, _REPLACED_HEADERS)
        arguments = [
            *("clang", "-x", "c++", "-std=c++17", "-nostdinc", "-w", "-fno-caret-diagnostics"),
            *("-include", str(INCLUDE_DIRECTORY / "cubesim" / "macros.h")),
            *["-DCUBESIM_CUBE_CORE"] * is_cube_core,
            *(f"-D{key}={value}" for key, value in options.defines.items()),
            *(f"-I{include}" for include in (stub_directory, *options.include_directories)),
            *_list_tiling_header_arguments(options.tiling_header, directory),
            str(options.path),
        ]
        try:
            rule = run_compiler([*arguments, "-M", "-MG", "-MT", "/"], directory)
            dependencies = re.findall(r"(?:\\ |[^\s\\])+", rule)
            missing_headers = {header for header in dependencies if not header.startswith("/")}
            _write_stubs(directory, stub_directory, missing_headers)
            output = run_compiler([*arguments, "-E", "-dI"], directory)
        except CompilerError as error:
            raise KernelBodyError(
                f"{options.path.name} does not compile:\n{str(error).strip()}"
            ) from None
    return _parse_output(output, missing_headers, options.tiling_header is not None)


def _list_tiling_header_arguments(header: Path | None, directory: Path) -> list[str]:
    """Include the host's header, and make its structs global, as the vendor's build does."""
    if header is None:
        return []
    text = header.read_text("utf-8", errors="replace")
    names = re.findall(r"^\s*BEGIN_TILING_DATA_DEF\(\s*(\w+)", text, re.MULTILINE)
    aliases = [f"using optiling::{name};" for name in names if "namespace optiling" in text]
    (directory / _ALIASES_NAME).write_text("".join(aliases), encoding="utf-8")
    return ["-include", str(header), "-include", str(directory / _ALIASES_NAME)]


def _write_stubs(directory: Path, stub_directory: Path, headers: Sequence[str] | set[str]) -> None:
    for header in sorted(headers, reverse=True):  # "a/b.h" before "a"
        stub = (stub_directory / header).resolve()
        if stub.is_relative_to(directory.resolve()):
            stub.parent.mkdir(parents=True, exist_ok=True)
            stub.touch()


def _parse_output(output: str, missing_headers: set[str], is_host_code: bool) -> PreprocessedSource:
    """With `is_host_code`, the output starts with the tiling header, which may lack includes."""
    source, file_name, line_number = PreprocessedSource([], [], []), "", 0
    for line in output.split("\n"):
        if marker := _LINE_MARKER.match(line):
            line_number, file_name = int(marker[1]), _unescape_path(marker[2])
            is_host_code &= not file_name.endswith(_ALIASES_NAME)
            continue
        if include := _INCLUDE.match(line):
            if include[2] in missing_headers and not is_host_code:
                _record_missing_header(source, include[1], include[2], f"{file_name}:{line_number}")
        elif line.strip():
            source.lines.append(line)
            source.locations.append(f"{file_name}:{line_number}")
        line_number += 1
    return source


def _unescape_path(text: str) -> str:
    """Decode a line marker's C string, in which bytes outside ASCII are octal escapes."""
    return text.encode().decode("unicode_escape").encode("latin-1").decode(errors="replace")


def _record_missing_header(
    source: PreprocessedSource, delimiter: str, header: str, location: str
) -> None:
    if (get_toolchain_directory() / "lib" / "libcxx" / "include" / header).is_file():
        source.standard_headers.append(header)
    elif delimiter == '"' and not _TOOLKIT_HEADER.match(header):
        raise KernelBodyError(
            f'{location} includes "{header}", which is not found; add its directory to '
            "include_directories"
        )
