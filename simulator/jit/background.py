"""Compilation of the largest entry points in a child process, while this one compiles the others.

The child only fills the disk cache. If it fails, this process compiles the entry points itself.
"""

import atexit
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import numba
from numba.core.dispatcher import Dispatcher

from cubesim.simulator.jit.source_digest import has_source_changed

_TIMEOUT_SECONDS = 120
_CHILD_SOURCE = """
import sys
sys.path[:] = {path!r}
import {modules}
from cubesim.simulator.jit.background import compile_registered_entry_points
compile_registered_entry_points()
"""

_example_factories: dict[Dispatcher, Callable[[], tuple[object, ...]]] = {}


def compile_in_background[F](make_arguments: Callable[[], tuple[object, ...]]) -> Callable[[F], F]:
    """Register an entry point that every run needs. `make_arguments` returns example arguments."""

    def register(entry_point: F) -> F:
        _example_factories[entry_point] = make_arguments
        return entry_point

    return register


def compile_registered_entry_points() -> None:
    """Compile the registered entry points in this process. It is the child's main function."""
    signatures = {entry_point: _get_signature(entry_point) for entry_point in _example_factories}
    _example_factories.clear()
    for entry_point, signature in signatures.items():
        entry_point.compile(signature)


def handle_cache_miss(function: object) -> None:
    """Start the child if the cache lacks its entry points, and wait if `function` is one."""
    child = _start_child()
    if child and any(entry_point.py_func is function for entry_point in _example_factories):
        with suppress(subprocess.TimeoutExpired):
            child.wait(_TIMEOUT_SECONDS)


@cache
def _start_child() -> subprocess.Popen[bytes] | None:
    modules = {
        entry_point.__module__ for entry_point in _example_factories if _is_missing(entry_point)
    }
    # In a frozen application, sys.executable is the application itself.
    has_interpreter = bool(sys.executable) and not hasattr(sys, "frozen")
    if not modules or not has_interpreter or os.process_cpu_count() == 1:
        return None
    if any(map(has_source_changed, modules)):
        return None
    source = _CHILD_SOURCE.format(path=list(map(str, sys.path)), modules=", ".join(modules))
    null = subprocess.DEVNULL
    try:
        child = subprocess.Popen(
            [sys.executable, "-P", "-c", source], stdin=null, stdout=null, stderr=null
        )
    except OSError:
        return None
    atexit.register(child.wait)
    atexit.register(child.kill)  # runs first
    return child


def _is_missing(entry_point: Dispatcher) -> bool:
    is_cached = hasattr(entry_point._cache, "contains")  # unless its directory is read-only
    return (
        is_cached
        and not entry_point.signatures
        and not entry_point._cache.contains(_get_signature(entry_point), entry_point.targetctx)
    )


def _get_signature(entry_point: Dispatcher) -> tuple[object, ...]:
    return tuple(map(numba.typeof, _example_factories[entry_point]()))
