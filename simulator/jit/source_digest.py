"""The key of the disk cache: a digest of a module and of every module that it imports."""

import hashlib
import re
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numba

from cubesim.platforms import IMPORTED_AT
from cubesim.platforms.support.package_sources import get_package_directory

# The linter allows only absolute imports. An imported name can be a submodule.
_IMPORT = re.compile(rb"from (cubesim\.[\w.]+) import (\([^)]*|.*)|import (cubesim\.[\w.]+)")
_COMMON_MODULES = (
    "cubesim.simulator.jit.decorators",  # the compiler
    "cubesim.simulator.machine",  # overrides a function of another module in jitted code
)


class _Source(NamedTuple):
    path: Path
    digest: bytes
    imported_modules: set[str]


@cache
def compute_source_digest(module: str) -> str:
    """Return a digest of every source file that the jitted code of `module` can reach."""
    digest = hashlib.sha256(f"bounds checks: {numba.config.BOUNDSCHECK}".encode())
    digest.update(b"".join(source.digest for source in _list_sources(module)))
    return digest.hexdigest()


def has_source_changed(module: str) -> bool:
    """Return whether one of those files was edited after import, which makes loaded code stale."""
    try:
        statuses = [source.path.stat() for source in _list_sources(module)]
    except FileNotFoundError:
        return True
    edit_times = (max(status.st_mtime, status.st_ctime) for status in statuses)
    return any(IMPORTED_AT < edit_time <= time.time() for edit_time in edit_times)


def _list_sources(module: str) -> list[_Source]:
    modules, pending_modules = set(), {module, *_COMMON_MODULES}
    while pending_modules:
        modules.add(name := pending_modules.pop())
        pending_modules |= _read_source(name).imported_modules - modules
    return [_read_source(name) for name in sorted(modules)]


@cache
def _read_source(module: str) -> _Source:
    path = _find_path(module)
    assert path is not None, module
    content, candidates = path.read_bytes(), set()
    for parent, names, imported_module in _IMPORT.findall(content):
        candidates.add(name := (parent or imported_module).decode())
        if (parent_path := _find_path(name)) and parent_path.stem == "__init__":
            candidates |= {f"{name}.{child}" for child in re.findall(r"\w+", names.decode())}
    return _Source(path, hashlib.sha256(content).digest(), set(filter(_find_path, candidates)))


@cache
def _find_path(module: str) -> Path | None:
    _, layer, *names = module.split(".")
    stem = get_package_directory(f"cubesim.{layer}").joinpath(*names)
    return next(filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py")), None)
