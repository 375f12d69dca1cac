"""The C++ compiler of the `ziglang` wheel, and the cache of the libraries that it builds."""

import hashlib
import os
import shlex
import subprocess
import tempfile
import zlib
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

lazy from platformdirs import user_cache_path

from cubesim.kernels.frontends.ascendc.bindings import generate_headers
from cubesim.platforms.support.errors import CubesimError, LimitError, ProblemError
from cubesim.platforms.support.file_io import open_atomically

INCLUDE_DIRECTORY = Path(__file__).resolve().with_name("include")
COMPILER_TIMEOUT_SECONDS = 300
MAX_CACHED_LIBRARIES = 1000
SOURCE_NAME = "kernel.cpp"
_COMPILE_OPTIONS = shlex.split(
    """
    -std=c++17 -O1 -g0 -fPIC -mcpu=baseline -fvisibility=hidden
    -Wno-everything -ferror-limit=5 -fno-caret-diagnostics
    # The library links against no C++ runtime.
    -fno-exceptions -fno-rtti -fno-threadsafe-statics -fno-c++-static-destructors
    # Ascend C code relies on these, which are undefined behaviour in C++.
    -fno-strict-aliasing -fwrapv -fno-finite-loops -fno-strict-return
    -fno-delete-null-pointer-checks
    # The same values on every host and in every run.
    -ffp-contract=off -ftrivial-auto-var-init=zero -ftrivial-auto-var-init-max-size=4096
    # Only the instrumentation is used; see scalar_access.h.
    -Xclang -fsanitize=thread -mllvm -tsan-instrument-func-entry-exit=0
    -mllvm -tsan-instrument-read-before-write -mllvm -tsan-instrument-atomics=0
    """,
    comments=True,
)
_LINK_OPTIONS = ("-dynamic", "-fno-compiler-rt", "-fno-ubsan-rt", "-fallow-shlib-undefined")


class CompilerError(Exception):
    """The compiler failed. The argument is its diagnostics."""


@cache
def get_toolchain_directory() -> Path:
    spec = find_spec("ziglang")
    if spec is None or spec.origin is None or find_spec("platformdirs") is None:
        raise ProblemError(
            "Ascend C kernels need the extra `ascendc`; in cubesim's directory, run "
            "pip install '.[ascendc]'"
        )
    if os.name != "posix":
        raise ProblemError("Ascend C kernels run on Linux and macOS; on Windows, use WSL")
    return Path(spec.origin).parent


def run_compiler(arguments: list[str], directory: Path) -> str:
    """Run `zig` in the scratch directory `directory`, and return its output."""
    caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(directory))
    try:
        process = subprocess.run(
            [get_toolchain_directory() / "zig", *arguments],
            cwd=directory,
            env=os.environ | caches,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=COMPILER_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise LimitError(
            f"the compiler took more than {COMPILER_TIMEOUT_SECONDS} s; simplify the kernel's "
            "templates, or check its macros for runaway expansion"
        ) from None
    if process.returncode:
        raise CompilerError(process.stderr)
    return process.stdout


def get_cache_directory() -> Path:
    return Path(os.environ.get("CUBESIM_CACHE_DIR") or user_cache_path("cubesim")) / "ascendc"


def build_library(source: str) -> Path:
    """Return the shared library of a translation unit, compiled unless it is in the cache."""
    digest = hashlib.sha256(_compute_toolchain_digest() + source.encode()).hexdigest()
    cache_directory, key = get_cache_directory().absolute(), digest[:32]
    for path in cache_directory.glob(f"{key}-*.so"):
        with suppress(OSError):
            if path.name == _name_library(key, path.read_bytes()):
                return path
    with tempfile.TemporaryDirectory(prefix="cubesim-") as name:
        directory = Path(name)
        (generated_directory := directory / "cubesim" / "generated").mkdir(parents=True)
        for file_name, text in generate_headers().items():
            (generated_directory / file_name).write_text(text, encoding="utf-8")
        (directory / SOURCE_NAME).write_text(source, encoding="utf-8")
        includes = ["-I", str(INCLUDE_DIRECTORY), "-I", "."]
        run_compiler(
            ["c++", *_COMPILE_OPTIONS, *includes, "-c", SOURCE_NAME, "-o", "k.o"], directory
        )
        run_compiler(["build-lib", *_LINK_OPTIONS, "k.o", "-femit-bin=k.so"], directory)
        content = (directory / "k.so").read_bytes()
    _store_library(content, path := cache_directory / _name_library(key, content))
    return path


def _name_library(key: str, content: bytes) -> str:
    """Return a file name with a checksum, so that a damaged library is never loaded."""
    return f"{key}-{zlib.crc32(content):08x}.so"


def _store_library(content: bytes, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open_atomically(path) as file:
            file.write(content)
        if len(paths := list(path.parent.glob("*.so"))) > MAX_CACHED_LIBRARIES:
            with suppress(FileNotFoundError):  # another process evicts too
                min(paths, key=lambda cached: cached.stat().st_mtime).unlink()
    except OSError as error:
        raise CubesimError(
            f"cannot write the compiled kernel to {path.parent}: {error.strerror}; set "
            "CUBESIM_CACHE_DIR to a writable directory"
        ) from None


@cache
def _compute_toolchain_digest() -> bytes:
    compiler_bytes = (get_toolchain_directory() / "zig").stat().st_size
    settings = (compiler_bytes, os.uname().machine, _COMPILE_OPTIONS, generate_headers())
    headers = (path.read_bytes() for path in sorted(INCLUDE_DIRECTORY.rglob("*.h")))
    return hashlib.sha256(b"".join([repr(settings).encode(), *headers])).digest()
