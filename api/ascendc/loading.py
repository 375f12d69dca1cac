"""`load_kernel`: from an Ascend C source file to a kernel that can be simulated."""

import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from cubesim.kernels.frontends.ascendc.arguments import normalize_argument
from cubesim.kernels.frontends.ascendc.compilation import (
    compile_unit,
    make_translation_unit,
    validate_tiling_key,
)
from cubesim.kernels.frontends.ascendc.compiled_kernel import MAX_BLOCK_COUNT, CompiledKernel
from cubesim.kernels.frontends.ascendc.core_types import CoreType, resolve_core_ratio
from cubesim.kernels.frontends.ascendc.kernel import AscendCKernel
from cubesim.kernels.frontends.ascendc.preprocessing import BuildOptions
from cubesim.platforms.support.errors import FileFormatError, ProblemError
from cubesim.platforms.support.file_io import PathLike, to_path
from cubesim.platforms.support.validators import validate_integer
from cubesim.runtime.input_arrays import pack_inputs

_ENTRY = re.compile(r"[A-Za-z_][\w:]*\s*(<[\w\s:,<>()+\-*/.&|]*>)?", re.ASCII)


def load_kernel(
    path: PathLike,
    entry: str,
    *,
    block_count: int,
    arguments: Sequence[object],
    core_type: CoreType | None = None,
    defines: Mapping[str, object] | None = None,
    include_directories: Iterable[PathLike] = (),
    auto_sync: bool = True,
    tiling_key: int | None = None,
    tiling_header: PathLike | None = None,
    inputs: Mapping[str, object] | None = None,
    useful_macs: int | None = None,
    timeout: int = 10,
) -> AscendCKernel:
    """Compile an Ascend C kernel for simulation on an A2 or A3 chip. It needs the extra `ascendc`.

    Args:
        path: The source file. Host code in it, such as `main`, is ignored.
        entry: The kernel function, with any template arguments, such as "add_custom<half, 8>".
        block_count: The number of blocks to launch.
        arguments: One for each of the entry's parameters. A pointer takes an `Input`, `Output`,
            `InOut`, `Workspace` or None, and a scalar takes a number. A struct, or a pointer to
            one, takes a dict of its fields or its bytes.
        core_type: "vector", "cube" or "mix". Needed only if the source does not say.
        defines: Macro values by name. None defines a macro as 1.
        include_directories: Where to search for headers, after the file's own directory.
        auto_sync: Whether to insert the synchronization of the vendor's --cce-auto-sync.
        tiling_key: The value that TILING_KEY_IS compares with.
        tiling_header: The host's header with BEGIN_TILING_DATA_DEF, if the kernel uses structs that
            the vendor's build generates from it.
        inputs: Arrays for the inputs that the kernel reads as scalars, for runs that pass none.
        useful_macs: The multiply-accumulate count that the result needs, for the roofline.
        timeout: The CPU seconds that the kernel's scalar code may take on the host in one run.

    Returns:
        The kernel, which can be passed wherever a problem is accepted.

    Raises:
        ProblemError: An argument is invalid, or the source does not compile (`KernelBodyError`).
    """
    if not isinstance(arguments, list | tuple):
        raise ProblemError(f"arguments must be a list, got {type(arguments).__name__}")
    for index, argument in enumerate(arguments):
        if isinstance(argument, np.ndarray) and argument.dtype.names is None:
            raise ProblemError(
                f"arguments[{index}] is an array; declare a tensor with Input(name, shape, dtype) "
                "and pass the array to simulate, or pass a struct as array.tobytes()"
            )
    if not isinstance(entry, str) or not _ENTRY.fullmatch(entry := entry.strip()):
        raise ProblemError(f"entry must be a function name such as 'add<half, 8>', got {entry!r}")
    if not isinstance(auto_sync, bool):
        raise ProblemError(f"auto_sync must be True or False, got {auto_sync!r}")
    macros = _format_defines(defines or {})
    if tiling_key is not None:
        macros["TILING_KEY_VAR"] = (
            f"{validate_integer(tiling_key, 'tiling_key', 0, ProblemError, 2**64 - 1)}UL"
        )
    if isinstance(include_directories, str | Path):
        include_directories = [include_directories]
    options = BuildOptions(
        path=_resolve_path(path, is_directory=False),
        entry=entry,
        defines=macros,
        tiling_header=_resolve_path(tiling_header, is_directory=False) if tiling_header else None,
        include_directories=[
            _resolve_path(item, is_directory=True) for item in include_directories
        ],
        arguments=[normalize_argument(item, f"arguments[{i}]") for i, item in enumerate(arguments)],
    )
    first_unit = make_translation_unit(options, is_cube_core=core_type == "cube")
    ratio = resolve_core_ratio(first_unit, core_type)
    cube_unit = None
    if ratio.cube_cores:
        cube_unit = first_unit if core_type == "cube" else make_translation_unit(options, True)
    compiled = CompiledKernel(
        cube_unit=cube_unit,
        vector_unit=first_unit if ratio.vector_cores else None,
        ratio=ratio,
        block_count=validate_integer(block_count, "block_count", 1, ProblemError, MAX_BLOCK_COUNT),
        arguments=tuple(options.arguments),
        auto_sync=auto_sync,
        timeout=validate_integer(timeout, "timeout", 1, ProblemError),
    )
    units = [unit for unit in (cube_unit, compiled.vector_unit) if unit]
    if tiling_key is not None:
        validate_tiling_key(units, tiling_key)
    kernel = AscendCKernel(
        name=options.entry_name,
        cube_cores=compiled.core_counts[0],
        vector_cores=compiled.core_counts[1],
        useful_macs=useful_macs
        and validate_integer(useful_macs, "useful_macs", 0, ProblemError, 2**63 - 1),
        compiled=compiled,
    )
    kernel = kernel.bind_inputs(
        pack_inputs(inputs or {}, kernel.get_operands("input"), is_partial=True)
    )
    with ThreadPoolExecutor() as executor:
        list(executor.map(compile_unit, units))
    return kernel


def _resolve_path(path: PathLike, is_directory: bool) -> Path:
    resolved = to_path(path).absolute()
    if not (resolved.is_dir() if is_directory else resolved.is_file()):
        raise FileFormatError(f"{path}: there is no such {'directory' if is_directory else 'file'}")
    return resolved


def _format_defines(defines: Mapping[str, object]) -> dict[str, str]:
    if not isinstance(defines, Mapping):
        raise ProblemError(f"defines must be a dict of macro values by name, got {defines!r}")
    macros = {}
    for name, value in defines.items():
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*(\([\w, .]*\))?", name):
            raise ProblemError(f"the keys of defines must be macro names, got {name!r}")
        macros[name] = str(int(value) if isinstance(value, bool) else 1 if value is None else value)
        if not macros[name].isprintable():
            raise ProblemError(f"defines[{name!r}] must be one line of text, got {value!r}")
    return macros
