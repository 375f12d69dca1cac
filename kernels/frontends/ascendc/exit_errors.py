"""The error for a kernel's process that ends before the kernel does."""

import re
import signal
from collections.abc import Callable

from cubesim.platforms.support.errors import CubesimError, KernelBodyError, LimitError

_CRASH_CAUSES: dict[signal.Signals | None, str] = {
    signal.SIGSEGV: "an invalid memory access, through a wild pointer or a stack overflow",
    signal.SIGBUS: "an invalid memory access, through a wild pointer",
    signal.SIGFPE: "an integer division by zero; check the tiling values",
}


def make_exit_error(
    cause: signal.Signals | None, output: str, timeout: int, format_prefix: Callable[[str], str]
) -> CubesimError:
    """Describe the exit. `format_prefix` puts a verb between the running core and its location."""
    if cause == signal.SIGXCPU:
        return LimitError(
            f"{format_prefix('is still running after')}, at the limit of {timeout} s of host CPU "
            "time; check that its loops end, or raise load_kernel's timeout"
        )
    if symbol := re.search(r"undefined symbol: (\w+)", output):
        return KernelBodyError(
            f"the kernel uses {_demangle_symbol(symbol[1])}, which is declared and not defined; "
            "include the file that defines it"
        )
    description = _CRASH_CAUSES.get(cause) or (f"the signal {cause.name}" if cause else "an exit")
    return KernelBodyError(f"{format_prefix('crashes after')} with {description}")


def _demangle_symbol(symbol: str) -> str:
    """Return the qualified name that starts a C++ symbol, such as "a::f" for "_ZN1a1fEi"."""
    names, remainder = [], re.sub(r"^_Z(NK?)?", "", symbol)
    while length := re.match(r"\d+", remainder):
        end = length.end() + int(length[0])
        names.append(remainder[length.end() : end])
        remainder = remainder[end:] if symbol.startswith("_ZN") else ""
    return "::".join(names) or symbol
