"""Decorators for functions that run jitted or interpreted, and for cached entry points."""

from collections.abc import Callable
from typing import cast

import numba

from cubesim.simulator.jit.cache import enable_disk_cache
from cubesim.simulator.jit.inline_function import InlineFunctionType
from cubesim.simulator.jit.loop_limit import CountingCompiler
from cubesim.simulator.jit.pipeline import LeanCompiler

type Function = Callable[..., object]

# Jitted code allocates nothing, so it can omit atomic reference counting, which would dominate
# its run time. It validates every divisor, so it needs no ZeroDivisionError checks.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, "nopython": True}


def jitable[F: Function](function: F) -> F:
    """Let jitted code call and inline `function`. Python callers run it interpreted."""
    vars(function)["_numba_type_"] = InlineFunctionType(function, _OPTIONS | {"forceinline": True})
    return function


def jit_noinline[F: Function](function: F) -> F:
    """Apply `jitable` without inlining, for a cold function or a large one with many callers."""
    vars(function)["_numba_type_"] = InlineFunctionType(function, _OPTIONS | {"forceinline": False})
    return function


def jit_checked[F: Function](function: F) -> F:
    """Apply `jitable` to user code: allow allocation, and check divisors, bounds and loops."""
    options = _OPTIONS | {"_nrt": True, "error_model": "python", "boundscheck": True}
    vars(function)["_numba_type_"] = InlineFunctionType(function, options, CountingCompiler)
    return function


def jit_always_inline[F: Function](function: F) -> F:
    """Inline `function` before type inference, which Numba requires to return an array view."""
    return cast(F, numba.jit(inline="always", **_OPTIONS)(function))


def override_in_jit[F: Function](python_function: Function) -> Callable[[F], F]:
    """Make jitted code call the decorated function instead of `python_function`."""

    def register(function: F) -> F:
        vars(python_function)["_numba_type_"] = vars(jitable(function))["_numba_type_"]
        return function

    return register


def jit_entry_point[F: Function](function: F) -> F:
    """Compile `function` for calls from Python, with the GIL released.

    Functions of the cubesim package are cached on disk; user functions are not.
    """
    dispatcher = numba.jit(nogil=True, pipeline_class=LeanCompiler, **_OPTIONS)(function)
    if function.__module__.startswith("cubesim."):
        enable_disk_cache(dispatcher)
    return cast(F, dispatcher)
